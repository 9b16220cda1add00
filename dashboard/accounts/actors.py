"""Works out the Actor behind a request, a token or a command."""

from django.contrib.sessions.models import Session
from django.http import HttpRequest
from django.utils import timezone

from dashboard.models import Token, User
from tasks_bridge.actions.authorisation import Actor, Role
from tasks_bridge.storage.encryption import hash_key

# Whoever can run commands beside the data folder can read and change all of it anyway.
COMMAND_LINE = Actor("command line", Role.ADMIN)
# A command that calls the API in its own process puts its actor under this WSGI key. No HTTP request can set it.
LOCAL_ACTOR = "tasklens.actor"


def address_of(request: HttpRequest) -> str:
    return str(request.META.get("REMOTE_ADDR", ""))


def actor_for_user(user: User, address: str) -> Actor:
    return Actor(user.username, user.role, address, user.allowed)


def actor_of(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return actor_for_user(request.user, address_of(request))


def actor_for_token(key: str, address: str) -> Actor | None:
    token = (
        Token.objects.filter(key_hash=hash_key(key), revoked_at=None).exclude(expires_at__lte=timezone.now()).first()
    )
    return Actor(f"token:{token.name}", token.role, address, token.allowed) if token else None


def access_of(user: User) -> str:
    """Returns text that changes whenever the user's permissions do."""
    return f"{user.is_active} {user.get_session_auth_hash()} {actor_for_user(user, '')}"


def session_access(session_key: str | None, user_id: int | None) -> str:
    signed_in = Session.objects.filter(pk=session_key, expire_date__gt=timezone.now()).exists()
    user = User.objects.filter(pk=user_id or 0).first()
    return access_of(user) if signed_in and user else ""


def current_access(request: HttpRequest) -> str:
    """Reads the caller's access from the database again, for a reply that lasts a long time."""
    if LOCAL_ACTOR in request.META:
        return ""
    if hasattr(request, "auth"):
        return str(actor_for_token(request.headers["Authorization"].partition(" ")[2], ""))
    return session_access(request.session.session_key, request.user.pk)
