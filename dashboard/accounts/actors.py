from django.http import HttpRequest
from django.utils import timezone

from dashboard.models import Token, User
from tasks_bridge.actions.gate import Actor, Role
from tasks_bridge.secrets import hash_key

# Whoever can run commands beside the data folder can read and change all of it anyway.
COMMAND_LINE = Actor("command line", Role.ADMIN)


def address_of(request: HttpRequest) -> str:
    return str(request.META.get("REMOTE_ADDR", ""))


def actor_for_user(user: User, address: str) -> Actor:
    return Actor(user.username, user.role, address, user.scope)


def actor_of(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return actor_for_user(request.user, address_of(request))


def actor_for_token(key: str, address: str) -> Actor | None:
    token = (
        Token.objects.filter(key_hash=hash_key(key), revoked_at=None).exclude(expires_at__lte=timezone.now()).first()
    )
    return Actor(f"token:{token.name}", token.role, address, token.scope) if token else None
