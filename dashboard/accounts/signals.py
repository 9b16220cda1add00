"""Writes sign-ins and sign-outs to the audit log."""

from datetime import timedelta
from typing import Any

from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils import timezone

from dashboard.accounts.actors import actor_for_user, address_of
from dashboard.models import User
from tasks_bridge import audit
from tasks_bridge.protocol.sanitising import sanitise_name

SINGLE_SIGN_ON_LASTS = timedelta(hours=12)


@receiver(user_logged_in)
def signed_in(request: HttpRequest, user: User, **kwargs: Any) -> None:
    actor_for_user(user, address_of(request)).log("user.sign_in")
    if user.by_single_sign_on:
        # Groups are read only at sign-in, so this bounds how long a removed user keeps their role.
        request.session.set_expiry(timezone.now() + SINGLE_SIGN_ON_LASTS)


@receiver(user_logged_out)
def signed_out(request: HttpRequest, user: User | None, **kwargs: Any) -> None:
    if user:
        actor_for_user(user, address_of(request)).log("user.sign_out")


@receiver(user_login_failed)
def sign_in_failed(credentials: dict[str, Any], request: HttpRequest, **kwargs: Any) -> None:
    # A name that isn't a user's is often a password typed into the wrong box.
    user = User.objects.filter(username__iexact=sanitise_name(credentials.get("username"))).first()
    name = user.username if user else "unknown"
    audit.log(actor=name, address=address_of(request), action="user.sign_in", result="denied")
