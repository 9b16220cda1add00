"""Puts sign-ins on the record."""

from typing import Any

from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver
from django.http import HttpRequest

from dashboard.accounts.actors import actor_for_user, address_of
from dashboard.models import User
from tasks_bridge import audit


@receiver(user_logged_in)
def signed_in(request: HttpRequest, user: User, **kwargs: Any) -> None:
    actor_for_user(user, address_of(request)).log("user.sign_in")


@receiver(user_logged_out)
def signed_out(request: HttpRequest, user: User | None, **kwargs: Any) -> None:
    if user:
        actor_for_user(user, address_of(request)).log("user.sign_out")


@receiver(user_login_failed)
def sign_in_failed(credentials: dict[str, Any], request: HttpRequest, **kwargs: Any) -> None:
    # A name that isn't a user's is often a password typed into the wrong box.
    user = User.objects.filter(username__iexact=credentials.get("username", "")).first()
    name = user.username if user else "unknown user"
    audit.log(actor=name, address=address_of(request), action="user.sign_in", result="denied")
