"""Defines what can be learned from a message. Text in a fact is already redacted and safe to store.

The journal holds facts as JSON, so a field added later needs a default.
"""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from tasks_bridge import limits

TERMINAL_STATUSES = frozenset({"completed", "failed", "cancelled"})
UNREADABLE = "A message couldn't be read."
TOO_LARGE = f"A message was larger than {limits.OBSERVED_MESSAGE // limits.MIB} MiB, so only its start was read."


class Value(Struct, frozen=True, omit_defaults=True):
    pass


class Result(Value, frozen=True):
    json: str
    is_error: bool = False
    # Some servers answer `tasks/result` for a failed or cancelled task with nothing but `_meta`.
    empty: bool = False


class Snapshot(Value, frozen=True):
    """Holds a task's state as its server describes it."""

    status: str = ""
    message: str = ""
    created_at: datetime | None = None
    updated_at: datetime | None = None
    ttl: float | None = None
    poll_hint: float | None = None
    result: Result | None = None
    error: str = ""
    input_requests: str = ""
    # The message was too large to read to its end.
    partial: bool = False
    raw: str = ""

    @property
    def is_terminal(self) -> bool:
        return self.status in TERMINAL_STATUSES


class Trouble(StrEnum):
    NOT_FOUND = "not_found"
    SESSION_GONE = "session_gone"
    UNAUTHORISED = "unauthorised"
    UNSUPPORTED = "unsupported"
    REJECTED = "rejected"
    BUSY = "busy"
    RATE_LIMITED = "rate_limited"
    REDIRECTED = "redirected"
    # Something answers at the URL, but it isn't an MCP server.
    NO_ENDPOINT = "no_endpoint"
    GARBLED = "garbled"
    DOWN = "down"


# These troubles mean that the server isn't answering anybody, as opposed to refusing one caller.
OUTAGES = frozenset({Trouble.BUSY, Trouble.NO_ENDPOINT, Trouble.GARBLED, Trouble.DOWN})
PASSING_TROUBLES = OUTAGES | {Trouble.RATE_LIMITED}


class Failure(Value, frozen=True):
    kind: Trouble
    message: str
    retry_after: float | None = None
    # This is the JSON-RPC error object, if there was one.
    error: str = ""
    # The request was sent and no reply came.
    may_have_arrived: bool = False
    # The failure may have come from a proxy, and not from the server.
    is_doubtful: bool = False

    @property
    def is_gone(self) -> bool:
        return self.kind in (Trouble.NOT_FOUND, Trouble.SESSION_GONE)

    @property
    def may_pass(self) -> bool:
        return self.kind in PASSING_TROUBLES


class Client(Value, frozen=True):
    name: str = ""
    declares_tasks: bool = False
    declares_other_extensions: bool = False


class Call(Value, frozen=True):
    """Describes an agent's request to run a tool, get a prompt or read a resource."""

    method: str = ""
    name: str = ""
    arguments: str = ""
    client: str = ""
    trace_id: str = ""
    progress_token: str = ""
    # The labels are a JSON object.
    labels: str = ""
    parent_span: str = ""
    # This tells apart arguments that were redacted or cut. It can be compared only with those of the same process.
    arguments_digest: str = ""


class ToolInfo(Value, frozen=True):
    name: str
    description: str = ""
    mode: str = ""
    input_schema: str = ""
    # This stands for the title, annotations and output schema. Earlier releases didn't read them.
    details_digest: int | None = None


class Fact(Value, frozen=True, tag=True):
    pass


class TaskFact(Fact, frozen=True):
    # The server's id is held as JSON text, which keeps a number a number and any character intact.
    wire_id: str


class Created(TaskFact, frozen=True):
    # This id names the request, so that a reply replayed on a resumed stream makes no second task.
    birth: str
    call: Call
    snapshot: Snapshot
    # The request took so long that it has a row already, as a call.
    was_shown: bool = False


class Route(StrEnum):
    READ = "read"
    LISTED = "listed"
    PUSHED = "pushed"
    # The task was in the reply to a request that we couldn't read or didn't see.
    STRAY = "stray"


class Seen(TaskFact, frozen=True):
    snapshot: Snapshot
    route: Route = Route.READ


class ReadFailed(TaskFact, frozen=True):
    failure: Failure


class ResultRead(TaskFact, frozen=True):
    """With neither a result nor a failure, the agent got a result that was too large for us to read."""

    result: Result | None = None
    failure: Failure | None = None


class Progressed(TaskFact, frozen=True):
    """A task reported progress. `wire_id` is empty where only the token names the task."""

    token: str
    progress: float | None = None
    total: float | None = None
    message: str = ""
    raw: str = ""


class InputAsked(TaskFact, frozen=True):
    request_key: str
    input_requests: str


class InputAnswered(TaskFact, frozen=True):
    """A request for input was answered. `wire_id` is empty where only the request's key names the task."""

    request_key: str = ""
    raw: str = ""
    failure: Failure | None = None
    # Nobody answered: the server took its question back.
    is_withdrawn: bool = False
    is_declined: bool = False


class Logged(TaskFact, frozen=True):
    message: str
    raw: str = ""


class CancelReplied(TaskFact, frozen=True):
    failure: Failure | None = None
    raw: str = ""


class AgentWaiting(TaskFact, frozen=True):
    """The agent holds a request open for this task, or has just stopped doing so."""

    still: bool = True


class CallFact(Fact, frozen=True):
    # This is our own id for the call. It is empty where only the session and `request_id` name the call.
    birth: str


class CallStarted(CallFact, frozen=True):
    request_id: str
    call: Call
    # If the request brings input that an earlier one was asked for, this is that one's `retry_key`.
    retries: str = ""


class CallUpdated(CallFact, frozen=True):
    update: Progressed | InputAsked | InputAnswered | Logged


class CallPaused(CallFact, frozen=True):
    """The server wants the request sent again, usually with input (2026-07-28, "Multi Round-Trip Requests")."""

    retry_key: str
    input_requests: str = ""


class CallEnded(CallFact, frozen=True):
    """With neither a result nor a failure, the reply was too large for us to read."""

    result: Result | None = None
    failure: Failure | None = None
    # This is set if the call wasn't reported while it ran.
    started: CallStarted | None = None
    request_id: str = ""
    # It succeeded within a second.
    is_quick: bool = False
    # These take the place of the arguments that were reported, which are longer than a quick call keeps.
    arguments: str = ""


class CallCancelled(CallFact, frozen=True):
    """The agent has stopped waiting: it gave up, or we answered it."""

    by_agent: bool = False
    server_was_told: bool = False
    message: str = ""
    raw: str = ""
    request_id: str = ""


class CallLost(CallFact, frozen=True):
    cause: str


class CallsHeld(Fact, frozen=True):
    """This is a holder's heartbeat: these calls are still open."""

    births: tuple[str, ...]


class CallsRefused(Fact, frozen=True):
    """`wrap` or a sidecar has refused a call for each of these blocks."""

    blocks: tuple[int, ...]


class SessionOpened(Fact, frozen=True):
    client: Client
    # The server's reply shows that `notifications/cancelled` can't break this session.
    is_safe_to_tell: bool = False


class SessionClosed(Fact, frozen=True):
    pass


class SessionHeld(Fact, frozen=True):
    """The agent closed its session, and the gateway hasn't passed that on."""


class ProcessEnded(Fact, frozen=True):
    """A stdio server's process is gone, and its tasks with it. Or a sidecar's last one is, and only its calls."""

    cause: str


class ServerDescribed(Fact, frozen=True):
    protocol: str
    software: str
    capabilities: str


class Protected(Fact, frozen=True):
    """Holds the server's Protected Resource Metadata, as JSON."""

    metadata: str


class ToolsListed(Fact, frozen=True):
    tools: tuple[ToolInfo, ...]
    # `complete` is of our own listing. `is_only_page` says that an agent got its whole list in this reply.
    complete: bool = False
    is_only_page: bool = False


class RanInline(Fact, frozen=True):
    """A client called a tool without offering to take a task."""

    tool: str
    client: Client | None = None


class Contacted(Fact, frozen=True):
    """A request went to the server, which answered unless there is a `failure`."""

    failure: Failure | None = None


class Unobserved(Fact, frozen=True):
    """Traffic was forwarded that we couldn't read or couldn't keep."""

    cause: str
    count: int = 1


AnyFact = (
    Created
    | Seen
    | ReadFailed
    | ResultRead
    | Progressed
    | InputAsked
    | InputAnswered
    | Logged
    | CancelReplied
    | AgentWaiting
    | CallStarted
    | CallUpdated
    | CallPaused
    | CallEnded
    | CallCancelled
    | CallLost
    | CallsHeld
    | CallsRefused
    | SessionOpened
    | SessionClosed
    | SessionHeld
    | ProcessEnded
    | ServerDescribed
    | Protected
    | ToolsListed
    | RanInline
    | Contacted
    | Unobserved
)
