"""Stdio servers, which Tasklens knows only by name, and reaches only through `tasklens wrap`."""

from django.utils import timezone

from tasks_bridge.actions.authorisation import Actor, Conflict, Refused, Role, action
from tasks_bridge.actions.settings import inherited_privacy
from tasks_bridge.actions.validation import checked_name
from tasks_bridge.models import Agent, Server
from tasks_bridge.storage import broadcast
from tasks_bridge.storage.access import STDIO, Access
from tasks_bridge.storage.transactions import writing

MOST_STDIO_SERVERS = 500


@action("server.add", Role.ADMIN, everywhere=True)
def add_stdio_server(actor: Actor, name: str) -> Server:
    return _found_or_added(actor, name)


def server_for_wrap(agent: int, name: str, address: str, known_id: str) -> int:
    """Returns the server's id.

    Any agent may add a stdio server by using it, since that gives Tasklens no address to call.
    """
    removed = Server.objects.filter(name=checked_name(name)).exclude(removed_at=None)
    if known_id in map(str, removed.values_list("pk", flat=True)):
        raise Refused("This server was removed from Tasklens.")
    return _found_or_added(Actor(f"agent:{Agent.objects.get(pk=agent)}", Role.VIEWER, address), name).pk


def _found_or_added(actor: Actor, name: str) -> Server:
    name, current = checked_name(name), Server.objects.current()
    if (server := current.filter(name__iexact=name).first()) is None:
        if current.filter(url=STDIO).count() >= MOST_STDIO_SERVERS:
            raise Refused(f"There are {MOST_STDIO_SERVERS} stdio servers already.")
        never = timezone.now().replace(year=3000, day=1)
        with writing():
            fields = {"url": STDIO, "address": Access(STDIO).seal(), "survey_at": never, **inherited_privacy(name)}
            server, is_new = Server.objects.get_or_create(name=name, removed_at=None, defaults=fields)
            if is_new:
                actor.log("server.add", server=name, target="stdio")
                broadcast.after_commit()
    if not server.is_stdio:
        raise Conflict(f"The name {server.name} belongs to an HTTP server. Choose another.", "name")
    if server.name != name:
        raise Conflict(f"There is a server named {server.name}. Spell it that way.", "name")
    return server
