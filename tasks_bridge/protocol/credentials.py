"""Which of an agent's headers are needed to reach its task later."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from tasks_bridge.protocol.facts import Failure
from tasks_bridge.protocol.jsontext import parse_messages
from tasks_bridge.protocol.redaction import REDACTED, is_secret_name

_SHORTEST_SECRET = 8
SESSION_HEADER = "mcp-session-id"

# Headers that describe one request. Any other may carry identity or routing, as X-API-Key or X-Tenant do.
_PER_REQUEST = re.compile(
    r"^(accept|content-|mcp-(method|name|param-|protocol-version)|sec-|if-|x-forwarded-|x-b3-|x-datadog-)"
    r"|^(user-agent|origin|referer|cache-control|pragma|last-event-id|baggage|b3|dpop|date|via|forwarded|x-real-ip)$"
    r"|request-?id|correlation|idempotency|trace|nonce|signature|digest"
)
_IDENTITY = re.compile(r"auth|key|token|cookie|secret|tenant|user")


@lru_cache(maxsize=512)
def _lasts(name: str) -> bool:
    return not _PER_REQUEST.search(name)


def lasting_headers(headers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple([header for header in headers if _lasts(header[0])])


@lru_cache(maxsize=256)
def identity_in(headers: tuple[tuple[str, str], ...]) -> str:
    """Text that is equal for two requests exactly when they carry the same credentials."""
    return "\n".join(f"{name}:{value}" for name, value in sorted(headers) if _IDENTITY.search(name))


def hiding(failure: Failure, headers: dict[str, str]) -> Failure:
    """Servers quote the session or token that they refuse."""
    message, error = failure.message, failure.error
    for name, value in headers.items():
        secret = value.rpartition(" ")[2]
        if (name == SESSION_HEADER or is_secret_name(name)) and len(secret) >= _SHORTEST_SECRET:
            message, error = message.replace(secret, REDACTED), error.replace(json.dumps(secret)[1:-1], REDACTED)
    return msgspec.structs.replace(failure, message=message, error=error if _is_json(error) else "")


def _is_json(text: str) -> bool:
    return parse_messages(text.encode()) is not None or text[:1] == '"'
