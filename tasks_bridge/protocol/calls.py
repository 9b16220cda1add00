"""Follows one ordinary call, from its request to whatever ends it, and says what there is to report."""

import hashlib
import os
from enum import Enum, StrEnum, auto
from typing import Any

import msgspec

from tasks_bridge import limits
from tasks_bridge.protocol import facts
from tasks_bridge.protocol.agent_request import AgentRequest
from tasks_bridge.protocol.facts import AnyFact, Failure
from tasks_bridge.protocol.jsontext import Json, dump, member
from tasks_bridge.protocol.questions import declines
from tasks_bridge.protocol.sanitising import CUT, sanitise, sanitise_id, sanitise_raw
from tasks_bridge.protocol.snapshots import is_error, read_result

METHODS = frozenset({"tools/call", "prompts/get", "resources/read"})
# A call that takes more seconds than this is notable, however it ends.
QUICK = 1.0
# A tool call is reported after this many seconds, so that it is on the page within one.
_SHOWN_AFTER = 0.6
_MOST_EARLY_UPDATES = 20

Update = facts.Progressed | facts.InputAsked | facts.InputAnswered | facts.Logged


class RecordCalls(StrEnum):
    ALL = "all"
    NOTABLE = "notable"
    NONE = "none"


class _State(Enum):
    OPEN = auto()
    # In the next two states, a reply may yet come.
    CANCELLED = auto()
    LOST = auto()
    REPLIED = auto()


class HandedOver(facts.Value, frozen=True):
    """This is what another process needs, to answer a call that is on record."""

    birth: str
    method: str
    key: str
    unsent_answer: bytes


class OpenCall:
    """A call is *shown* once its start has been reported. One that ends before that is reported only once."""

    __slots__ = ("_early_updates", "_keeps_quick", "_state", "is_shown", "request", "retries", "unsent_answer")

    def __init__(self, request: AgentRequest, record_calls: RecordCalls) -> None:
        self.request, self._state, self.is_shown = request, _State.OPEN, False
        request.birth = os.urandom(16).hex()
        self._keeps_quick = record_calls is RecordCalls.ALL and request.method == "tools/call"
        self._early_updates: tuple[Update, ...] = ()
        # This holds our answer to a cancelled call, until its agent has a stream open for it.
        self.unsent_answer = b""
        self.retries = retry_key_of(request)

    @property
    def birth(self) -> str:
        return self.request.birth

    @property
    def is_open(self) -> bool:
        return self._state is _State.OPEN

    @property
    def shown_after(self) -> float:
        return _SHOWN_AFTER if self.request.method == "tools/call" else QUICK

    def show(self) -> list[AnyFact]:
        if self.is_shown:
            return []
        self.is_shown, updates, self._early_updates = True, self._early_updates, ()
        if self.retries and (responses := self.request.params.get("inputResponses")):
            updates = (
                facts.InputAnswered("", raw=sanitise_raw(responses), is_declined=declines(member(responses))),
                *updates,
            )
        return [self._started(limits.STORED_PAYLOAD), *(facts.CallUpdated(self.birth, update) for update in updates)]

    def handed_over(self) -> HandedOver:
        return HandedOver(self.birth, self.request.method, self.request.key, self.unsent_answer)

    def take_over(self, handed: HandedOver) -> None:
        self.request.birth, self.is_shown, self.unsent_answer = handed.birth, True, handed.unsent_answer
        self._state = _State.CANCELLED if handed.unsent_answer else _State.OPEN

    def continue_cancelled(self, birth: str) -> None:
        """Makes this retry a part of the call that was cancelled while the agent was being asked for input."""
        self.request.birth, self.is_shown = birth, True

    def refused(self) -> list[AnyFact]:
        self._state = _State.REPLIED
        note = facts.Logged("", "The agent sent its input. Tasklens answered it, and didn't pass it on.")
        return [facts.CallUpdated(self.birth, note)]

    def updated(self, update: Update) -> list[AnyFact]:
        if not self.is_open:
            return []
        if self.is_shown or isinstance(update, facts.InputAsked):
            return [*self.show(), facts.CallUpdated(self.birth, update)]
        self._early_updates = (*self._early_updates[1 - _MOST_EARLY_UPDATES :], update)
        return []

    def replied(self, message: Json, failure: Failure | None, *, whole: bool, is_slow: bool) -> list[AnyFact]:
        if self._state is _State.REPLIED:
            return []
        was_open, self._state = self.is_open, _State.REPLIED
        result = message.get("result")
        if not failure and member(result).get("resultType") == "input_required":
            return [*self.show(), self._paused(member(result))]
        is_quick = was_open and whole and not (is_slow or failure or self.retries or is_error(result))
        if is_quick and not (self.is_shown or self._keeps_quick):
            return []
        stored = read_call_result(result, is_quick=is_quick) if whole and not failure else None
        if self.is_shown or self.retries:
            return [*self.show(), facts.CallEnded(self.birth, stored, failure, **self._if_quick(is_quick))]
        started = self._started(limits.QUICK_CALL_ARGUMENTS if is_quick else limits.STORED_PAYLOAD)
        return [facts.CallEnded(self.birth, stored, failure, started, is_quick=is_quick)]

    def became_task(self) -> list[AnyFact]:
        """The task takes over the call's row. A cancelled call keeps its row, and the task gets one of its own."""
        was_cancelled, self._state = self._state is _State.CANCELLED, _State.REPLIED
        if not was_cancelled:
            return self.show() if self.retries else []
        note = facts.CallUpdated(self.birth, facts.Logged("", "The server went on to make a task of it."))
        self.request.birth, self.is_shown = os.urandom(16).hex(), False
        return [note]

    def cancelled(self, how: facts.CallCancelled) -> list[AnyFact]:
        if not self.is_open:
            return []
        self._state = _State.CANCELLED
        return [*self.show(), msgspec.structs.replace(how, birth=self.birth)]

    def lost(self, cause: str) -> list[AnyFact]:
        if not self.is_open:
            return []
        self._state = _State.LOST
        return [*self.show(), facts.CallLost(self.birth, cause)]

    def resumed(self) -> None:
        if self._state is _State.LOST:
            self._state = _State.OPEN

    def _started(self, limit: int) -> facts.CallStarted:
        described = self.request.describe(limit, keeps_media=False)
        if (method := self.request.method) == "resources/read":
            # A URI is a payload. As a name, it would escape the privacy rules, and each would count as a tool.
            uri = sanitise({"uri": self.request.params.get("uri")}, limit)
            described = msgspec.structs.replace(described, name=method, arguments=uri)
        return facts.CallStarted(self.birth, request_id_text(self.request.id), described, self.retries)

    def _if_quick(self, is_quick: bool) -> Json:
        arguments = self.request.stored_arguments(limits.QUICK_CALL_ARGUMENTS, keeps_media=False) if is_quick else ""
        return {"is_quick": is_quick, "arguments": arguments if CUT in arguments else ""}

    def _paused(self, result: Json) -> facts.CallPaused:
        asked = member(result, "inputRequests")
        key = _retry_key(self.request, result.get("requestState"))
        return facts.CallPaused(self.birth, key, sanitise(asked, describes=True) if asked else "")


def retry_key_of(request: AgentRequest) -> str:
    """Returns empty text unless the request brings input that an earlier one was asked for."""
    is_retry = "inputResponses" in request.params or "requestState" in request.params
    return _retry_key(request, request.params.get("requestState")) if is_retry else ""


def _retry_key(request: AgentRequest, request_state: Any) -> str:
    """A retry has a new id, and can be told only by repeating the request and the server's state."""
    # The key is stored, so it is made from redacted arguments.
    arguments = sanitise(request.params.get("arguments") or {}, limits.QUICK_CALL_RESULT)
    repeated = dump([request.method, request.name, arguments, request_state])
    return hashlib.blake2b(repeated.encode(), digest_size=16).hexdigest()


def request_id_text(request_id: Any) -> str:
    return "" if request_id is None else sanitise_id(str(request_id))


def read_call_result(result: Any, *, is_quick: bool = False) -> facts.Result:
    return read_result(result, limits.QUICK_CALL_RESULT if is_quick else limits.STORED_PAYLOAD, keeps_media=False)
