"""Marks the durations that are only upper bounds in the figures that were already summed up."""

import json
import math
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

from django.db import migrations
from django.db.models import Exists, F, Min, OuterRef


def mark_upper_bounds(apps: Any, editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("tasks_bridge", model).objects.using(editor.connection.alias)

    inexact = rows("Task").filter(outcome="succeeded", end_margin__gt=F("duration") / 10)
    if (oldest := rows("Rollup").aggregate(start=Min("start"))["start"]) is not None:
        spans = set(rows("Rollup").values_list("span", flat=True).distinct())
        bins: dict[tuple[Any, ...], Counter[int]] = defaultdict(Counter)
        recent = inexact.filter(ended_at__gte=datetime.fromtimestamp(oldest, UTC))
        known = set(rows("Rollup").values_list("span", "start", "server", "tool"))
        for server, tool, ended_at, duration in recent.values_list("server", "tool", "ended_at", "duration").iterator():
            for key in known & {(span, int(ended_at.timestamp()) // span * span, server, tool) for span in spans}:
                bins[key][math.floor(math.log(max(duration, 0.001)) / math.log(1.1))] += 1
        for (span, start, server, tool), counts in bins.items():
            rollup = rows("Rollup").get(span=span, start=start, server=server, tool=tool)
            rollup.figures = json.dumps([*json.loads(rollup.figures)[:3], counts])
            rollup.save()
    for tool in rows("Tool").only("server", "name", "durations"):
        latest = inexact.filter(server=tool.server_id, tool=tool.name).order_by("-created_at")[: len(tool.durations)]
        bounds = {round(duration, 3) for duration in latest.values_list("duration", flat=True)}
        if upper_bounds := [duration for duration in tool.durations if duration in bounds]:
            rows("Tool").filter(pk=tool.pk).update(upper_bounds=upper_bounds)


def fill_watches(apps: Any, editor: Any) -> None:
    watches = apps.get_model("tasks_bridge", "Watch").objects.using(editor.connection.alias)
    progress = apps.get_model("tasks_bridge", "TaskEvent").objects.filter(task=OuterRef("pk"), kind="progress")
    watches.filter(Exists(progress)).update(has_progressed=True)
    watches.filter(task__source="launch").update(owns_result=True)


class Migration(migrations.Migration):
    dependencies = [("tasks_bridge", "0009_giving_way")]

    operations = [
        migrations.RunPython(mark_upper_bounds, migrations.RunPython.noop),
        migrations.RunPython(fill_watches, migrations.RunPython.noop),
    ]
