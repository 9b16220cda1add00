"""Which of an agent's headers are needed to reach its task later."""

import re
from collections.abc import Iterable
from functools import lru_cache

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


def lasting_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if _lasts(name)}


def identity_in(headers: dict[str, str]) -> str:
    """Text that is equal for two requests exactly when they carry the same credentials."""
    return "\n".join(f"{name}:{value}" for name, value in sorted(headers.items()) if _IDENTITY.search(name))
