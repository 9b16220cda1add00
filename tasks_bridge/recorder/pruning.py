"""Removes ended tasks, or their payloads. A task that is live, or whose result we still await, is spared."""

from collections.abc import Iterable
from datetime import datetime

from django.db.models import F, QuerySet

from tasks_bridge.models import Action, Payload, SearchEntry, Step, Task, TaskEvent
from tasks_bridge.protocol.privacy import PRUNED
from tasks_bridge.recorder import summaries
from tasks_bridge.recorder.batch import open_batch
from tasks_bridge.rows import update_rows
from tasks_bridge.search import trigrams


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
        for column in ("arguments", "result", "error"):
            Payload.objects.filter(pk__in=ids).exclude(**{column: ""}).update(**{column: PRUNED})
        SearchEntry.objects.filter(pk__in=ids).delete()
        trigrams.index(ids)
        TaskEvent.objects.filter(task__in=ids).exclude(raw="").update(raw="")
        forget_summaries(Action.objects.filter(task__in=ids).exclude(summary={}))
        Task.objects.filter(pk__in=ids).update(is_pruned=True, preview="", revision=F("revision") + 1)
    return len(ids)


def forget_summaries(actions: Iterable[Action]) -> int:
    changes = {
        action.pk: {
            "summary": {"tool": action.summary.get("tool", ""), "key": '""', "arguments": PRUNED},
            "params": "",
            "state": Step.FAILED if action.state == Step.INPUT_REQUIRED else action.state,
        }
        for action in actions
    }
    update_rows(Action, changes)
    return len(changes)
