"""Reads what clients and servers say about themselves and their tools."""

import hashlib
import json
from functools import lru_cache
from typing import Any, NamedTuple

from tasks_bridge import limits
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.facts import Client, ServerDescribed, ToolInfo
from tasks_bridge.protocol.jsontext import Json, dump, member, parse
from tasks_bridge.protocol.sanitising import sanitise, sanitise_name, sanitise_text

TOOL_MODES = ("forbidden", "optional", "required")


class TaskSupport(NamedTuple):
    # The place is "core", "experimental" or "extension". It is empty if tasks aren't declared.
    declared_in: str = ""
    lists: bool = False
    cancels: bool = False
    runs_tools: bool = False


def task_support(capabilities: Json) -> TaskSupport:
    for place, holder in (("core", capabilities), ("experimental", member(capabilities, "experimental"))):
        if isinstance(tasks := holder.get("tasks"), dict):
            return TaskSupport(
                place,
                lists=_declares(tasks, "list"),
                cancels=_declares(tasks, "cancel"),
                runs_tools=_declares(member(tasks, "requests", "tools"), "call"),
            )
    if declares_extension(capabilities):
        return TaskSupport("extension", cancels=True, runs_tools=True)
    return TaskSupport()


def declares_extension(capabilities: Json) -> bool:
    return _declares(member(capabilities, "extensions"), versions.EXTENSION)


def _declares(holder: Json, key: str) -> bool:
    # An empty object is the usual way to say yes.
    return holder.get(key) is not None and holder[key] is not False


def software_name(info: Json) -> str:
    return " ".join(sanitise_name(info[key]) for key in ("name", "version") if info.get(key))


def read_client(info: Json, capabilities: Json) -> Client:
    """From 2026-07-28, every request describes its client, in the same few ways."""
    text = dump([info, capabilities])
    return _read_known_client(text) if len(text) < limits.STORED_MESSAGE else _read_client(info, capabilities)


@lru_cache(maxsize=256)
def _read_known_client(text: str) -> Client:
    return _read_client(*parse(text))


def _read_client(info: Json, capabilities: Json) -> Client:
    others = any(name != versions.EXTENSION for name in member(capabilities, "extensions"))
    return Client(software_name(info), bool(task_support(capabilities).declared_in), others)


def read_server(result: Json, asked_version: str) -> ServerDescribed:
    """Reads a server's description from its reply to `initialize` or `server/discover`."""
    info = member(result, "serverInfo") or member(result, "_meta", versions.META_SERVER)
    return ServerDescribed(
        protocol=sanitise_name(result.get("protocolVersion") or asked_version),
        software=software_name(info),
        capabilities=sanitise(member(result, "capabilities"), limits.STORED_RAW_MESSAGE, describes=True),
    )


def read_tools(result: Json) -> list[ToolInfo]:
    tools = result.get("tools")
    return [_read_tool(tool) for tool in (tools if isinstance(tools, list) else []) if member(tool).get("name")]


def _read_tool(tool: Json) -> ToolInfo:
    mode: Any = member(tool, "execution").get("taskSupport")
    return ToolInfo(
        name=sanitise_name(tool["name"]),
        description=sanitise_text(tool.get("description")),
        mode=mode if mode in TOOL_MODES else "",
        input_schema=sanitise(member(tool, "inputSchema"), describes=True),
        details_digest=_details_digest(tool),
    )


def _details_digest(tool: Json) -> int | None:
    """Nothing shows these fields, so only a digest of them is kept."""
    try:
        text = json.dumps([tool.get(key) or None for key in ("title", "annotations", "outputSchema")], sort_keys=True)
    except RecursionError:
        return None
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest())
