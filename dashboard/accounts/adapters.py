"""Adapts django-allauth: nobody can sign up, and throttled sign-ins are audited."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from dashboard.accounts.actors import address_of
from tasks_bridge import audit


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def pre_authenticate(self, request: HttpRequest, **credentials: Any) -> None:
        try:
            super().pre_authenticate(request, **credentials)
        except ValidationError:
            audit.log_anonymous_refusal("user.sign_in", address_of(request), "Too many failed attempts.")
            raise

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """Adds no message, because the next page shows well enough that signing in worked."""
