"""One-time sign-in links: for the first admin, and for anyone who has lost their password."""

import secrets

from django.contrib.auth.hashers import make_password
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.urls import reverse

from dashboard.models import User
from tasks_bridge.actions.authorisation import Role

FIRST_ADMIN = "admin"


class _LinkTokens(PasswordResetTokenGenerator):
    key_salt = "tasklens.sign-in-link"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        # Signing in changes last_login, which ends the link. Django's own value drops the microseconds.
        return f"{user.pk}{user.password}{user.last_login}{user.link_nonce}{timestamp}"


tokens = _LinkTokens()


def link_path(user: User) -> str:
    user.link_nonce = secrets.token_hex(8)
    user.save(update_fields=["link_nonce"])
    return reverse("sign-in-link", args=[user.pk, tokens.make_token(user)])


def admin_without_a_way_in() -> User | None:
    """Returns the first admin, created if need be, for as long as no admin has a password or single sign-on."""
    admins = list(User.objects.filter(role=Role.ADMIN, servers="", is_active=True).order_by("pk"))
    if any(admin.has_usable_password() or admin.by_single_sign_on for admin in admins):
        return None
    rights = {"role": Role.ADMIN, "servers": "", "is_active": True}
    created = {**rights, "password": make_password(None)}
    return admins[0] if admins else User.objects.update_or_create(rights, created, username=FIRST_ADMIN)[0]
