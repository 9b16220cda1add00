"""Applies what a server says about a task, in whatever order it reaches us."""

from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import EventKind, Outcome
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.facts import TERMINAL_STATUSES, Progressed, Route, Seen, Snapshot
from tasks_bridge.protocol.snapshots import SUBMITTED
from tasks_bridge.recorder import cancels, durations, endings, identity, inputs, progress, reachability, replicas
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.recorder.tracked import Tracked


def first(batch: Batch, tracked: Tracked, observation: Observation, snapshot: Snapshot, kind: EventKind) -> None:
    task = tracked.task
    identity.note_created_at(task, snapshot, observation.at)
    task.status, task.status_message = snapshot.status, snapshot.message
    tracked.add_event(kind, observation.at, snapshot.message, snapshot.raw)
    _take_details(batch, tracked, observation, snapshot)
    task.checked_at = observation.at


def seen(batch: Batch, tracked: Tracked, observation: Observation, fact: Seen) -> None:
    task, snapshot = tracked.task, fact.snapshot
    watch, used = tracked.watch, observation.used
    if watch and observation.task and identity.is_another_task(task, snapshot, strictly=used != watch.access):
        if watch.trial_access and used == watch.trial_access:
            reachability.trial_failed(watch)
        elif used in ("", watch.access):
            endings.vanish(batch, tracked, observation.at, endings.ID_REUSED)
        return
    if task.outcome == Outcome.LOST:
        if not snapshot.is_terminal and task.ended_at and observation.asked_at <= task.ended_at:
            return
        _revive(tracked, observation, fact)
    if fact.route is Route.PUSHED:
        batch.servers[task.server_id].pushes_status = True
    else:
        reachability.read_worked(batch, tracked, observation, fact.route)
        if fact.route is Route.READ:
            replicas.note(tracked, observation, snapshot)
        identity.note_created_at(task, snapshot, observation.at)
    if task.status in TERMINAL_STATUSES:
        _after_the_end(batch, tracked, observation, fact)
    elif snapshot.is_terminal or not _is_stale(tracked, observation, fact):
        _take_status(tracked, observation, fact)
        _take_details(batch, tracked, observation, snapshot)
    if fact.route is Route.READ and task.status in TERMINAL_STATUSES and not task.result_kind:
        _explain_missing_result(batch, tracked, observation, snapshot)


def progressed(tracked: Tracked, observation: Observation, fact: Progressed) -> None:
    task = tracked.task
    # Tools count from zero again for each phase, so a smaller figure is late only if it came before the last change.
    is_smaller = fact.progress is not None and task.progress is not None and fact.progress < task.progress
    if (is_smaller and observation.at < task.changed_at) or task.ended_at or not tracked.watch:
        return
    tracked.watch.has_progressed = True
    if (fact.progress, fact.total, fact.message) != (task.progress, task.progress_total, task.progress_message):
        task.progress, task.progress_total, task.progress_message = fact.progress, fact.total, fact.message
        progress.add_event(tracked, observation.at, fact.message, fact.raw)
        task.changed_at = max(task.changed_at, observation.at)


def _is_stale(tracked: Tracked, observation: Observation, fact: Seen) -> bool:
    watch = tracked.watch
    if watch is None:
        return True
    if watch.asked_at is None or watch.checked_at is None:
        return False
    if observation.asked_at < watch.asked_at:
        return True
    # Our clock can't order overlapping requests or repeated notifications; the server's can.
    unordered = fact.route is Route.PUSHED or observation.asked_at < watch.checked_at
    updated_at = fact.snapshot.updated_at
    return bool(unordered and updated_at and watch.remote_updated_at and updated_at < watch.remote_updated_at)


def _take_status(tracked: Tracked, observation: Observation, fact: Seen) -> None:
    task, snapshot = tracked.task, fact.snapshot
    if (snapshot.status, snapshot.message) == (task.status, task.status_message):
        return
    kind = EventKind.PROGRESS if snapshot.status == task.status else EventKind.STATUS
    if tracked.watch and kind is EventKind.PROGRESS and snapshot.message and snapshot.message != SUBMITTED:
        tracked.watch.has_progressed = True
    task.status, task.status_message = snapshot.status, snapshot.message
    if kind is EventKind.PROGRESS:
        progress.add_event(tracked, observation.at, snapshot.message, snapshot.raw)
    else:
        tracked.add_event(kind, observation.at, snapshot.message, snapshot.raw)
    task.changed_at = max(task.changed_at, observation.at)


def _take_details(batch: Batch, tracked: Tracked, observation: Observation, snapshot: Snapshot) -> None:
    task, watch = tracked.task, tracked.watch
    task.ttl = task.ttl if snapshot.ttl is None else snapshot.ttl
    if snapshot.is_terminal:
        durations.note_final_reading(tracked, observation, snapshot)
    if watch:
        watch.poll_hint = watch.poll_hint if snapshot.poll_hint is None else snapshot.poll_hint
        watch.asked_at, watch.remote_updated_at = observation.asked_at, snapshot.updated_at
        was_waiting, last_read = bool(watch.waiting_since), watch.checked_at or observation.at
        watch.checked_at = max(last_read, observation.at)
        inputs.follow_status(tracked, watch, observation.at, snapshot)
        if bool(watch.waiting_since) != was_waiting:
            watch.wait_margin += (watch.checked_at - last_read).total_seconds()
    cancels.follow_status(batch, tracked, observation)
    if snapshot.is_terminal:
        endings.take_final_status(batch, tracked, observation.at, snapshot)
    elif task.result_kind and watch and watch.doubt_at and observation.asked_at > watch.doubt_at:
        endings.discard_early_result(tracked)


def _after_the_end(batch: Batch, tracked: Tracked, observation: Observation, fact: Seen) -> None:
    task, snapshot = tracked.task, fact.snapshot
    if snapshot.status == task.status:
        endings.take_final_status(batch, tracked, observation.at, snapshot)
        return
    is_later = snapshot.is_terminal or (fact.route is not Route.PUSHED and observation.asked_at > task.changed_at)
    if is_later and snapshot.status != task.contradiction:
        task.contradiction = snapshot.status
        message = f"The server now says {snapshot.status}. Its first final status, {task.status}, stands."
        tracked.add_event(EventKind.CONTRADICTION, observation.at, message, snapshot.raw)


def _explain_missing_result(batch: Batch, tracked: Tracked, observation: Observation, snapshot: Snapshot) -> None:
    if snapshot.status != tracked.task.status:
        if observation.task:
            why = "The server took its final status back."
            endings.result_unavailable(batch, tracked, observation.at, why, attempts=endings.RESULT_ATTEMPTS)
    elif not versions.has_result_method(tracked.task.protocol):
        why = "It is too large for Tasklens to read." if snapshot.partial else "The server sent none."
        endings.result_unavailable(batch, tracked, observation.at, why)


def _revive(tracked: Tracked, observation: Observation, fact: Seen) -> None:
    task = tracked.task
    task.outcome = task.note = ""
    task.ended_at = task.duration = None
    task.changed_at = observation.at
    watch = reachability.start_watching(tracked, observation, fact.wire_id)
    if observation.caller:
        # We wrongly took the task for gone, so only a reading of our own restores trust in the server's replies to us.
        watch.sees_as_agent = False
    tracked.add_event(EventKind.REVIVED, observation.at, "The server knows this task after all.")
