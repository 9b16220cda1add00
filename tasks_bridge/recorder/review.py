"""After anything happens to a watched task: does it look stuck, and when do we ask next?"""

from datetime import datetime, timedelta

from tasks_bridge import attention, schedule
from tasks_bridge.models import Action, Attention, Cancel, EventKind, Watch
from tasks_bridge.observations import Observation
from tasks_bridge.protocol.facts import Created, ReadFailed, Route, Seen
from tasks_bridge.recorder import cancels, endings, reach
from tasks_bridge.recorder.batch import Batch, Tracked


def review(batch: Batch, tracked: Tracked, observation: Observation) -> None:
    if tracked.watch and batch.servers[observation.server].removed_at:
        # It was still in a gateway's journal when the server was removed.
        endings.vanish(batch, tracked, observation.at, "Its server was removed from Tasklens.")
    watch = tracked.watch
    if watch is None:
        return
    needed_in = reassess(batch, tracked, observation.at)
    fact = observation.fact
    is_our_reading = observation.task and isinstance(fact, Seen | ReadFailed)
    if is_our_reading and not observation.action:
        end_lease(watch, observation)
    is_reading = (
        is_our_reading or isinstance(fact, Created) or (isinstance(fact, Seen) and fact.route is not Route.PUSHED)
    )
    if is_reading and watch.doubt_at and observation.asked_at >= watch.doubt_at:
        watch.doubt_at = None
    if watch.cancel_at and watch.cancel_at <= observation.at:
        watch.cancel_at = None
        if not tracked.task.ended_at:
            cancels.request(batch, tracked, Action(actor="tasklens", reason="The run's poll_timeout has passed."))
    if tracked.is_second_look or (watch.leased_until and watch.leased_until > observation.at):
        return
    if watch.doubt_at or (tracked.task.ended_at and not watch.result_attempts):
        watch.poll_at = min(watch.poll_at, observation.at)
    elif observation.task if watch.result_attempts else is_reading:
        watch.poll_at = observation.at + timedelta(seconds=_pause(batch, tracked, watch, observation, needed_in))
        watch.poll_at = min(watch.poll_at, watch.cancel_at or watch.poll_at)


def end_lease(watch: Watch, observation: Observation) -> bool:
    """A reply that is stored late, as after an outage, must not end the lease that another worker has taken since."""
    if watch.leased_until and observation.at < watch.leased_until - schedule.LEASE:
        return False
    watch.leased_until = None
    return True


def _pause(batch: Batch, tracked: Tracked, watch: Watch, observation: Observation, needed_in: float) -> float:
    task, fact = tracked.task, observation.fact
    if watch.gone_since == observation.at:
        return reach.CONFIRM_GONE.total_seconds()
    if watch.failures or watch.result_attempts:
        retry_after = fact.failure.retry_after if isinstance(fact, ReadFailed) else None
        return schedule.after_failure(watch.failures or watch.result_attempts, task.ttl, retry_after)
    if tracked.cancel and task.cancel == Cancel.ACKNOWLEDGED:
        # An operator is watching, and the specification lets the status lag behind the acknowledgement.
        waited = (observation.at - tracked.cancel.changed_at).total_seconds()
        until_ignored = cancels.seconds_until_ignored(batch, tracked, observation.at)
        return max(min(waited, until_ignored, schedule.hinted(watch.poll_hint, task.ttl)), schedule.FASTEST)
    quiet_for = (observation.at - task.changed_at).total_seconds()
    pause = schedule.after_read(watch.poll_hint, task.ttl, quiet_for, needed_in)
    return schedule.after_agents_read(pause, task.ttl) if isinstance(fact, Seen) and not observation.task else pause


def reassess(batch: Batch, tracked: Tracked, at: datetime) -> float:
    """Update the task's attention. Returns the seconds until that may change."""
    task, watch = tracked.task, tracked.watch
    if watch is None or task.ended_at:
        return 0
    limits = attention.thresholds_for(batch.servers[task.server_id], task.tool)
    evidence, next_in = attention.assess(task, watch, limits, batch.usual(task), batch.unwatched)
    before = task.evidence or {}
    for reason in evidence.keys() - before.keys():
        tracked.add_event(EventKind.ATTENTION, at, Attention(reason).label)
    for reason in before.keys() - evidence.keys():
        tracked.add_event(EventKind.CLEARED, at, Attention(reason).label)
    task.evidence = evidence or None
    if task.snoozed_until and task.snoozed_until <= at:
        task.snoozed_until, task.snooze_note = None, ""
        tracked.add_event(EventKind.SNOOZE, at, "The snooze ended.")
    if task.snoozed_until:
        task.attention = 0
        return min(next_in, (task.snoozed_until - at).total_seconds())
    task.attention = sum(Attention(reason).bit for reason in evidence)
    return next_in
