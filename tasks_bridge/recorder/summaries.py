"""Keeps tallies and rollups in step with the tasks. The caller holds the servers' locks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from django.db.models import Q
from django.utils import timezone

from tasks_bridge.models import ErrorRollup, Rollup, Tally
from tasks_bridge.stats import revisions
from tasks_bridge.stats.figures import Figures, load_figures
from tasks_bridge.stats.periods import HOUR, PERIODS
from tasks_bridge.storage.rows import execute_each, fetch, insert_columns, listed, marks, update_rows

Values = Mapping[str, Any]
TALLIED = ("server_id", "tool", "agent_id", "status", "outcome", "kind", "is_quick")
ENDING = ("server_id", "tool", "kind", "outcome", "ended_at", "duration", "end_margin", "agent_id", "error_group")
_ROLLED_UP = ("span", "start", "server_id", "tool", "kind", "agent")
_KEYS_AT_ONCE = 1000
_TALLIES = (
    f"SELECT id, count, {', '.join(TALLIED)} FROM tasks_bridge_tally WHERE server_id IN ({{}}) AND tool IN ({{}})"
)
_ROLLUPS = f"""WITH wanted ({", ".join(_ROLLED_UP)}) AS (VALUES {{}})
    SELECT id, figures, wanted.* FROM wanted CROSS JOIN tasks_bridge_rollup stored
    WHERE {" AND ".join(f"stored.{name} = wanted.{name}" for name in _ROLLED_UP)}"""
_ADD_ERRORS = """INSERT INTO tasks_bridge_errorrollup (start, server_id, error_group, agent, tool, count)
    VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT (start, error_group, agent)
    DO UPDATE SET count = tasks_bridge_errorrollup.count + excluded.count"""
_tallied, _ending = itemgetter(*TALLIED), itemgetter(*ENDING)


def update(changes: Iterable[tuple[Values | None, Values | None]]) -> None:
    """Applies changes, each a task's values before and after. None means that the task didn't, or doesn't, exist."""
    tallies: Counter[tuple[Any, ...]] = Counter()
    endings: Counter[tuple[Any, ...]] = Counter()
    for before, after in changes:
        for values, sign in ((before, -1), (after, 1)):
            if values:
                tallies[_tallied(values)] += sign
                if values["outcome"]:
                    endings[_ending(values)] += sign
    _apply(tallies, endings)


def add_columns(columns: Mapping[str, Sequence[Any]]) -> None:
    """Adds new tasks that have ended, which are given column by column."""
    _apply(*(Counter(zip(*values(columns), strict=True)) for values in (_tallied, _ending)))


def _apply(tallies: Counter[tuple[Any, ...]], endings: Counter[tuple[Any, ...]]) -> None:
    if tallies_changed := {key: change for key, change in tallies.items() if change}:
        _update_tallies(tallies_changed)
    if endings_changed := {ending: change for ending, change in endings.items() if change}:
        _update_rollups(endings_changed)
        _update_errors({ending: change for ending, change in endings_changed.items() if ending[-1] is not None})


def _update_tallies(changes: dict[tuple[Any, ...], int]) -> None:
    servers, tools, *_ = map(set, zip(*changes, strict=True))
    rows = fetch(_TALLIES.format(listed(servers), marks(tools)), [*tools])
    update_rows(Tally, {row[0]: {"count": row[1] + changes.pop(row[2:])} for row in rows if row[2:] in changes})
    _insert(Tally, (*TALLIED, "count"), [(*key, count) for key, count in changes.items()])


def _insert(model: type[Tally | Rollup], names: Sequence[str], rows: list[tuple[Any, ...]]) -> None:
    if rows:
        insert_columns(model, dict(zip(names, zip(*rows, strict=True), strict=True)))


def _update_rollups(changes: dict[tuple[Any, ...], int]) -> None:
    now = timezone.now()
    oldest = {period.span: period.starts(now)[0] for period in PERIODS.values()}
    finest, added = min(oldest), defaultdict[tuple[Any, ...], Figures](Figures)
    # Every span is a multiple of the finest, so a task is counted once, and the sums are added up.
    sums = defaultdict[tuple[Any, ...], Figures](Figures)
    for (server, tool, kind, outcome, ended_at, duration, end_margin, agent, _), change in changes.items():
        start = int(ended_at.timestamp()) // finest * finest
        sums[start, server, tool, kind, agent or 0].count(outcome, duration, end_margin, change)
    for (start, *subject), sum_ in sums.items():
        for span in (span for span, first in oldest.items() if start >= first):
            added[span, start // span * span, *subject].add(sum_)
    keys, updates = [*added], {}
    revisions.note_changes((key[:3] for key in keys), now)
    for part in (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE)):
        wanted = ", ".join([f"({marks(_ROLLED_UP)})"] * len(part))
        for row in fetch(_ROLLUPS.format(wanted), [value for key in part for value in key]):
            updates[row[0]] = {"figures": load_figures(row[1]).add(added.pop(row[2:])).dump()}
    update_rows(Rollup, updates)
    if added:
        _insert(Rollup, (*_ROLLED_UP, "figures"), [(*key, figures.dump()) for key, figures in added.items()])
        # No period reaches back to these rollups any more.
        outdated = Q(*(Q(span=span, start__lt=first) for span, first in oldest.items()), _connector=Q.OR)
        Rollup.objects.filter(outdated, server__in={key[2] for key in added}).delete()


def _update_errors(changes: dict[tuple[Any, ...], int]) -> None:
    now, counts = timezone.now(), Counter[tuple[Any, ...]]()
    oldest = PERIODS["30d"].starts(now)[0]
    for (server, tool, _, _, ended_at, *_, agent, group), change in changes.items():
        if (start := int(ended_at.timestamp()) // HOUR * HOUR) >= oldest:
            counts[start, server, group, agent or 0, tool] += change
    if not counts:
        return
    revisions.note_changes(((HOUR, start, server) for start, server, *_ in counts), now)
    execute_each(_ADD_ERRORS, [(*key, change) for key, change in counts.items() if change])
    starts, servers, groups, *_ = map(set, zip(*counts, strict=True))
    emptied = Q(start__in=starts, error_group__in=groups, count__lte=0)
    ErrorRollup.objects.filter(emptied | Q(start__lt=oldest), server__in=servers).delete()
