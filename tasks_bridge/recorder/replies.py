"""Records what came of an operator's answer or launch."""

import uuid
from datetime import datetime, timedelta

from django.db.models import Q

from tasks_bridge.capture.observations import Observation, Replied
from tasks_bridge.models import Action, ActionKind, EventKind, Step, Task
from tasks_bridge.protocol.calls import RecordCalls
from tasks_bridge.protocol.descriptions import software_name
from tasks_bridge.protocol.facts import Call, CallEnded, CallStarted, InputAnswered, Trouble
from tasks_bridge.protocol.failures import cause_for_audit, without_servers_words
from tasks_bridge.protocol.requests import CLIENT_INFO
from tasks_bridge.recorder import arrivals, call_endings, endings, inputs
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.recorder.tracked import Tracked

_MAX_ROUNDS = 10


def launched(batch: Batch, tracked: Tracked, observation: Observation) -> None:
    if action := batch.action(observation.action or 0):
        _link(batch, action, tracked.task)
        if tracked.watch:
            tracked.watch.owns_result = True
        if tracked.watch and (timeout := action.summary["poll_timeout"]):
            tracked.watch.cancel_at = observation.at + timedelta(seconds=timeout)
        _settle(batch, action, tracked.task, Step.STARTED, observation.at)


def _link(batch: Batch, launch: Action, task: Task) -> None:
    batch.link(launch, task)
    task.rerun_of_id = Task.objects.filter(pk=launch.summary["rerun_of"]).values_list("pk", flat=True).first()


def _record_call(batch: Batch, launch: Action, observation: Observation, fact: Replied) -> Task | None:
    """A run that made no task was an ordinary call."""
    if fact.resume or not observation.caller or batch.servers[launch.server_id].record_calls == RecordCalls.NONE:
        return None
    call = Call("tools/call", launch.summary["tool"], launch.summary["arguments"], software_name(CLIENT_INFO))
    tracked = arrivals.call_started(batch, observation, CallStarted(uuid.uuid4().hex, "", call))
    tracked.add_event(EventKind.CREATED, observation.asked_at)
    _link(batch, launch, tracked.task)
    if fact.failure and fact.failure.may_have_arrived:
        # A loss's cause outlasts the payloads, so only the run's own page quotes the server.
        cause = without_servers_words(fact.failure.message, is_rpc_error=bool(fact.failure.error))
        endings.vanish(batch, tracked, observation.at, f"{cause}. The work may have run.")
    else:
        call_endings.replied(batch, tracked, observation.at, CallEnded("", fact.result, fact.failure))
    return tracked.task


def replied(batch: Batch, observation: Observation, fact: Replied) -> list[Tracked]:
    action, at, failure = batch.action(observation.action or 0), observation.at, fact.failure
    if action is None or action.state != Step.REQUESTED:
        return []
    action.detail, cause = (failure.message, cause_for_audit(failure)) if failure else ("", "")
    # After a timeout or a dropped connection, the server may have acted all the same.
    failed = failure and (Step.UNKNOWN if failure.may_have_arrived else Step.FAILED)
    if action.kind == ActionKind.ANSWER:
        (tracked,) = batch.load(Q(pk=action.task_id))
        answer = InputAnswered(
            "", "", action.summary["raw"], failure, is_declined=action.summary.get("declines", False)
        )
        inputs.answered(tracked, at, answer, action.actor)
        _settle(batch, action, tracked.task, failed or Step.ACKNOWLEDGED, at, cause)
        return [tracked]
    if failure and failure.kind is Trouble.SESSION_GONE:
        server = batch.servers[action.server_id]
        server.check_asked_at = server.survey_at = at
        action.detail = "Tasklens's session had ended, so the tool didn't run. A new one is being opened: try again."
        cause = action.detail
    if fact.resume and fact.input_requests == "{}":
        _send_again(batch, action, fact.resume, at)
        return []
    result = fact.result
    reply = {
        "result": result and result.json,
        "is_error": bool(result and result.is_error),
        "input_requests": fact.input_requests,
    }
    action.summary = {**action.summary, **reply}
    call = _record_call(batch, action, observation, fact)
    _settle(batch, action, call, failed or (Step.INPUT_REQUIRED if fact.resume else Step.RETURNED), at, cause)
    action.params = fact.resume
    return []


def _send_again(batch: Batch, action: Action, resume: str, at: datetime) -> None:
    """Sends the call again, for a server that asks no question and only wants it repeated with its state."""
    action.summary = {**action.summary, "rounds": action.summary.get("rounds", 0) + 1}
    if action.summary["rounds"] > _MAX_ROUNDS:
        action.detail = f"The server put the call off {_MAX_ROUNDS} times."
        _settle(batch, action, None, Step.FAILED, at)
    else:
        action.params, action.attempts, action.changed_at, action.due_at = resume, 0, at, at + timedelta(seconds=1)


def _settle(batch: Batch, action: Action, task: Task | None, state: Step, at: datetime, cause: str = "") -> None:
    action.state, action.changed_at, action.due_at, action.params = state, at, None, ""
    batch.audit_action(action, task, at, action.summary.get("tool", ""), cause)
