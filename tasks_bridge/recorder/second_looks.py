"""Somebody asked to follow the id of a task that has ended. It may be back, or the id may be a new task's."""

from tasks_bridge.models import EventKind, Outcome, Task
from tasks_bridge.observations import Observation
from tasks_bridge.protocol.facts import ReadFailed, Seen
from tasks_bridge.recorder import arrivals, identity
from tasks_bridge.recorder.batch import Batch, Tracked

# Tasklens's own connection to the server may only just be opening.
_ATTEMPTS = 3


def is_under_way(tracked: Tracked) -> bool:
    return bool(tracked.task.outcome and tracked.watch and not tracked.watch.result_attempts)


def settle(batch: Batch, tracked: Tracked, observation: Observation, fact: Seen | ReadFailed) -> bool:
    """False if it is a lost task that is back, and the reading is to be applied as usual."""
    task, watch, at = tracked.task, tracked.watch, observation.at
    assert watch
    if isinstance(fact, ReadFailed):
        watch.failures += 1
        if fact.failure.may_pass and watch.failures < _ATTEMPTS:
            return True
        if task.outcome == Outcome.LOST:
            words = f"Tasklens looked again, and still can't read it. {fact.failure.message}"
            tracked.add_event(EventKind.LOG, at, words)
    elif identity.is_another_task(task, fact.snapshot, strictly=True):
        tracked.add_event(EventKind.LOG, at, "The server has since given this id to a new task, which is now followed.")
        words = f"Somebody asked to follow this id, which was task {task.pk}'s before."
        if not Task.objects.filter(server=task.server_id, id_key=task.id_key, pk__gt=task.pk).exists():
            arrivals.followed(batch, task.server_id, watch.wire_id, at, words)
    elif task.outcome == Outcome.LOST:
        return False
    tracked.watch = None
    return True
