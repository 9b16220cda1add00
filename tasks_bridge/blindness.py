"""Says when what Tasklens shows may be old, why, and since when."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from django.db import connection

from tasks_bridge.models import Pulse, Watch
from tasks_bridge.pulse import SILENCE, Role, heart, is_running
from tasks_bridge.rows import fetch, load_rows
from tasks_bridge.schedule import LEASE
from tasks_bridge.scope import Scope
from tasks_bridge.wording import span

LATE = timedelta(seconds=15)
# A node may have been taken away for good. After this, only the system page shows it.
MISSING_NODE_WARNED = timedelta(minutes=15)
WRONG_CLOCK = 2.0
NAMES = {Role.GATEWAY: "web", Role.POLLER: "worker", Role.BEAT: "beat"}


Kind = Literal["database", "not_polling", "late_polls", "not_recording", "clock"]


class Blindness(NamedTuple):
    kind: Kind
    words: str
    # What is shown may be as old as this.
    since: datetime | None = None


def state_of(pulse: Pulse, now: datetime) -> str:
    if not is_running(pulse, now):
        return "stopped" if pulse.is_stopped else "missing"
    return "failing" if pulse.problem else "behind" if _is_behind(pulse, now) else "running"


def _is_behind(pulse: Pulse, now: datetime) -> bool:
    return now - (pulse.current_at or pulse.started_at) > SILENCE


def journals(pulses: list[Pulse]) -> list[list[Pulse]]:
    """The web processes, grouped by the journal that they share."""
    gateways = [pulse for pulse in pulses if pulse.role == Role.GATEWAY]
    return [[g for g in gateways if g.journal == name] for name in dict.fromkeys(g.journal for g in gateways)]


def blindness(scope: Scope, now: datetime) -> list[Blindness]:
    pulses = load_rows(Pulse.objects.order_by("node", "pid"))
    if heart.problem:
        since = max((pulse.at for pulse in pulses), default=None)
        words = f"Tasklens can't write to its database: {heart.problem}. Agents are still served."
        return [Blindness("database", words, since)]
    found = [*_of_polling(scope, pulses, now), *_of_journals(pulses, now), *_of_clocks(pulses, now)]
    return list(dict.fromkeys(found))


def _of_polling(scope: Scope, pulses: list[Pulse], now: datetime) -> Iterator[Blindness]:
    workers = [pulse for pulse in pulses if pulse.role == Role.POLLER]
    running = [worker for worker in workers if is_running(worker, now)]
    beats = [pulse for pulse in pulses if pulse.role == Role.BEAT and is_running(pulse, now)]
    causes = [
        (not running, "no worker is running"),
        (not beats, "beat isn't running"),
        (all(beat.problem and _is_behind(beat, now) for beat in beats), "beat can't reach Redis"),
        (all(_is_behind(worker, now) for worker in running), "its workers are behind"),
    ]
    for cause in [cause for holds, cause in causes if holds][:1]:
        since = max((worker.current_at for worker in workers if worker.current_at), default=None)
        yield Blindness("not_polling", f"Tasklens isn't polling servers: {cause}. Cancels may wait too.", since)
        return
    for worker in workers:
        if state_of(worker, now) == "missing" and now - worker.at < LEASE + SILENCE:
            words = f"A worker on {worker.node} went missing. Its work is taken over within {span(LEASE.seconds)}."
            yield Blindness("late_polls", words, worker.at)
    before = connection.ops.adapt_datetimefield_value(now - LATE)
    if not fetch("SELECT 1 FROM tasks_bridge_watch WHERE poll_at < %s LIMIT 1", [before]):
        return
    # A server that is down, or that asked us to wait, says so itself.
    late = scope.rows(Watch).filter(poll_at__lt=now - LATE, server__problem="")
    late = late.exclude(server__paused_until__gt=now - LATE)
    for server, since in late.order_by("poll_at").values_list("server__name", "poll_at")[:1]:
        yield Blindness("late_polls", f"Polls are running late, most of all on {server}.", since)


def _of_journals(pulses: list[Pulse], now: datetime) -> Iterator[Blindness]:
    for sharing in journals(pulses):
        running, last = [g for g in sharing if is_running(g, now)], max(sharing, key=lambda gateway: gateway.at)
        since = max((gateway.current_at for gateway in sharing if gateway.current_at), default=None)
        if failing := [gateway for gateway in running if gateway.problem]:
            words = f"The gateway on {last.node} can't use its journal: {failing[0].problem}."
            words += " Agents are served, but their new tasks aren't shown."
            yield Blindness("not_recording", words, failing[0].current_at)
        elif running and all(_is_behind(gateway, now) for gateway in running):
            words = f"The gateway on {last.node} is behind with recording, so tasks may be missing."
            yield Blindness("not_recording", words, since)
        elif (
            last.journal
            and not running
            and (last.backlog or not last.is_stopped)
            and now - last.at < MISSING_NODE_WARNED
        ):
            words = f"The web node {last.node} is gone. Tasks in its journal are missing until it runs again."
            yield Blindness("not_recording", words, since)


def _of_clocks(pulses: list[Pulse], now: datetime) -> Iterator[Blindness]:
    for pulse in pulses:
        # By its own clock, a process that is running may seem long silent.
        if abs(lead := pulse.clock_lead) > WRONG_CLOCK and is_running(pulse, now + timedelta(seconds=min(lead, 0))):
            way = "ahead of" if lead > 0 else "behind"
            words = f"The clock of {pulse.node} is {span(abs(round(lead)))} {way} the database's. Correct it."
            yield Blindness("clock", words)
