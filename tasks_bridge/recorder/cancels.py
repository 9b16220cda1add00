"""Moves a cancel through its states. A reply to `tasks/cancel` proves nothing: only a later reading settles it."""

from datetime import datetime, timedelta

from django.db.models import Q

from tasks_bridge import schedule
from tasks_bridge.attention import stuck_tasks
from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import Action, ActionKind, Attention, Cancel, EventKind
from tasks_bridge.protocol.facts import TERMINAL_STATUSES, CancelReplied, Failure, Trouble
from tasks_bridge.protocol.failures import cause_for_audit
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.recorder.tracked import Tracked
from tasks_bridge.stats import meters

ATTEMPTS = 3
FAILED = (Cancel.REFUSED, Cancel.UNREACHABLE, Cancel.UNCONFIRMED)
# A cancel gets this state if somebody else was already cancelling its task, as is common in a bulk cancel.
ALREADY_REQUESTED = "already_requested"
_NOT_OFFERED = "This server doesn't offer cancelling."


def request(batch: Batch, tracked: Tracked, action: Action) -> Action:
    """Stores a cancel for a worker to send, unless the task has ended or one is under way."""
    task, at = tracked.task, action.created_at
    action.kind, action.server_id = ActionKind.CANCEL, task.server_id
    batch.link(action, task)
    why = f": {action.reason}" if action.reason else "."
    if task.ended_at or task.is_being_cancelled:
        action.state = Cancel.TOO_LATE if task.ended_at else ALREADY_REQUESTED
        action.detail = (
            f"The {task.kind} had already ended." if task.ended_at else "Another cancel was already under way."
        )
        if task.cancel:
            tracked.add_event(EventKind.CANCEL, at, f"{action.actor} also asked to cancel{why}")
        batch.audit_action(action, tracked.task, at)
    else:
        tracked.cancel, action.due_at, action.summary = action, at, {"was_stuck": bool(task.attention)}
        set_state(batch, tracked, Cancel.REQUESTED, at, "", f"{action.actor} asked to cancel{why}")
    return action


def replied(batch: Batch, tracked: Tracked, observation: Observation, fact: CancelReplied) -> None:
    action, at, failure = tracked.cancel, observation.at, fact.failure
    if action is None or action.pk != observation.action or action.state != Cancel.REQUESTED:
        return
    if tracked.watch:
        tracked.watch.doubt_at = at
    action.due_at = None
    tracked.task.cancel_may_work |= failure is None or failure.may_have_arrived
    if failure is None:
        set_state(batch, tracked, Cancel.ACKNOWLEDGED, at, "The server accepted the request.", raw=fact.raw)
    elif failure.may_pass and action.attempts < ATTEMPTS:
        action.due_at = at + timedelta(seconds=schedule.after_failure(action.attempts, None, failure.retry_after))
        action.detail = f"Trying again. {failure.message}"
    elif failure.may_pass or failure.kind in (Trouble.UNAUTHORISED, Trouble.SESSION_GONE, Trouble.REDIRECTED):
        cause = cause_for_audit(failure)
        set_state(batch, tracked, Cancel.UNREACHABLE, at, failure.message, raw=fact.raw, cause=cause)
    else:
        # "Already finished" and "won't" share an error code. The next reading tells them apart.
        _note_refusal(action, failure, at)


def by_agent(batch: Batch, tracked: Tracked, observation: Observation, fact: CancelReplied, actor: str) -> None:
    task, at = tracked.task, observation.at
    action = Action(kind=ActionKind.CANCEL, server_id=task.server_id, actor=actor, created_at=observation.asked_at)
    action.attempts, action.changed_at = 1, at
    action.address = observation.caller.address if observation.caller else ""
    batch.link(action, task)
    if tracked.watch:
        tracked.watch.doubt_at = at
    ended_before = task.ended_at is not None and (task.status != "cancelled" or task.changed_at < observation.asked_at)
    if fact.failure or ended_before or task.is_being_cancelled or task.cancel == Cancel.CONFIRMED:
        action.state = Cancel.TOO_LATE if ended_before else Cancel.REFUSED if fact.failure else ALREADY_REQUESTED
        action.detail = fact.failure.message if fact.failure else ""
        task.cancel = task.cancel or (action.state if ended_before else "")
        message = (
            f"{actor} also asked to cancel"
            if action.state == ALREADY_REQUESTED
            else f"{actor} asked to cancel, in vain"
        )
        tracked.add_event(EventKind.CANCEL, at, f"{message}. {action.detail}".strip(), fact.raw)
        batch.audit_action(action, task, at, cause=cause_for_audit(fact.failure) if fact.failure else "")
        return
    tracked.cancel, task.cancel_may_work = action, True
    message = f"{actor} asked to cancel, and the server accepted the request."
    set_state(batch, tracked, Cancel.ACKNOWLEDGED, at, "The server accepted the request.", message, fact.raw)
    if task.status == "cancelled":
        # The server's notification overtook its reply.
        follow_end(batch, tracked, at)


def follow_status(batch: Batch, tracked: Tracked, observation: Observation) -> None:
    task = tracked.task
    if task.cancel == Cancel.UNCONFIRMED and task.status not in TERMINAL_STATUSES and reopen(batch, tracked):
        _ignored(batch, tracked, observation.at)
    if (action := tracked.cancel) is None:
        return
    if task.status in TERMINAL_STATUSES:
        follow_end(batch, tracked, observation.at)
    elif observation.asked_at < action.changed_at:
        return
    elif _awaits_verdict(action):
        _settle_refusal(batch, tracked, Cancel.REFUSED, observation.at)
    elif action.state == Cancel.ACKNOWLEDGED and seconds_until_ignored(batch, tracked, observation.at) <= 0:
        _ignored(batch, tracked, observation.at)


def _ignored(batch: Batch, tracked: Tracked, at: datetime) -> None:
    message = f"The server accepted the request, but still reports the task as {tracked.task.status}."
    set_state(batch, tracked, Cancel.IGNORED, at, message)
    if tracked.watch:
        tracked.watch.ignores_cancel = True


def reopen(batch: Batch, tracked: Tracked) -> bool:
    """Reopens the task's latest cancel, because the server has since said more about the task."""
    cancels = batch.actions(Q(task=tracked.task.pk, kind=ActionKind.CANCEL))
    tracked.cancel = next((action for action in reversed(cancels) if action.state == tracked.task.cancel), None)
    return tracked.cancel is not None


def follow_failed_read(batch: Batch, tracked: Tracked, at: datetime) -> None:
    if tracked.cancel and _awaits_verdict(tracked.cancel):
        _settle_refusal(batch, tracked, Cancel.UNREACHABLE, at)
    elif tracked.cancel and tracked.cancel.state == Cancel.ACKNOWLEDGED and _is_out_of_reach(batch, tracked, at):
        set_state(batch, tracked, Cancel.UNCONFIRMED, at, "The server accepted the request, and can't be read since.")


def _is_out_of_reach(batch: Batch, tracked: Tracked, at: datetime) -> bool:
    return Attention.UNREACHABLE in (tracked.task.evidence or {}) and seconds_until_ignored(batch, tracked, at) <= 0


def follow_end(batch: Batch, tracked: Tracked, at: datetime) -> None:
    task = tracked.task
    if task.status == "cancelled" and task.cancel_may_work and task.cancel in FAILED:
        reopen(batch, tracked)
    if (action := tracked.cancel) is None:
        return
    if task.status == "cancelled" and action.attempts and not task.is_call:
        set_state(batch, tracked, Cancel.CONFIRMED, at, "The server reports the task as cancelled.")
    elif action.state == Cancel.IGNORED:
        tracked.cancel = None
    elif task.status in TERMINAL_STATUSES or task.result_kind:
        set_state(batch, tracked, Cancel.TOO_LATE, at, f"The {task.kind} ended before the cancel took effect.")
    elif action.state == Cancel.ACKNOWLEDGED:
        set_state(
            batch, tracked, Cancel.UNCONFIRMED, at, "The server accepted the request, and then the task vanished."
        )
    elif task.is_call:
        set_state(batch, tracked, Cancel.TOO_LATE, at, "The call was lost before the cancel reached it.")
    else:
        set_state(batch, tracked, Cancel.UNREACHABLE, at, "The task vanished before the server accepted the request.")


def seconds_until_ignored(batch: Batch, tracked: Tracked, at: datetime) -> float:
    assert tracked.cancel
    limits = stuck_tasks.thresholds_for(batch.servers[tracked.task.server_id], tracked.task.tool)
    return limits.cancel_ignored_after - (at - tracked.cancel.changed_at).total_seconds()


def _awaits_verdict(action: Action) -> bool:
    return action.state == Cancel.REQUESTED and action.due_at is None


def _note_refusal(action: Action, failure: Failure, at: datetime) -> None:
    if failure.kind is Trouble.UNSUPPORTED:
        detail, cause = f"{_NOT_OFFERED} It said: {failure.message}", _NOT_OFFERED
    else:
        detail, cause = f"The server said: {failure.message}", cause_for_audit(failure)
    action.detail, action.summary, action.changed_at = detail, {**action.summary, "cause": cause}, at


def _settle_refusal(batch: Batch, tracked: Tracked, state: Cancel, at: datetime) -> None:
    action = tracked.cancel
    assert action
    # Erasing a task's data empties the summary.
    cause = action.summary.get("cause", "The server answered with an error")
    set_state(batch, tracked, state, at, action.detail, cause=cause)


def set_state(
    batch: Batch,
    tracked: Tracked,
    state: Cancel,
    at: datetime,
    detail: str,
    message: str = "",
    raw: str = "",
    cause: str = "",
) -> None:
    """If `detail` may quote the server, give a `cause` for the audit log that doesn't."""
    action = tracked.cancel
    assert action
    is_first = not action.state
    action.state = tracked.task.cancel = state
    action.detail, action.changed_at = detail, at
    batch.meters.count(meters.CANCELS[tracked.task.kind], action.server_id, state)
    tracked.add_event(EventKind.CANCEL, at, message or f"{state.label}. {detail}", raw)
    if state != Cancel.REQUESTED:
        action.due_at = None
    if is_first or state != Cancel.ACKNOWLEDGED:
        batch.audit_action(action, tracked.task, at, cause=cause)
    if state not in (Cancel.REQUESTED, Cancel.ACKNOWLEDGED, Cancel.IGNORED):
        tracked.cancel = None
