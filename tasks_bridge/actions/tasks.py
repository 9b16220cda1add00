"""What an operator can do to one task."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from tasks_bridge import limits, recorder, tasks
from tasks_bridge.actions.checks import checked_reason
from tasks_bridge.actions.gate import Actor, Conflict, Refused, Role, about, action
from tasks_bridge.actions.servers import ask_for_check
from tasks_bridge.models import Action, Attention, Cancel, EventKind, Server, Task, Watch
from tasks_bridge.protocol.snapshots import wire_id_of
from tasks_bridge.recorder import arrivals, cancels, endings, identity
from tasks_bridge.recorder.review import plan_poll, reassess
from tasks_bridge.wording import span

LONGEST_SNOOZE = timedelta(days=30)
ENDED = "This task has already ended."


@action("task.cancel", Role.OPERATOR)
def cancel_task(actor: Actor, task: Task, reason: str) -> None:
    """Asking again while a cancel is under way changes nothing."""
    reason = checked_reason(reason)
    with recorder.open_batch([task.server_id]) as batch:
        (tracked,) = batch.load(Q(pk=task.pk))
        if tracked.task.is_being_cancelled or tracked.task.cancel == Cancel.CONFIRMED:
            return
        if tracked.task.ended_at:
            raise Conflict(f"{ENDED} There is nothing to cancel.")
        cancels.request(batch, tracked, Action(actor=actor.name, address=actor.address, reason=reason))
        tasks.dispatch_after_commit()


@action("task.follow", Role.OPERATOR, needs_url=True)
def follow_task(actor: Actor, server: Server, task_id: str) -> Task:
    """A task that we already know is returned as it is. If it has ended, we ask the server about its id once more."""
    if not 0 < len(task_id) <= limits.STORED_MESSAGE:
        raise Refused(f"Give the task's id, of {limits.STORED_MESSAGE:,} characters at most.", "task_id")
    wire_id, now = wire_id_of(task_id), timezone.now()
    with recorder.open_batch([server.pk]) as batch:
        known = Task.objects.filter(server=server, id_key=identity.id_key(wire_id)).order_by("-pk").first()
        if known:
            (tracked,) = batch.load(Q(pk=known.pk))
            if tracked.watch:
                return known
            tracked.watch = Watch(server=server, wire_id=wire_id, poll_at=now, checked_at=known.checked_at)
        words = f"{actor.name} asked to follow this task."
        task = known or arrivals.followed(batch, server.pk, wire_id, now, words).task
        fields = {"actor": actor.name, "address": actor.address, "target": task.task_id, "result": "done"}
        batch.audit(server.pk, task, at=now, action="task.follow", **fields)
        if not server.own_access:
            ask_for_check(server)
        tasks.dispatch_after_commit()
    return task


@action("task.snooze", Role.OPERATOR)
def snooze_task(actor: Actor, task: Task, seconds: float, note: str) -> None:
    """Zero seconds ends a snooze."""
    note = checked_reason(note)
    if not 0 <= seconds <= LONGEST_SNOOZE.total_seconds():
        raise Refused(f"A snooze can last {LONGEST_SNOOZE.days} days at most.", "seconds")
    with recorder.open_batch([task.server_id]) as batch:
        (tracked,), now = batch.load(Q(pk=task.pk)), timezone.now()
        if tracked.task.ended_at:
            raise Conflict(ENDED)
        if not seconds and not tracked.task.snoozed_until:
            return
        until = now + timedelta(seconds=seconds) if seconds else None
        tracked.task.snoozed_until, tracked.task.snooze_note = until, note if until else ""
        words = f"snoozed this task for {span(seconds)}" if until else "ended the snooze"
        tracked.add_event(EventKind.SNOOZE, now, f"{actor.name} {words}{': ' + note if note else '.'}")
        needed_at = reassess(batch, tracked, now)
        if needed_at and tracked.watch and not tracked.watch.leased_until:
            plan_poll(batch, tracked.watch, tracked.watch.poll_at, needed_at)
        actor.log("task.snooze", reason=note, detail=f"{words.capitalize()}.", **about(task))


@action("task.give_up", Role.OPERATOR)
def give_up_on_task(actor: Actor, task: Task, reason: str) -> None:
    """For a task that we may never reach again, and that no server will ever declare gone."""
    reason = checked_reason(reason)
    with recorder.open_batch([task.server_id]) as batch:
        (tracked,) = batch.load(Q(pk=task.pk))
        if Attention.UNREACHABLE not in (tracked.task.evidence or {}):
            raise Conflict("Only a task that is unreachable can be given up.")
        cause = f"It was unreachable, and {actor.name} gave up on it. The work may still be running."
        endings.vanish(batch, tracked, timezone.now(), cause)
        actor.log("task.give_up", reason=reason, **about(task))
