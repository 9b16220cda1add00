"""The state of Tasklens itself, for the system page and the API."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Min
from django.utils import timezone

from tasks_bridge.blindness import NAMES, Blindness, blindness, journals, state_of
from tasks_bridge.models import Action, Pulse, Watch
from tasks_bridge.pulse import Role, outages
from tasks_bridge.schedule import TICK
from tasks_bridge.scope import Scope

OUTAGES_SHOWN = 10


@dataclass
class Process:
    role: str
    host: str
    pid: int
    state: str
    problem: str
    started_at: datetime
    heartbeat_at: datetime
    current_at: datetime | None
    backlog: int | None
    set_aside: int | None


@dataclass
class Lag:
    server: str
    polls: int
    due_since: datetime


@dataclass
class Gap:
    started_at: datetime
    ended_at: datetime

    @property
    def seconds(self) -> float:
        return (self.ended_at - self.started_at).total_seconds()


class System(NamedTuple):
    warnings: list[Blindness]
    # Seconds for which the oldest due poll has waited for a worker.
    poll_lag: float
    watched: int
    lags: list[Lag]
    backlog: int
    set_aside: int
    unsent_actions: int
    processes: list[Process]
    outages: list[Gap]


def _process(pulse: Pulse, now: datetime) -> Process:
    journal = (pulse.backlog, pulse.set_aside) if pulse.journal else (None, None)
    times = (pulse.started_at, pulse.at, pulse.current_at)
    return Process(
        NAMES[Role(pulse.role)], pulse.node, pulse.pid, state_of(pulse, now), pulse.problem, *times, *journal
    )


def system(scope: Scope) -> System:
    now, watches = timezone.now(), scope.rows(Watch)
    pulses = sorted(Pulse.objects.order_by("node", "started_at"), key=lambda pulse: list(Role).index(Role(pulse.role)))
    latest = [max(sharing, key=lambda pulse: pulse.at) for sharing in journals(pulses)]
    due = watches.filter(poll_at__lt=now - timedelta(seconds=TICK)).values_list("server__name")
    lags = [Lag(*row) for row in due.annotate(polls=Count("*"), since=Min("poll_at")).order_by("since")]
    return System(
        warnings=blindness(scope, now),
        poll_lag=(now - lags[0].due_since).total_seconds() if lags else 0,
        watched=watches.count(),
        lags=lags,
        backlog=sum(pulse.backlog for pulse in latest),
        set_aside=sum(pulse.set_aside for pulse in latest),
        unsent_actions=scope.rows(Action).filter(due_at__isnull=False).count(),
        processes=[_process(pulse, now) for pulse in pulses],
        outages=[Gap(*outage) for outage in reversed(outages(now)) if outage[1] < now][:OUTAGES_SHOWN],
    )
