"""Learns agents' habits, and records and announces those that run away. It reads only the last few minutes' tasks."""

import math
from collections import Counter
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, Q, QuerySet

from tasks_bridge.alerts import outbox
from tasks_bridge.alerts.messages import Item, Message
from tasks_bridge.attention import runaways
from tasks_bridge.attention.runaways import MINUTE
from tasks_bridge.models import Habit, Kind, Outcome, Runaway, Task
from tasks_bridge.search.planning import by_own_index
from tasks_bridge.storage import broadcast
from tasks_bridge.storage.transactions import writing

# A key is an agent, a server and a tool. An empty tool stands for all.
Key = tuple[int, int, str]
_COLUMNS = ("agent", "server", "tool")
# A minute is learnt only once it is clear that no runaway began in it.
_LEARNT_AFTER = MINUTE + timedelta(seconds=10)
_MOST_HABITS = 20_000


class _Figures(NamedTuple):
    total: int
    usual: int | None
    example: int


def _started(since: datetime, until: datetime) -> QuerySet[Task]:
    recent = by_own_index(Task.objects.filter(created_at__gte=since, created_at__lt=until))
    return Task.objects.filter(recent, agent__isnull=False).exclude(tool="").order_by()


def _starts(tasks: QuerySet[Task]) -> tuple[Counter[Key], dict[Key, int]]:
    """Returns how many each agent started on each server, and the newest."""
    rows = tasks.values_list("agent", "server").annotate(Count("pk"), Max("pk"))
    counts = Counter({(agent, server, ""): count for agent, server, count, _ in rows})
    return counts, {(agent, server, ""): pk for agent, server, _, pk in rows}


def _alike(tasks: QuerySet[Task]) -> Any:
    return tasks.exclude(arguments_key=None).values_list(*_COLUMNS, "arguments_key").annotate(total=Count("pk"))


def _habits(keys: Any) -> dict[Key, Habit]:
    habits = Habit.objects.filter(agent__in={key[0] for key in keys}, server__in={key[1] for key in keys})
    return {(habit.agent_id, habit.server_id, habit.tool): habit for habit in habits}


def check_agents(now: datetime) -> None:
    if not Task.objects.filter(created_at__gte=now - _LEARNT_AFTER - MINUTE).exists():
        return
    tasks = _started(now - MINUTE, now)
    counts, newest = _starts(tasks)
    if max(counts.values(), default=0) >= runaways.FEWEST_REPEATS:
        _record(_find(tasks, counts, newest, now), now)
    _learn(now)


def _find(tasks: QuerySet[Task], counts: Counter[Key], newest: dict[Key, int], now: datetime) -> dict[Key, _Figures]:
    habits, found = _habits(counts), {}

    def note(key: Key, count: int, example: int) -> None:
        usual = runaways.usual(habits.get(key), now)
        found[key] = _Figures(count, None if usual is None else math.ceil(usual), example)

    answered = Count("pk", filter=Q(kind=Kind.CALL, outcome=Outcome.SUCCEEDED))
    repeated = (
        _alike(tasks)
        .filter(total__gte=runaways.FEWEST_REPEATS)
        .annotate(answered=answered, first=Min("created_at"), last=Max("created_at"), example=Max("pk"))
    )
    for agent, server, tool, _, total, successes, first, last, example in repeated.order_by("total"):
        repeats = runaways.Repeats(total, successes, (last - first).total_seconds())
        if runaways.is_looping(repeats, runaways.usual(habits.get((agent, server, tool)), now)):
            note((agent, server, tool), total, example)
        elif runaways.is_polling(repeats):
            counts[agent, server, ""] -= total
    looping = {key[:2] for key in found}
    for key, count in counts.items():
        if key[:2] not in looping and runaways.is_surging(count, runaways.usual(habits.get(key), now)):
            note(key, count, newest[key])
    return found


def _record(found: dict[Key, _Figures], now: datetime) -> None:
    for (agent, server, tool), (count, usual, example) in found.items():
        with writing():
            same = {"agent_id": agent, "server_id": server, "tool": tool}
            Runaway.objects.filter(**same, seen_at__lt=now - runaways.SHOWN_FOR).delete()
            figures = {"count": count, "usual": usual, "example": example, "since": now, "seen_at": now}
            runaway, is_new = Runaway.objects.get_or_create(**same, defaults=figures)
            if is_new:
                _announce(runaway)
            else:
                runaway.count, runaway.example, runaway.seen_at = max(runaway.count, count), example, now
                runaway.save()
            broadcast.after_commit()


def _announce(runaway: Runaway) -> None:
    agent, server, path = runaway.agent.name, runaway.server.name, f"/agents/{runaway.agent.name}"
    item = Item(f"{agent} on {server}", runaway.words, runaway.since, path, server, runaway.example)
    outbox.announce(Message("agent.runaway", f"Agent {agent} has run away", runaway.since, path, [item], 1))


def _learn(now: datetime) -> None:
    """A peak only ever rises here, so any number of workers may learn the same minute."""
    until = now - _LEARNT_AFTER
    tasks = _started(until - MINUTE, until)
    if not (counts := _starts(tasks)[0]):
        return
    for agent, server, tool, _, total in _alike(tasks).filter(total__gt=1).order_by("total"):
        counts[agent, server, tool] = total
    away = set(Runaway.objects.filter(seen_at__gte=until - MINUTE).values_list("agent", "server"))
    habits, changed = _habits(counts), []
    for key, count in counts.items():
        if key[:2] not in away and ((habit := habits.get(key)) is None or count > runaways.faded(habit, now) + 0.5):
            changed.append(Habit(agent_id=key[0], server_id=key[1], tool=key[2], peak=count, peak_at=now, since=now))
    if changed and Habit.objects.count() < _MOST_HABITS:
        with writing():
            Habit.objects.bulk_create(
                changed, update_conflicts=True, unique_fields=_COLUMNS, update_fields=["peak", "peak_at"]
            )
