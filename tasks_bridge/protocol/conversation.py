"""Follows another client's requests and the replies to them, and says what they reveal about tasks."""

import json
import re
import uuid
from collections.abc import Iterator

from tasks_bridge.protocol import descriptions, facts, snapshots, versions
from tasks_bridge.protocol.credentials import lasting_meta
from tasks_bridge.protocol.facts import AnyFact
from tasks_bridge.protocol.failures import failure_in
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.sanitising import CUT, sanitise, sanitise_name, sanitise_raw, sanitise_text
from tasks_bridge.protocol.snapshots import number, related_task, task_id_in, wire_id_of

ABOUT_ONE_TASK = frozenset({"tasks/get", "tasks/result", "tasks/cancel", "tasks/update"})
_ALWAYS_READ = ABOUT_ONE_TASK | {"tasks/list", "tools/list", "initialize", "server/discover"}
_STATUS_NOTIFICATIONS = frozenset({"notifications/tasks/status", "notifications/tasks"})
_MAX_ANNOUNCED = 20
_LONGEST_REFUSAL = 1000
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


class Request:
    __slots__ = ("birth", "meta", "method", "params", "task", "whole")

    def __init__(self, method: str, params: Json, whole: bool) -> None:
        self.whole = whole
        self.method = method
        self.params = params
        self.meta = member(params, "_meta")
        self.birth = self.task = ""

    @property
    def client(self) -> facts.Client | None:
        """Returns the client, or None where it introduces itself once a session instead."""
        if versions.META_CAPABILITIES not in self.meta:
            return None
        meta = self.meta
        return descriptions.read_client(member(meta, versions.META_CLIENT), member(meta, versions.META_CAPABILITIES))


class Conversation:
    """Follows one HTTP exchange, with any streams that resume it."""

    __slots__ = (
        "_announced",
        "_in_session",
        "_reads_all",
        "_requests",
        "_traceparent",
        "_unanswered",
        "capabilities",
        "is_listening",
        "size",
        "version",
    )

    def __init__(self, version: str = "", traceparent: str = "", *, in_session: bool = False) -> None:
        self.version = version
        self.capabilities: Json = {}
        # The size counts the bytes of the requests that the conversation holds.
        self.size = 0
        self.is_listening = self._reads_all = False
        self._traceparent = traceparent
        self._in_session = in_session
        self._requests: dict[str, Request] = {}
        self._unanswered: set[str] = set()
        # These tasks have just said that they need input. Each is paired with its status message.
        self._announced: tuple[tuple[str, object], ...] = ()

    @property
    def expects_reply(self) -> bool:
        return bool(self._unanswered)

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
            b"taskId" in data
            or b"task_id" in data
            or b"progressToken" in data
            or (len(data) < _LONGEST_REFUSAL and b'"error"' in data)
            or bool(self._announced)
            or self._reads_all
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

    def stop_waiting(self) -> None:
        self._unanswered.clear()

    def from_agent(self, message: Json, *, whole: bool = True) -> Iterator[AnyFact]:
        method = message.get("method")
        if not isinstance(method, str):
            yield facts.InputAnswered("", wire_id_of(message.get("id")), sanitise_raw(message))
            return
        if method.startswith("notifications/"):
            return
        request = Request(method, member(message, "params"), whole)
        key = wire_id_of(message.get("id"))
        self._requests[key] = request
        self._reads_all |= method in _ALWAYS_READ
        self.is_listening |= method == "subscriptions/listen"
        self._unanswered.add(key)
        if isinstance(version := request.meta.get(versions.META_VERSION), str):
            self.version = version
            self.capabilities = member(request.meta, versions.META_CAPABILITIES)
        if method == "tools/call" and whole and "task" not in request.params:
            client = request.client
            if not (client and client.declares_tasks):
                yield facts.RanInline(sanitise_name(request.params.get("name")), client)

    def from_server(self, message: Json, status: int = 200, *, whole: bool = True) -> Iterator[AnyFact]:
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
            yield from self._answered(self._requests[key], message, failure, whole)
        elif handle := snapshots.find_handle(member(message, "result")):
            snapshot = snapshots.read_snapshot(handle, message, whole=whole)
            yield facts.Seen(task_id_in(handle), snapshot, facts.Route.STRAY)

    def failed(self, status: int, body: bytes) -> Iterator[AnyFact]:
        """Yields the facts of a reply that has an HTTP error and no JSON-RPC message."""
        failure = failure_in(status, None, body, in_session=self._in_session)
        while self._unanswered:
            yield from self._answered(self._requests[self._unanswered.pop()], {}, failure, True)

    def _answered(
        self, request: Request, message: Json, failure: facts.Failure | None, whole: bool
    ) -> Iterator[AnyFact]:
        result = member(message, "result")
        if request.method in ABOUT_ONE_TASK:
            if wire_id := task_id_in(request.params):
                yield from _about_task(wire_id, request, message, failure, whole)
        elif failure:
            if failure.kind is facts.Trouble.RATE_LIMITED:
                yield facts.Contacted(failure)
        elif request.method in ("initialize", "server/discover"):
            if request.method == "initialize":
                info, declared = member(request.params, "clientInfo"), member(request.params, "capabilities")
                yield facts.SessionOpened(descriptions.read_client(info, declared))
            yield descriptions.read_server(result, self.version)
        elif request.method == "tools/list":
            yield facts.ToolsListed(tuple(descriptions.read_tools(result)) if whole else ())
        elif request.method == "tasks/list":
            yield from snapshots.read_listing(result) if whole else ()
        elif handle := snapshots.find_handle(result):
            request.birth, request.task = request.birth or uuid.uuid4().hex, task_id_in(handle)
            snapshot = snapshots.read_snapshot(handle, message, whole=whole)
            yield facts.Created(task_id_in(handle), request.birth, self._call(request), snapshot)

    def _call(self, request: Request) -> facts.Call:
        params, meta = request.params, request.meta
        trace = _TRACEPARENT.match(str(meta.get("traceparent") or self._traceparent))
        arguments = params.get("arguments")
        if not request.whole:
            arguments = {**member(arguments), "…": f"{CUT}: the request was too large, so this is only its start]"}
        return facts.Call(
            method=sanitise_name(request.method),
            name=sanitise_name(params.get("name", params.get("uri"))),
            arguments="" if arguments is None else sanitise(arguments),
            client=descriptions.software_name(member(meta, versions.META_CLIENT)),
            trace_id=trace[1] if trace else "",
            progress_token=wire_id_of(meta.get("progressToken")),
        )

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
            token = wire_id_of(params.get("progressToken"))
            # Tokens are often small numbers. One that this exchange gave is about its request and no other.
            asker = next((r for r in self._requests.values() if wire_id_of(r.meta.get("progressToken")) == token), None)
            if asker is None or asker.task:
                amounts = number(params.get("progress")), number(params.get("total"))
                wire_id = asker.task if asker else related_task(params)
                yield facts.Progressed(
                    wire_id, token, *amounts, sanitise_text(params.get("message")), sanitise_raw(message)
                )
        elif wire_id := related_task(params) or (self._asker_of(params) if method == "elicitation/create" else ""):
            if key := wire_id_of(message.get("id")):
                asked = {str(message["id"]): {"method": method, "params": params}}
                yield facts.InputAsked(wire_id, key, sanitise(asked, describes=True))
            else:
                yield facts.Logged(wire_id, sanitise_text(params.get("data", method)), sanitise_raw(message))

    def _asker_of(self, question: Json) -> str:
        """FastMCP 3 doesn't say which task asks, but first announces the question as that task's status message."""
        asker = next((task for task in self._announced if task[1] == question.get("message")), None)
        self._announced = tuple(task for task in self._announced if task is not asker)
        return asker[0] if asker else ""


def _about_task(
    wire_id: str, request: Request, message: Json, failure: facts.Failure | None, whole: bool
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
            yield facts.InputAnswered(wire_id, raw=sanitise_raw(request.params.get("inputResponses")), failure=failure)
        case _:
            # The reply is too large to read here. The poller's limit is higher.
            yield facts.AgentWaiting(wire_id, still=False)
