"""Tells a task that is gone from a server that is merely in trouble."""

import contextlib
import email.utils
import re
from datetime import datetime

from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.sanitising import sanitise, sanitise_text
from tasks_bridge.protocol.snapshots import number

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
# This begins the failure of a run that couldn't be sent. What the server said to the health check follows it.
NO_OWN_CONNECTION = "Tasklens couldn't connect under its own name."

_TASK_UNKNOWN = re.compile(
    r"task(?: ?id)?:? (?:\S+ )?(?:was |is )?(?:not found|does not exist|(?:has )?expired)|(?:unknown|no such) task",
    re.IGNORECASE,
)
# The Python SDK also answers -32602 to any request that it can't validate.
_REQUEST_INVALID = re.compile(r"invalid request parameters|initiali[sz]|_meta", re.IGNORECASE)
# These patterns must match from the start, because a tool's own error may mention a browser's session or an API's
# limit.
_PREFIX = r"(?:[^:]{0,30}: )*(?:the |mcp |global )?"
_SESSION_UNKNOWN = re.compile(
    rf"{_PREFIX}(?:(?:server|session|connection) (?:is |was |has )?not (?:been )?initiali[sz]ed"
    r"|received request before initiali[sz]ation"
    r"|session(?: ?id)?:? (?:\S+ )?(?:was |is |has )?(?:not found|expired|invalid|unknown|terminated|closed)"
    r"|(?:invalid|unknown|expired|no valid|no such|no active) (?:or \w+ )?session)",
    re.IGNORECASE,
)
# FastMCP's middleware reports a rate limit in a JSON-RPC error, with HTTP 200.
_RATE_LIMITED = re.compile(
    r"(?:(?:mcp )?error[ \d-]*: )?(?:global )?(?:rate[ -]?limit|too many requests)", re.IGNORECASE
)
_NO_SUCH_URL = (404, 405, 410)
_OUR_WORDS = re.compile(r"HTTP \d{3}(?=: |$)|The server sent no JSON-RPC reply")
_CODE = re.compile(r" \(-?\d{1,6}\)$")


def retry_after(header: str, now: datetime) -> float | None:
    """Returns the seconds that a Retry-After header asks for. The header holds a number or a date."""
    seconds = number(header)
    if seconds is None:
        with contextlib.suppress(ValueError, TypeError):
            seconds = (email.utils.parsedate_to_datetime(header) - now).total_seconds()
    return seconds if seconds and seconds > 0 else None


def failure_in(status: int, message: Json | None, body: bytes = b"", *, in_session: bool = False) -> Failure | None:
    """Returns what went wrong with a request, if anything. `body` matters only where it held no `message`."""
    error = message.get("error") if message else None
    if status < 300 and message and not error and "result" in message:
        return None
    code = member(error).get("code")
    if error:
        server_text = sanitise_text(member(error).get("message", error), 500)
    else:
        server_text = sanitise_text(" ".join(body[:2000].decode(errors="replace").split()), 200)
    is_page = not error and server_text.startswith("<")
    if is_page:
        server_text = "an HTML page"
    if status >= 300:
        summary = f"HTTP {status}: {server_text}" if server_text else f"HTTP {status}"
    elif error:
        summary = f"{server_text} ({sanitise_text(code, 20)})" if code is not None else server_text
    else:
        summary = (
            f"The server sent no JSON-RPC reply, only: {server_text}"
            if server_text
            else "The server sent no JSON-RPC reply"
        )
    if is_page and (status < 300 or status in _NO_SUCH_URL):
        kind = Trouble.NO_ENDPOINT
    else:
        kind = _classify(status, code, server_text if error else None, in_session and not is_page, server_text)
    # Web frameworks and proxies have JSON errors too, such as {"error": "Bad Gateway"}.
    is_rpc_error = bool(error) and (
        status < 300 or "jsonrpc" in member(message) or (isinstance(code, int) and code < 0)
    )
    # A proxy says "404 page not found" while the server behind it is being replaced.
    is_doubtful = (
        kind is Trouble.SESSION_GONE and bool(server_text) and not is_rpc_error and "session" not in server_text.lower()
    )
    # A reply that we can't read, or a proxy's 502 or 504, doesn't show that the server did nothing.
    may_have_arrived = kind in (Trouble.GARBLED, Trouble.DOWN)
    stored_error = sanitise(error) if is_rpc_error else ""
    return Failure(kind, summary, error=stored_error, may_have_arrived=may_have_arrived, is_doubtful=is_doubtful)


def without_servers_words(summary: str, *, is_rpc_error: bool) -> str:
    """Returns what is left of a failure's message for a request whose error may not be kept."""
    if ours := _OUR_WORDS.match(summary):
        return ours[0]
    code = _CODE.search(summary)
    return f"The server answered with an error{code[0] if code else ''}" if is_rpc_error else summary


def may_be_wrong_url(failure: Failure) -> bool:
    """A bare 404 is how a server refuses an unknown session, and also how anything else refuses an unknown path."""
    return failure.kind is Trouble.SESSION_GONE and not failure.error and "session" not in failure.message.lower()


def may_be_the_tasks_own(failure: Failure) -> bool:
    """Returns whether this refusal of `tasks/result` can be the task's own final error, which may say anything."""
    in_a_reply = failure.kind is Trouble.RATE_LIMITED and not failure.message.startswith("HTTP ")
    return in_a_reply or failure.kind in (Trouble.NOT_FOUND, Trouble.REJECTED, Trouble.UNSUPPORTED)


def _classify(status: int, code: object, rpc_error: str | None, in_session: bool, server_text: str) -> Trouble:
    if status in (401, 403):
        return Trouble.UNAUTHORISED
    if status == 429:
        return Trouble.RATE_LIMITED
    if status == 503:
        return Trouble.BUSY
    if 300 <= status < 400:
        return Trouble.REDIRECTED
    if in_session and rpc_error is not None and _SESSION_UNKNOWN.match(rpc_error):
        return Trouble.SESSION_GONE
    if status >= 500:
        return Trouble.DOWN
    if code == METHOD_NOT_FOUND:
        return Trouble.UNSUPPORTED
    if rpc_error is not None and _TASK_UNKNOWN.search(rpc_error):
        return Trouble.NOT_FOUND
    if rpc_error is not None and _RATE_LIMITED.match(rpc_error):
        return Trouble.RATE_LIMITED
    # The specification says 404, and mcp 1.25 says 400 in plain text.
    if in_session and (status == 404 or (status == 400 and "session" in server_text.lower())):
        return Trouble.SESSION_GONE
    if status in _NO_SUCH_URL and code is None:
        return Trouble.NO_ENDPOINT
    if rpc_error is None:
        return Trouble.REJECTED if status >= 400 else Trouble.GARBLED
    if code == INVALID_PARAMS and not _REQUEST_INVALID.search(rpc_error):
        return Trouble.NOT_FOUND
    return Trouble.REJECTED


def cause_for_audit(failure: Failure) -> str:
    """Keeps an HTTP status, a JSON-RPC code, or Tasklens's own words."""
    if failure.kind is Trouble.REDIRECTED:
        return "The server redirects to another URL"
    if failure.message.startswith(NO_OWN_CONNECTION):
        return NO_OWN_CONNECTION
    return without_servers_words(failure.message, is_rpc_error=bool(failure.error))
