"""Keeps tallies and rollups in step with the tasks. The caller holds the servers' locks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

from django.db.models import Q
from django.utils import timezone

from tasks_bridge.models import Rollup, Tally
from tasks_bridge.stats.figures import Figures, load_figures
from tasks_bridge.stats.periods import PERIODS
from tasks_bridge.storage.rows import update_rows

Values = Mapping[str, Any]
KIND = ("server_id", "tool", "agent_id", "status", "outcome")
ENDING = ("server_id", "tool", "outcome", "ended_at", "duration", "end_margin")
_kind, _ending = itemgetter(*KIND), itemgetter(*ENDING)


def update(changes: Iterable[tuple[Values | None, Values | None]]) -> None:
    """Applies changes, each a task's values before and after. None means that the task didn't, or doesn't, exist."""
    kinds: Counter[tuple[Any, ...]] = Counter()
    endings: Counter[tuple[Any, ...]] = Counter()
    for before, after in changes:
        for values, sign in ((before, -1), (after, 1)):
            if values:
                kinds[_kind(values)] += sign
                if values["outcome"]:
                    endings[_ending(values)] += sign
    if kinds_changed := {kind: change for kind, change in kinds.items() if change}:
        _update_tallies(kinds_changed)
    if endings_changed := {ending: change for ending, change in endings.items() if change}:
        _update_rollups(endings_changed)


def _update_tallies(changes: dict[tuple[Any, ...], int]) -> None:
    rows = Tally.objects.filter(server__in={kind[0] for kind in changes}, tool__in={kind[1] for kind in changes})
    updates = {
        pk: {"count": count + changes.pop(tuple(kind))}
        for pk, count, *kind in rows.values_list("pk", "count", *KIND)
        if tuple(kind) in changes
    }
    update_rows(Tally, updates)
    Tally.objects.bulk_create(
        Tally(count=count, **dict(zip(KIND, kind, strict=True))) for kind, count in changes.items()
    )


def _update_rollups(changes: dict[tuple[Any, ...], int]) -> None:
    now = timezone.now()
    oldest = {period.span: period.starts(now)[0] for period in PERIODS.values()}
    added: dict[tuple[Any, ...], Figures] = defaultdict(Figures)
    for (server, tool, outcome, ended_at, duration, end_margin), change in changes.items():
        ended = int(ended_at.timestamp())
        for span, first in oldest.items():
            if ended >= first:
                added[span, ended // span * span, server, tool].count(outcome, duration, end_margin, change)
    if not added:
        return
    spans, starts, servers, tools = map(set, zip(*added, strict=True))
    rows = Rollup.objects.filter(span__in=spans, start__in=starts, server__in=servers, tool__in=tools)
    updates = {
        pk: {"figures": load_figures(figures).add(added.pop(tuple(key))).dump()}
        for pk, figures, *key in rows.values_list("pk", "figures", "span", "start", "server", "tool")
        if tuple(key) in added
    }
    update_rows(Rollup, updates)
    if added:
        Rollup.objects.bulk_create(
            Rollup(span=span, start=start, server_id=server, tool=tool, figures=figures.dump())
            for (span, start, server, tool), figures in added.items()
        )
        # No period reaches back to these rollups any more.
        outdated = Q(*(Q(span=span, start__lt=first) for span, first in oldest.items()), _connector=Q.OR)
        Rollup.objects.filter(outdated, server__in=servers).delete()
