"""Follows another client's requests and the replies to them, and says what they reveal about tasks and calls."""

import json
import uuid
from collections.abc import Iterator, Mapping

from tasks_bridge.protocol import calls, cancelling, descriptions, facts, snapshots, versions
from tasks_bridge.protocol.agent_request import AgentRequest
from tasks_bridge.protocol.calls import OpenCall, RecordCalls
from tasks_bridge.protocol.credentials import lasting_meta
from tasks_bridge.protocol.facts import AnyFact
from tasks_bridge.protocol.failures import failure_in
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.labels import ONLY_BAGGAGE, LabelSources
from tasks_bridge.protocol.questions import declines
from tasks_bridge.protocol.sanitising import sanitise, sanitise_raw, sanitise_text
from tasks_bridge.protocol.snapshots import number, related_task, task_id_in, wire_id_of

ABOUT_ONE_TASK = frozenset({"tasks/get", "tasks/result", "tasks/cancel", "tasks/update"})
_ALWAYS_READ = ABOUT_ONE_TASK | {"tasks/list", "tools/list", "initialize", "server/discover"}
_STATUS_NOTIFICATIONS = frozenset({"notifications/tasks/status", "notifications/tasks"})
# These name no request, and so are about the call on whose stream they come.
_ABOUT_THE_CALL = frozenset({"elicitation/create", "notifications/message"})
_MAX_ANNOUNCED = 20
_LONGEST_REFUSAL = 1000


class Conversation:
    """Follows one HTTP exchange, with any streams that resume it."""

    __slots__ = (
        "_announced",
        "_headers",
        "_in_session",
        "_label_sources",
        "_reads_all",
        "_record_calls",
        "_requests",
        "_unanswered",
        "calls",
        "capabilities",
        "is_listening",
        "size",
        "version",
    )

    def __init__(
        self,
        version: str = "",
        headers: Mapping[str, str] = {},
        *,
        in_session: bool = False,
        record_calls: RecordCalls = RecordCalls.NONE,
        resumes_unknown: bool = False,
        label_sources: LabelSources = ONLY_BAGGAGE,
    ) -> None:
        """With `resumes_unknown`, the stream may answer requests that another process saw."""
        self.version = version
        self.capabilities: Json = {}
        # The size counts the bytes of the requests that the conversation holds.
        self.size = 0
        self.is_listening = False
        # These are the ordinary calls among the requests, by their ids.
        self.calls: dict[str, OpenCall] = {}
        self._record_calls = record_calls
        self._reads_all = resumes_unknown and record_calls is not RecordCalls.NONE
        self._headers, self._label_sources = headers, label_sources
        self._in_session = in_session
        self._requests: dict[str, AgentRequest] = {}
        self._unanswered: set[str] = set()
        # These tasks have just said that they need input. Each is paired with its status message.
        self._announced: tuple[tuple[str, object], ...] = ()

    @property
    def expects_reply(self) -> bool:
        return bool(self._unanswered)

    @property
    def only_reads_a_task(self) -> bool:
        """Whatever the reply shows, the task is on record already, and its server can be asked again."""
        return [request.method for request in self._requests.values()] in (["tasks/get"], ["tasks/result"])

    @property
    def request_id(self) -> object:
        """Returns the id to put in an error that answers the whole exchange."""
        keys = list(self._requests)
        return json.loads(keys[0]) if len(keys) == 1 and keys[0] else None

    @property
    def meta(self) -> Json:
        """Returns the agent's own keys in its requests' `_meta`."""
        return lasting_meta({key: value for request in self._requests.values() for key, value in request.meta.items()})

    def may_matter(self, data: bytes) -> bool:
        """Returns False for a message that surely says nothing about tasks, which then needn't be parsed."""
        return (
            self._reads_all
            or b"taskId" in data
            or b"task_id" in data
            or b"progressToken" in data
            or (len(data) < _LONGEST_REFUSAL and b'"error"' in data)
            or bool(self._announced)
        )

    def awaited_tasks(self, *, is_overdue: bool = False) -> list[str]:
        """Returns the tasks for which the agent holds this exchange open. Once it `is_overdue`, a poll counts too."""
        awaited = []
        for key in self._unanswered:
            request = self._requests[key]
            if request.method == "tasks/result" or (is_overdue and request.method in ABOUT_ONE_TASK):
                awaited.append(task_id_in(request.params))
            elif request.method == "subscriptions/listen":
                ids = member(request.params, "notifications").get("taskIds")
                awaited += map(wire_id_of, ids) if isinstance(ids, list) else []
        return [wire_id for wire_id in awaited if wire_id]

    def running_tools(self) -> list[str]:
        """Returns the tool of each call that the agent still waits for."""
        return [request.name for key in self._unanswered if (request := self._requests[key]).method == "tools/call"]

    def awaits_other_than(self, call: OpenCall) -> bool:
        return bool(self._unanswered - {call.request.key})

    def stop_waiting(self, call: OpenCall | None = None) -> None:
        """The agent no longer waits for this call's reply or, with none, for any."""
        self._unanswered -= {call.request.key} if call else {*self._unanswered}

    def take_over(self, handed: calls.HandedOver) -> None:
        """Goes on with a call that another process held, whose stream the agent resumes here."""
        request = AgentRequest(handed.method, {"id": json.loads(handed.key)}, True)
        self._requests[request.key], self.calls[request.key] = request, OpenCall(request, self._record_calls)
        self._unanswered.add(request.key)
        self.calls[request.key].take_over(handed)

    def from_agent(self, message: Json, *, whole: bool = True) -> Iterator[AnyFact]:
        method = message.get("method")
        if not isinstance(method, str):
            key = wire_id_of(message.get("id"))
            yield facts.InputAnswered(
                "", key, sanitise_raw(message), is_declined=declines({key: message.get("result")})
            )
            return
        if method.startswith("notifications/"):
            return
        request = AgentRequest(method, message, whole, self._headers, self._label_sources)
        key = request.key
        self._requests[key] = request
        # Of a very large request we have only the start, which may lack the id.
        if method in calls.METHODS and self._record_calls is not RecordCalls.NONE and ("id" in message or not whole):
            self.calls[key] = OpenCall(request, self._record_calls)
        self._reads_all |= method in _ALWAYS_READ or key in self.calls
        self.is_listening |= method == "subscriptions/listen"
        self._unanswered.add(key)
        if isinstance(version := request.meta.get(versions.META_VERSION), str):
            self.version = version
            self.capabilities = member(request.meta, versions.META_CAPABILITIES)
        if method == "tools/call" and whole and "task" not in request.params:
            client = request.client
            if not (client and client.declares_tasks):
                yield facts.RanInline(request.name, client)

    def from_server(
        self, message: Json, status: int = 200, *, whole: bool = True, is_slow: bool = False
    ) -> Iterator[AnyFact]:
        """`is_slow` says that more time has passed since the request than a quick call takes."""
        if isinstance(method := message.get("method"), str):
            yield from self._server_initiated(method, message) if whole else ()
            return
        key = wire_id_of(message.get("id"))
        # An exchange with one request can only answer that one, whatever id the server gives.
        if key not in self._requests and len(self._requests) == 1:
            (key,) = self._requests
        if key in self._requests and ("result" in message or "error" in message):
            self._unanswered.discard(key)
            failure = failure_in(status, message, in_session=self._in_session)
            yield from self._answered(self._requests[key], message, failure, whole, is_slow)
        elif handle := snapshots.find_handle(member(message, "result")):
            snapshot = snapshots.read_snapshot(handle, message, whole=whole)
            yield facts.Seen(task_id_in(handle), snapshot, facts.Route.STRAY)
        elif key and self._reads_all and not self._requests and ("result" in message or "error" in message):
            failure = failure_in(status, message, in_session=self._in_session)
            result = calls.read_call_result(message["result"]) if whole and not failure else None
            yield facts.CallEnded("", result, failure, request_id=calls.request_id_text(message["id"]))

    def failed(self, status: int, body: bytes) -> Iterator[AnyFact]:
        """Yields the facts of a reply that has an HTTP error and no JSON-RPC message."""
        failure = failure_in(status, None, body, in_session=self._in_session)
        while self._unanswered:
            yield from self._answered(self._requests[self._unanswered.pop()], {}, failure, True, False)

    def calls_failed(self, failure: facts.Failure) -> Iterator[AnyFact]:
        """Yields the facts of the open calls, which no MCP server got."""
        for call in self.calls.values():
            yield from call.replied({}, failure, whole=True, is_slow=False) if call.is_open else ()

    def _answered(
        self, request: AgentRequest, message: Json, failure: facts.Failure | None, whole: bool, is_slow: bool
    ) -> Iterator[AnyFact]:
        result, call = member(message, "result"), self.calls.get(request.key)
        if request.method in ABOUT_ONE_TASK:
            if wire_id := task_id_in(request.params):
                yield from _about_task(wire_id, request, message, failure, whole)
        elif failure:
            if failure.kind is facts.Trouble.RATE_LIMITED:
                yield facts.Contacted(failure)
            yield from call.replied(message, failure, whole=whole, is_slow=is_slow) if call else ()
        elif request.method in ("initialize", "server/discover"):
            if request.method == "initialize":
                info, declared = member(request.params, "clientInfo"), member(request.params, "capabilities")
                is_safe = cancelling.is_safe_to_tell(member(result, "capabilities"))
                yield facts.SessionOpened(descriptions.read_client(info, declared), is_safe)
            yield descriptions.read_server(result, self.version)
        elif request.method == "tools/list":
            is_only_page = whole and request.params.get("cursor") is None and result.get("nextCursor") is None
            yield facts.ToolsListed(tuple(descriptions.read_tools(result)) if whole else (), is_only_page=is_only_page)
        elif request.method == "tasks/list":
            yield from snapshots.read_listing(result) if whole else ()
        elif handle := snapshots.find_handle(result):
            yield from call.became_task() if call else ()
            request.birth, request.task = request.birth or uuid.uuid4().hex, task_id_in(handle)
            snapshot = snapshots.read_snapshot(handle, message, whole=whole)
            yield facts.Created(request.task, request.birth, request.describe(), snapshot, bool(call and call.is_shown))
        elif call:
            yield from call.replied(message, None, whole=whole, is_slow=is_slow)

    def _server_initiated(self, method: str, message: Json) -> Iterator[AnyFact]:
        params = member(message, "params")
        if method in _STATUS_NOTIFICATIONS:
            task = params if task_id_in(params) else member(params, "task")
            if task_id_in(task) and task.get("status"):
                if task["status"] == "input_required":
                    self._announced = (
                        *self._announced[-_MAX_ANNOUNCED:],
                        (task_id_in(task), task.get("statusMessage")),
                    )
                yield facts.Seen(task_id_in(task), snapshots.read_snapshot(task, message), facts.Route.PUSHED)
        elif method == "notifications/progress":
            yield from self._progressed(message, params)
        elif method == cancelling.NOTIFICATION:
            yield facts.InputAnswered("", wire_id_of(params.get("requestId")), sanitise_raw(message), is_withdrawn=True)
        elif wire_id := related_task(params) or (self._asker_of(params) if method == "elicitation/create" else ""):
            yield _question_or_log(wire_id, method, message)
        elif method in _ABOUT_THE_CALL and len(asking := [call for call in self.calls.values() if call.is_open]) == 1:
            yield from asking[0].updated(_question_or_log("", method, message))

    def _progressed(self, message: Json, params: Json) -> Iterator[AnyFact]:
        token = wire_id_of(params.get("progressToken"))
        # Tokens are often small numbers. One that this exchange gave is about its request and no other.
        asker = next((request for request in self._requests.values() if request.progress_token == token), None)
        call = self.calls.get(asker.key) if asker and not asker.task else None
        if asker is None or asker.task or call:
            amounts = number(params.get("progress")), number(params.get("total"))
            wire_id = asker.task if asker else related_task(params)
            fact = facts.Progressed(
                wire_id, token, *amounts, sanitise_text(params.get("message")), sanitise_raw(message)
            )
            yield from call.updated(fact) if call else (fact,)

    def _asker_of(self, question: Json) -> str:
        """FastMCP 3 doesn't say which task asks, but first announces the question as that task's status message."""
        asker = next((task for task in self._announced if task[1] == question.get("message")), None)
        self._announced = tuple(task for task in self._announced if task is not asker)
        return asker[0] if asker else ""


def _question_or_log(wire_id: str, method: str, message: Json) -> facts.InputAsked | facts.Logged:
    params = member(message, "params")
    if key := wire_id_of(message.get("id")):
        asked = {str(message["id"]): {"method": method, "params": params}}
        return facts.InputAsked(wire_id, key, sanitise(asked, describes=True))
    return facts.Logged(wire_id, sanitise_text(params.get("data", method)), sanitise_raw(message))


def _about_task(
    wire_id: str, request: AgentRequest, message: Json, failure: facts.Failure | None, whole: bool
) -> Iterator[AnyFact]:
    match request.method:
        case "tasks/get" if failure:
            yield facts.ReadFailed(wire_id, failure)
        case "tasks/get" if whole:
            yield snapshots.read_get_reply(wire_id, message)
        case "tasks/result":
            result = snapshots.read_result(message["result"]) if whole and not failure else None
            yield facts.ResultRead(wire_id, result, failure)
        case "tasks/cancel":
            yield facts.CancelReplied(wire_id, failure, "" if failure else sanitise_raw(message))
        case "tasks/update":
            responses = member(request.params, "inputResponses")
            yield facts.InputAnswered(wire_id, "", sanitise_raw(responses), failure, is_declined=declines(responses))
        case _:
            # The reply is too large to read here. The poller's limit is higher.
            yield facts.AgentWaiting(wire_id, still=False)
