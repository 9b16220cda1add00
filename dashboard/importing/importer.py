"""Decides what becomes of each entry, and then does it."""

from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Literal, NamedTuple

from yarl import URL

from dashboard.importing.document import Document
from dashboard.importing.entries import Entry, entries_in
from dashboard.public import KEY_PLACEHOLDER, wrap_settings
from tasks_bridge.access import STDIO, unseal_access
from tasks_bridge.actions import agents, servers, stdio
from tasks_bridge.actions.checks import checked_name
from tasks_bridge.actions.gate import Actor, Refused, Role, action
from tasks_bridge.client.http import masked_url
from tasks_bridge.gateway.app import PREFIX
from tasks_bridge.models import Server
from tasks_bridge.protocol.keeping import keep_name

DEFAULT_AGENT = "imported"


@dataclass
class Step:
    entry: str
    result: Literal["new", "known", "skipped"]
    server: str | None = None
    # A masked URL, or "stdio".
    target: str | None = None
    reason: str | None = None


class Imported(NamedTuple):
    items: list[Step]
    # Null for a preview.
    config: str | None = None
    # Whether it has a placeholder where the agent's key belongs.
    needs_key: bool = False


def _same(url: str) -> str:
    """Adding a server corrects its final slash."""
    return url if url == STDIO else str((parsed := URL(url)).with_path(parsed.path.rstrip("/"), keep_query=True))


def _plan(entries: list[Entry]) -> list[Step]:
    known = {server.name: _same(unseal_access(server.address).url) for server in Server.objects.current()}
    return [_step(entry, known) for entry in entries]


def _step(entry: Entry, known: dict[str, str]) -> Step:
    label, wanted = keep_name(entry.label), entry.server_name
    if entry.problem:
        return Step(label, "known" if entry.is_done else "skipped", reason=entry.problem)
    try:
        address = _same(servers.checked_url(entry.url)) if entry.url else STDIO
    except Refused as refusal:
        return Step(label, "skipped", reason=str(refusal))
    target, names = masked_url(entry.url) if entry.url else "stdio", {name.lower(): name for name in known}
    twins = [name for name in known if known[name] == address != STDIO]
    candidates = (names.get(n.lower(), n) for n in chain([wanted], (f"{wanted}-{n}" for n in count(2))))
    name = next(
        name for name in chain([wanted] * (wanted in twins), twins, candidates) if known.get(name, address) == address
    )
    is_new, known[name] = name not in known, address
    return Step(label, "new" if is_new else "known", name, target)


@action("server.import", Role.ADMIN, everywhere=True)
def import_servers(actor: Actor, agent: str, config: str, origin: str, command: str, *, preview: bool) -> Imported:
    """A preview contacts no server. `command` is how the client will start `tasklens`."""
    agent, document = checked_name(agent), Document(config)
    entries = entries_in(document)
    steps = _plan(entries)
    if preview:
        return Imported(steps)
    refusals: dict[str | None, str] = {}
    for entry, step in zip(entries, steps, strict=True):
        try:
            if step.server and step.result == "new":
                servers.add_server(actor, step.server, entry.url) if entry.url else stdio.add_stdio_server(
                    actor, step.server
                )
        except Refused as refusal:
            refusals[step.server] = str(refusal)
        if step.server in refusals:
            step.result, step.reason, step.server = "skipped", refusals[step.server], None
    usable = [(entry, step.server) for entry, step in zip(entries, steps, strict=True) if step.server]
    key = agents.key_for_import(actor, agent) if usable else ""
    for entry, server in usable:
        _rewrite(document, entry, server, origin, key or KEY_PLACEHOLDER, command)
    return Imported(steps, document.edited(), bool(usable) and not key)


def _rewrite(document: Document, entry: Entry, server: str, origin: str, key: str, command: str) -> None:
    """Its own headers, arguments and variables stay with the client, placeholders and all."""
    wanted: dict[str, Any]
    if entry.url:
        wanted = {"url": origin + PREFIX + server, "headers": {"Tasklens-Key": key}}
    else:
        wanted = wrap_settings(command, server, list(entry.command), origin, key)
    for name, member in document.members(entry.node).items():
        if name in wanted and isinstance(member.value, list | dict):
            (document.prepend if isinstance(member.value, list) else document.set)(member, wanted.pop(name))
    document.set(entry.node, wanted)
