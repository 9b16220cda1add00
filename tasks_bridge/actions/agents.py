from django.utils import timezone

from tasks_bridge import secrets
from tasks_bridge.actions.gate import Actor, Conflict, Role, action, checked_name
from tasks_bridge.database import writing
from tasks_bridge.models import Agent


@action("agent.add", Role.ADMIN)
def add_agent(actor: Actor, name: str) -> tuple[Agent, str]:
    """Returns the key too, which isn't stored and can't be shown again."""
    name, key = checked_name(name), secrets.new_key("key")
    with writing():
        agent, is_new = Agent.objects.get_or_create(
            name__iexact=name,
            revoked_at=None,
            defaults={"name": name, "key_hash": secrets.hash_key(key), "key_ending": key[-4:]},
        )
        if not is_new:
            raise Conflict(f"There is already an agent named {agent.name}.", "name")
        actor.log("agent.add", target=name)
    return agent, key


@action("agent.revoke", Role.ADMIN)
def revoke_agent(actor: Actor, agent: Agent) -> None:
    with writing():
        if Agent.objects.filter(pk=agent.pk, revoked_at=None).update(revoked_at=timezone.now()):
            actor.log("agent.revoke", target=agent.name)


@action("agent.replace_key", Role.ADMIN)
def replace_key(actor: Actor, agent: Agent) -> str:
    """The old key stops working."""
    key = secrets.new_key("key")
    with writing():
        Agent.objects.filter(pk=agent.pk).update(key_hash=secrets.hash_key(key), key_ending=key[-4:])
        actor.log("agent.replace_key", target=agent.name)
    return key
