"""Results, outcomes and losses."""

import math
from datetime import datetime, timedelta

from tasks_bridge import attention
from tasks_bridge.metrics import meters
from tasks_bridge.models import EventKind, Outcome, ResultKind, Watch
from tasks_bridge.observations import Observation
from tasks_bridge.protocol.facts import TERMINAL_STATUSES, Failure, Result, ResultRead, Snapshot, Trouble
from tasks_bridge.recorder import cancels
from tasks_bridge.recorder.batch import Batch, Tracked

ID_REUSED = "The server gave this task's id to a new task, as it may after a restart."
RESULT_ATTEMPTS = 5
# A run whose end we can't place more exactly than this says nothing about its tool's usual duration.
_LONGEST_MARGIN = 45
_SAME_MOMENT = timedelta(seconds=0.1)
_WAIT_FOR_RESULT = timedelta(days=1)
_OUTCOMES = {"completed": Outcome.SUCCEEDED, "failed": Outcome.FAILED, "cancelled": Outcome.CANCELLED}
_JSON_RPC_ANSWERS = (Trouble.NOT_FOUND, Trouble.REJECTED, Trouble.UNSUPPORTED)


def note_end(tracked: Tracked, at: datetime, snapshot: Snapshot | None = None) -> None:
    """The task ended between the last reading and `at`. The server's own figures say where, if they fit."""
    task = tracked.task
    if task.ended_at:
        return
    last_live = tracked.watch.checked_at if tracked.watch else None
    ended_at = at
    if snapshot and snapshot.created_at and snapshot.updated_at and snapshot.updated_at > snapshot.created_at:
        claimed = task.created_at + (snapshot.updated_at - snapshot.created_at)
        ended_at = min(max(claimed, last_live or claimed), at)
    task.ended_at = max(ended_at, task.created_at)
    # FastMCP gives the time of the poll as lastUpdatedAt, which tells us nothing.
    is_servers_time = at - ended_at > _SAME_MOMENT
    if last_live or task.birth or is_servers_time:
        task.duration = (task.ended_at - task.created_at).total_seconds()
        task.end_margin = 0 if is_servers_time else (at - (last_live or task.created_at)).total_seconds()


def take_inline_result(batch: Batch, tracked: Tracked, at: datetime, snapshot: Snapshot) -> None:
    if snapshot.result:
        _take_result(tracked, at, snapshot.result)
    if snapshot.error:
        _take_error(tracked, at, snapshot.error)
    if tracked.task.result_kind or tracked.task.status == "cancelled":
        conclude(batch, tracked, at)


def result_read(batch: Batch, tracked: Tracked, observation: Observation, fact: ResultRead) -> None:
    task, watch, at = tracked.task, tracked.watch, observation.at
    # A reading that was accepted has made its access the task's. Under any other, this is another task's result.
    if observation.task and (watch is None or observation.used != watch.access):
        return
    has_ended = task.status in TERMINAL_STATUSES
    if fact.result:
        _take_result(tracked, at, fact.result)
        if has_ended or (task.outcome == Outcome.LOST and not fact.result.empty):
            conclude(batch, tracked, at)
        elif watch:
            watch.doubt_at = at
    elif (
        fact.failure and watch and (observation.task or (observation.caller and observation.caller.scope == task.scope))
    ):
        _result_refused(batch, tracked, watch, observation, fact.failure)


def _result_refused(batch: Batch, tracked: Tracked, watch: Watch, observation: Observation, failure: Failure) -> None:
    # 2025-11-25, "Result Retrieval": a failed task answers with the error that its request ended in.
    error = failure.error if failure.kind in _JSON_RPC_ANSWERS else ""
    if tracked.task.status == "failed" and error:
        _take_error(tracked, observation.at, error)
        conclude(batch, tracked, observation.at)
    elif observation.task:
        result_failed(batch, tracked, observation.at, failure)
    elif error and error != watch.possible_error and not tracked.task.ended_at:
        # It is the task's error if the task has just failed, and otherwise means "not yet".
        watch.possible_error, watch.doubt_at = error, observation.at
        tracked.add_event(
            EventKind.LOG, observation.at, f"The agent asked for the result and got: {failure.message}", error
        )


def _take_result(tracked: Tracked, at: datetime, result: Result) -> None:
    task = tracked.task
    if task.result_kind not in ("", ResultKind.EMPTY) or (task.result_kind and result.empty):
        return
    task.result_kind = (
        ResultKind.TOOL_ERROR if result.is_error else ResultKind.EMPTY if result.empty else ResultKind.VALUE
    )
    tracked.payload["result"] = result.json
    words = "The tool returned an error." if result.is_error else "The result is empty." if result.empty else ""
    tracked.add_event(EventKind.RESULT, at, words)


def _take_error(tracked: Tracked, at: datetime, error: str) -> None:
    task = tracked.task
    if not task.result_kind:
        task.result_kind = ResultKind.RPC_ERROR
        tracked.add_event(EventKind.RESULT, at, "The request ended in an error.")
    if tracked.watch or task.result_kind == ResultKind.RPC_ERROR:
        tracked.payload["error"] = error


def discard_early_result(tracked: Tracked) -> None:
    """The server handed out a result and then said that the task goes on. The final one is still to come."""
    tracked.task.result_kind = tracked.payload["result"] = ""


def result_failed(batch: Batch, tracked: Tracked, at: datetime, failure: Failure) -> None:
    """An outage or an expired token is waited out. A plain refusal gets only a few more tries."""
    may_pass = failure.may_pass or failure.kind is Trouble.UNAUTHORISED
    patient = may_pass and at - (tracked.task.ended_at or at) < _WAIT_FOR_RESULT
    result_unavailable(batch, tracked, at, failure.message, attempts=math.inf if patient else RESULT_ATTEMPTS)


def result_unavailable(batch: Batch, tracked: Tracked, at: datetime, why: str, *, attempts: float = 1) -> None:
    """The status alone decides the outcome, until one of the further attempts brings the result."""
    task, watch = tracked.task, tracked.watch
    if watch is None or task.result_kind:
        return
    if task.status == "failed" and watch.possible_error:
        _take_error(tracked, at, watch.possible_error)
        conclude(batch, tracked, at)
        return
    if not watch.result_attempts:
        tracked.add_event(EventKind.RESULT, at, f"The result couldn't be read. {why}")
    watch.result_attempts += 1
    conclude(batch, tracked, at, keep_watching=watch.result_attempts < attempts)
    task.note = f"The result couldn't be read. {why}"


def conclude(batch: Batch, tracked: Tracked, at: datetime, *, keep_watching: bool = False) -> None:
    task = tracked.task
    was_open = task.outcome in ("", Outcome.LOST)
    note_end(tracked, at)
    is_tool_error = task.result_kind == ResultKind.TOOL_ERROR
    task.outcome = Outcome.TOOL_ERROR if is_tool_error else _OUTCOMES.get(task.status, Outcome.SUCCEEDED)
    if task.result_kind:
        task.note = ""
    if was_open:
        batch.meters.count(meters.OUTCOMES, task.server_id, task.outcome)
        if task.outcome == Outcome.SUCCEEDED and task.duration is not None:
            batch.meters.observe(meters.DURATION, task.server_id, task.duration)
    if (
        was_open
        and task.outcome == Outcome.SUCCEEDED
        and task.tool
        and task.duration is not None
        and task.end_margin <= _LONGEST_MARGIN
    ):
        tool, waited = batch.tool(task.server_id, task.tool), tracked.watch.waited if tracked.watch else 0
        tool.durations = [*tool.durations, round(max(task.duration - waited, 0), 3)][-attention.REMEMBERED_RUNS :]
    _close(batch, tracked, at, keep_watching)


def vanish(batch: Batch, tracked: Tracked, at: datetime, cause: str) -> None:
    """The task can't be read any more. It is lost, unless we already know how it ended."""
    task = tracked.task
    if tracked.is_second_look:
        tracked.watch = None
    elif task.status in TERMINAL_STATUSES:
        result_unavailable(batch, tracked, at, cause)
    elif task.result_kind in (ResultKind.VALUE, ResultKind.TOOL_ERROR):
        conclude(batch, tracked, at)
    else:
        batch.meters.count(meters.OUTCOMES, task.server_id, Outcome.LOST)
        task.outcome, task.note, task.ended_at = Outcome.LOST, cause, at
        task.duration = max((at - task.created_at).total_seconds(), 0)
        tracked.add_event(EventKind.LOST, at, cause)
        _close(batch, tracked, at, keep_watching=False)


def _close(batch: Batch, tracked: Tracked, at: datetime, keep_watching: bool) -> None:
    task = tracked.task
    task.attention, task.evidence, task.snoozed_until = 0, None, None
    cancels.follow_end(batch, tracked, at)
    if tracked.watch:
        task.checked_at = tracked.watch.checked_at
        if tracked.watch.input_digest:
            tracked.payload["input_requests"] = ""
        if not keep_watching:
            tracked.watch = None
