"""OpenID Connect: the provider's groups decide each user's role, at every sign-in."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.http import HttpRequest, HttpResponse
from requests import RequestException

from dashboard.accounts.actors import address_of
from dashboard.accounts.tokens import describe_access
from dashboard.accounts.users import RESERVED_NAMES
from dashboard.models import User
from tasks_bridge import audit
from tasks_bridge.actions.authorisation import Actor, Forbidden, Role
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.protocol.sanitising import sanitise_name
from tasks_bridge.storage.transactions import writing


def access_for(groups: object) -> tuple[Role, AllowedServers] | None:
    """Returns the highest role that any group gives, on the servers of the groups that give that role."""
    member_of = groups if isinstance(groups, list) else [groups]
    for role in reversed(Role):
        grants = [servers for group, granted, servers in settings.OIDC_ROLES if granted == role and group in member_of]
        if grants:
            return role, AllowedServers.of(name for servers in grants for name in servers) if all(
                grants
            ) else AllowedServers()
    return None


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, login: Any) -> None:
        data = login.account.extra_data
        claims = {**data.get("id_token", {}), **data.get("userinfo", {})}
        access, user = access_for(claims.get(settings.OIDC_GROUPS_CLAIM)), login.user
        name = user.username if login.is_existing else _free_name(claims)
        actor = Actor(name, Role.VIEWER, address_of(request))
        if access is None:
            if login.is_existing:
                User.objects.filter(pk=user.pk).update(is_active=False)
            actor.log("user.sign_in", result="denied", detail="None of their groups has a role.")
            raise Forbidden("You signed in at your provider, but none of your groups has a role in Tasklens.")
        role, allowed = access
        with writing():
            if not login.is_existing or (user.role, user.allowed) != access:
                action = "user.change" if login.is_existing else "user.add"
                actor.log(action, target=name, detail=f"{describe_access(role, allowed)} From the identity provider.")
            user.role, user.servers, user.is_active = role, allowed.text, True
            if not login.is_existing:
                # The user is never joined to a local one by name or e-mail, which the provider's users may be able to
                # choose.
                user.username, user.password, user.by_single_sign_on = name, make_password(None), True
                user.email = user.first_name = user.last_name = ""
            user.save()
            login.account.user = user
            login.account.save()

    def on_authentication_error(
        self, request: HttpRequest, provider: Any, error: Any = None, exception: Any = None, **more: Any
    ) -> None:
        raise _failed(request, str(exception or error))


def handling_provider_errors(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def guarded(request: HttpRequest, provider_id: str) -> HttpResponse:
        try:
            return view(request, provider_id)
        except (RequestException, KeyError) as error:
            raise _failed(
                request, f"the provider can't be reached, or its metadata is wrong ({type(error).__name__})"
            ) from None

    return guarded


def _failed(request: HttpRequest, why: str) -> Forbidden:
    audit.log_anonymous_refusal("user.sign_in", address_of(request), f"Single sign-on failed: {sanitise_name(why)}.")
    return Forbidden("Single sign-on didn't work. The audit log has the cause.")


def _free_name(claims: dict[str, Any]) -> str:
    given = str(claims.get("preferred_username") or claims.get("email") or claims.get("sub"))
    wanted = name = re.sub(r"[^A-Za-z0-9._@+-]", "-", given)[:140]
    number = 1
    while name.lower() in (*RESERVED_NAMES, "admin") or User.objects.filter(username__iexact=name).exists():
        number += 1
        name = f"{wanted}-{number}"
    return name
