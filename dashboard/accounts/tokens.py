from django.utils import timezone

from dashboard.models import Token
from tasks_bridge import secrets
from tasks_bridge.actions.gate import Actor, Role, action, checked_name
from tasks_bridge.database import writing


@action("token.create", Role.ADMIN)
def create_token(actor: Actor, name: str, role: Role) -> str:
    name, key = checked_name(name), secrets.new_key("token")
    with writing():
        Token.objects.create(name=name, role=role, key_hash=secrets.hash_key(key), key_ending=key[-4:])
        actor.log("token.create", target=name, detail=f"Role: {role}.")
    return key


@action("token.revoke", Role.ADMIN)
def revoke_token(actor: Actor, token: Token) -> None:
    with writing():
        if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
            actor.log("token.revoke", target=token.name)
