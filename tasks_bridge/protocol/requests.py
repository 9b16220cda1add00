"""Builds our own requests, strictly to the specification."""

import base64
import random
import re
from typing import Any

from tasks_bridge import VERSION
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.jsontext import Json, dump

CLIENT_INFO = {"name": "tasklens", "version": VERSION}
_NAME_PARAMETER = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_TAKES_TASKS: Json = {"extensions": {versions.EXTENSION: {}}}
_PLAIN_HEADER = re.compile(r"[!-~]([ -~]*[!-~])?")
# Some servers take only 32-bit integers as ids. These are above any counter, and below the Unix time.
_REQUEST_IDS = range(2**30, 2**30 + 2**29)
_random = random.SystemRandom()


def new_request_id() -> int:
    """The id is random, because reusing one that the agent has in flight would take its reply."""
    return _random.choice(_REQUEST_IDS)


def merge(base: Json, extra: Json) -> Json:
    """Merges two sets of capabilities, key by key at every depth. Where both give a plain value, `base` wins."""
    merged = {**extra, **base}
    for key in base.keys() & extra.keys():
        if isinstance(extra[key], dict):
            merged[key] = merge(base[key], extra[key]) if isinstance(base[key], dict) else extra[key]
    return merged


def header_value(value: str) -> str:
    """Encodes a header's value as the spec requires (2026-07-28, Streamable HTTP, "Value Encoding")."""
    if _PLAIN_HEADER.fullmatch(value) and not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='surrogatepass')).decode()}?="


def build(
    version: str, request_id: int | str | None, method: str, params: Json, capabilities: Json
) -> tuple[dict[str, str], bytes]:
    """Returns a request's headers and body. With no `request_id`, the message is a notification."""
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    if method != "initialize":
        headers["mcp-protocol-version"] = version
    if versions.is_sessionless(version):
        headers["mcp-method"] = method
        if method in _NAME_PARAMETER:
            headers["mcp-name"] = header_value(str(params[_NAME_PARAMETER[method]]))
        meta = {
            versions.META_VERSION: version,
            versions.META_CLIENT: CLIENT_INFO,
            versions.META_CAPABILITIES: merge(capabilities, _TAKES_TASKS),
        }
        params = {**params, "_meta": {**params.get("_meta", {}), **meta}}
    message: dict[str, Any] = {"jsonrpc": "2.0", "method": method, "params": params}
    if request_id is not None:
        message["id"] = request_id
    return headers, dump(message).encode()


def call_params(version: str, tool: str, arguments: Json, *, as_task: bool, ttl: float | None) -> Json:
    """From 2026-07-28 the server alone decides whether a call becomes a task, and for how long it is kept."""
    params: Json = {"name": tool, "arguments": arguments}
    if as_task and not versions.is_sessionless(version):
        params["task"] = {"ttl": round(ttl * 1000)} if ttl else {}
    return params


def initialize_params() -> Json:
    # We don't declare elicitation, because in a session it arrives only on streams that we never open.
    return {"protocolVersion": versions.CORE_TASKS, "capabilities": {}, "clientInfo": CLIENT_INFO}
