"""Decides why a live task looks stuck.

It judges only by readings: a reason needs the server's word, given after the threshold, that the task is still
live. Time that Tasklens spent not watching doesn't count.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from tasks_bridge.models import Attention, Server, Task, Watch

RUNS_FOR_USUAL = 5
RUNS_FOR_SLOW = 20
REMEMBERED_RUNS = 200
HINTS_FOR_ABANDONED = 10
# Durations are only as exact as polling, so a very quick tool would otherwise look slow all the time.
SHORTEST_SLOW = 5.0


@dataclass(frozen=True)
class Thresholds:
    silent_after: float = 300
    slow_factor: float = 3
    abandoned_after: float = 120
    waiting_after: float = 300
    cancel_ignored_after: float = 30
    unreachable_polls: float = 3


_DEFAULTS = Thresholds()


def thresholds_for(server: Server, tool: str) -> Thresholds:
    given = {**server.thresholds, **server.tool_thresholds.get(tool, {})}
    return Thresholds(**given) if given else _DEFAULTS


class Usual(NamedTuple):
    runs: int = 0
    p50: float = 0
    p95: float = 0


def percentile(ordered: Sequence[float], share: float) -> float:
    """Nearest rank, so the answer is always a duration that really occurred."""
    return ordered[max(math.ceil(share * len(ordered)) - 1, 0)]


def usual(durations: Sequence[float]) -> Usual:
    if len(durations) < RUNS_FOR_USUAL:
        return Usual(len(durations))
    ordered = sorted(durations)
    return Usual(len(ordered), percentile(ordered, 0.5), percentile(ordered, 0.95))


class Assessment(NamedTuple):
    evidence: dict[str, dict[str, Any]]
    # Seconds until the next threshold, when a new reading is wanted.
    next_in: float


def assess(
    task: Task, watch: Watch, limits: Thresholds, norm: Usual, unwatched: Callable[[datetime, datetime], float]
) -> Assessment:
    evidence: dict[str, dict[str, Any]] = {}
    remaining = [math.inf]

    def judge(reason: Attention, since: datetime, limit: float, **figures: Any) -> None:
        if watch.checked_at is None:
            return
        watched = (watch.checked_at - since).total_seconds()
        if watched >= limit:
            watched -= unwatched(since, watch.checked_at)
        if watched >= limit:
            evidence[reason.value] = {"since": since.isoformat(), **figures}
        else:
            remaining.append(limit - watched)

    if watch.failures >= limits.unreachable_polls and watch.failing_since:
        evidence[Attention.UNREACHABLE.value] = {
            "since": watch.failing_since.isoformat(),
            "trouble": watch.trouble,
            "problem": watch.problem,
        }
    if watch.ignores_cancel and not task.is_being_cancelled:
        evidence[Attention.CANCEL_IGNORED.value] = {}
    if watch.waiting_since:
        judge(Attention.WAITING, watch.waiting_since, limits.waiting_after)
    else:
        # Time spent waiting for a person is no sign of trouble with the tool.
        started = task.created_at + timedelta(seconds=watch.waited)
        quiet_since = max(task.changed_at, watch.resumed_at or task.changed_at)
        usual_left = norm.p95 - (quiet_since - started).total_seconds()
        judge(Attention.SILENT, quiet_since, max(limits.silent_after, usual_left), usual=norm.p50)
        if norm.runs >= RUNS_FOR_SLOW:
            too_long = max(limits.slow_factor * norm.p95, SHORTEST_SLOW)
            judge(Attention.SLOW, started, too_long, p95=norm.p95, runs=norm.runs)
    if watch.agent_seen_at:
        patience = max(limits.abandoned_after, HINTS_FOR_ABANDONED * (watch.poll_hint or 0))
        judge(Attention.ABANDONED, watch.agent_seen_at, patience, session_closed=watch.session_closed)
    return Assessment(evidence, min(remaining))
