"""The servers in the settings of Claude Desktop, Claude Code, Cursor and VS Code."""

import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from dashboard.importing.document import Document, Node
from tasks_bridge.actions.authorisation import Refused
from tasks_bridge.protocol.credentials import credential_in
from tasks_bridge.protocol.sanitising import sanitise_name

MOST_ENTRIES = 200
_PLACES = (("mcpServers",), ("servers",), ("mcp", "servers"), ("customizations", "vscode", "mcp", "servers"))
_HTTP = ("http", "streamablehttp")
OLD_TRANSPORT = "It uses the old HTTP+SSE transport. If the server offers Streamable HTTP, usually at /mcp, use that."
_ALREADY = "It goes through Tasklens already."


class Entry(NamedTuple):
    label: str
    node: Node
    # Only one of these is set: the entry's URL, its command, or why it is left alone.
    url: str = ""
    command: str = ""
    problem: str = ""

    @property
    def is_done(self) -> bool:
        return self.problem == _ALREADY

    @property
    def has_credential(self) -> bool:
        """Returns whether the entry brings a token or key of its own, and so needn't sign in."""
        headers = tuple((name.lower(), "") for name in self.node.value.get("headers") or ())
        return bool(credential_in(headers) or self.node.value.get("headersHelper"))

    @property
    def server_name(self) -> str:
        plain = unicodedata.normalize("NFKD", self.label).encode("ascii", "ignore").decode()
        return (
            re.sub(r"[^\w.-]+", "-", plain).strip("._-")[:56]
            or f"server-{zlib.crc32(self.label.encode(errors='replace')):08x}"
        )


def entries_in(document: Document) -> list[Entry]:
    entries = [_read(label, node) for place in _places(document) for label, node in document.members(place).items()]
    if not entries:
        raise Refused(
            'That has no MCP servers. They should be under "mcpServers" or, for VS Code, "servers".', "config"
        )
    if len(entries) > MOST_ENTRIES:
        raise Refused(f"That has more than {MOST_ENTRIES} servers. Import it in parts.", "config")
    return entries


def _places(document: Document) -> Iterator[Node | None]:
    yield from (document.at(document.root, *place) for place in _PLACES)
    # Claude Code keeps each project's own in ~/.claude.json.
    for project in document.members(document.at(document.root, "projects")).values():
        yield document.at(project, "mcpServers")


def _read(label: str, node: Node) -> Entry:
    try:
        if not isinstance(settings := node.value, dict):
            raise ValueError("Its settings aren't an object.")
        if settings.get("disabled") is True or settings.get("enabled") is False:
            raise ValueError("It is turned off.")
        if settings.get("command") and settings.get("url"):
            raise ValueError("It has both a command and a URL. Remove the one that isn't used.")
        kind = re.sub(
            r"[-_]", "", str(settings.get("type") or settings.get("transport") or settings.get("transportType") or "")
        ).lower()
        if kind not in ("", "stdio", "sse", *_HTTP):
            raise ValueError(f"Tasklens doesn't carry the transport “{sanitise_name(kind)}”.")
        if not settings.get("url") and "command" in settings and kind in ("", "stdio"):
            return Entry(label, node, command=_command(settings))
        return Entry(label, node, url=_url(settings, kind))
    except ValueError as error:
        return Entry(label, node, problem=str(error))


def _check(settings: dict[str, Any], name: str, kind: type, description: str) -> None:
    if not isinstance(settings.get(name), kind | None):
        raise ValueError(f"Its “{name}” isn't {description}.")


def _command(settings: dict[str, Any]) -> str:
    _check(settings, "args", list, "a list")
    _check(settings, "env", dict, "an object")
    command, arguments = settings["command"], settings.get("args") or []
    if not isinstance(command, str) or not command.strip():
        raise ValueError("Its command is empty.")
    if re.search(r"\bwrap --server\b", " ".join(map(str, [command, *arguments]))):
        raise ValueError(_ALREADY)
    return command


def _url(settings: dict[str, Any], kind: str) -> str:
    _check(settings, "headers", dict, "an object")
    url = settings.get("url")
    if not isinstance(url, str) or not url.strip():
        raise ValueError("It has neither a command nor a URL.")
    if "tasklens-key" in map(str.lower, settings.get("headers") or ()) or "/tl_key_" in url:
        raise ValueError(_ALREADY)
    if own := next((name for name in settings.get("headers") or () if name.lower() in ("host", "origin")), None):
        raise ValueError(f"It sets the header {own}, which the gateway would refuse.")
    if kind == "sse" or (not kind and re.search(r"/sse/?(\?|$)", url)):
        raise ValueError(OLD_TRANSPORT)
    if placeholder := re.search(r"\$\{[\w:.]{0,60}", url):
        raise ValueError(
            f"Its URL has {placeholder[0].removesuffix(':')}}}, which only the client can fill in. Write it out."
        )
    return url.strip()
