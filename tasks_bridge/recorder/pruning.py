"""Removes ended tasks, or their payloads. Retention spares a task that is live, or whose result we still await."""

from collections.abc import Iterable
from datetime import datetime

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from tasks_bridge.models import Action, EventKind, Payload, SearchEntry, Step, Task, TaskEvent
from tasks_bridge.protocol.privacy import ABSENT, ERASED, PRUNED
from tasks_bridge.recorder import summaries
from tasks_bridge.recorder.batch import Tracked, open_batch
from tasks_bridge.search import trigrams
from tasks_bridge.storage.rows import update_rows

_PAYLOADS = ("arguments", "result", "error")
_QUOTES_SERVER = Q(
    kind__in=(
        EventKind.CREATED,
        EventKind.FOUND,
        EventKind.STATUS,
        EventKind.PROGRESS,
        EventKind.INPUT_ASKED,
        EventKind.LOG,
    )
)


def _ended_before(before: datetime) -> QuerySet[Task]:
    return Task.objects.filter(ended_at__lt=before, watch=None)


def remove_tasks(before: datetime, most: int) -> int:
    found = dict(_ended_before(before).order_by("ended_at").values_list("pk", "server")[:most])
    with open_batch(found.values()):
        # Read again under the servers' locks: a lost task may have revived.
        rows = list(_ended_before(before).filter(pk__in=found).values("pk", *{*summaries.KIND, *summaries.ENDING}))
        summaries.update((row, None) for row in rows)
        Task.objects.filter(pk__in=[row["pk"] for row in rows]).only("pk").delete()
        trigrams.index([row["pk"] for row in rows])
    return len(rows)


def remove_payloads(before: datetime, most: int) -> int:
    whole = _ended_before(before).filter(is_pruned=False)
    found = dict(whole.order_by("ended_at").values_list("pk", "server")[:most])
    with open_batch(found.values()):
        ids = list(whole.filter(pk__in=found).values_list("pk", flat=True))
        _drop_payloads(ids, PRUNED)
        Task.objects.filter(pk__in=ids).update(is_pruned=True, preview="", revision=F("revision") + 1)
    return len(ids)


def erasable(task: Task) -> dict[str, int]:
    """How many payloads, and how many events with a server's words or a raw message, `erase` would clear."""
    texts = Payload.objects.filter(pk=task.pk).values_list(*_PAYLOADS).get()
    return {
        "payloads": sum(text not in ("", *ABSENT) for text in texts),
        "events": task.events.filter(~Q(raw="") | (_QUOTES_SERVER & ~Q(message=""))).count(),
    }


def erase(tracked: Tracked, message: str) -> None:
    """Clears a task's payloads, and all else that may repeat them. A live task keeps the questions that it asks."""
    task = tracked.task
    task.preview = task.status_message = task.progress_message = ""
    if tracked.watch:
        tracked.watch.possible_error = ""
    task.events.filter(_QUOTES_SERVER).update(message="")
    _drop_payloads([task.pk], ERASED)
    tracked.add_event(EventKind.ERASED, timezone.now(), message)


def _drop_payloads(ids: list[int], marker: str) -> None:
    for column in _PAYLOADS:
        Payload.objects.filter(pk__in=ids).exclude(**{column: ""}).update(**{column: marker})
    SearchEntry.objects.filter(pk__in=ids).delete()
    trigrams.index(ids)
    TaskEvent.objects.filter(task__in=ids).exclude(raw="").update(raw="")
    forget_summaries(Action.objects.filter(task__in=ids, due_at=None).exclude(summary={}), marker)


def forget_summaries(actions: Iterable[Action], marker: str = PRUNED) -> int:
    changes = {
        action.pk: {
            "summary": {"tool": action.summary.get("tool", ""), "key": '""', "arguments": marker},
            "params": "",
            "state": Step.FAILED if action.state == Step.INPUT_REQUIRED else action.state,
        }
        for action in actions
    }
    update_rows(Action, changes)
    return len(changes)
