"""Each process reports, every few seconds, how far its parts have got. `staleness` reads the reports."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from django.db import connection
from django.db.models import Max, Q
from django.utils import timezone

from tasks_bridge import audit
from tasks_bridge.common.node import node
from tasks_bridge.common.threads import PeriodicThread
from tasks_bridge.health.disk import DiskWatcher
from tasks_bridge.models import Heartbeat, Outage
from tasks_bridge.storage.rows import fetch, load_rows
from tasks_bridge.storage.transactions import UNAVAILABLE, reconnect, writing

logger = logging.getLogger(__name__)

INTERVAL = 2.0
SILENCE = timedelta(seconds=6)
REMEMBERED_OUTAGES = 200
_TIDY_EVERY = 60.0
_REPLACED_SHOWN = timedelta(minutes=1)
_MISSING_SHOWN = timedelta(days=1)


class Role(StrEnum):
    GATEWAY = "gateway"
    POLLER = "poller"
    BEAT = "beat"


@dataclass
class ComponentStatus:
    """Each component keeps its own status up to date. The fields are columns of Heartbeat."""

    current_at: datetime | None = None
    problem: str = ""
    journal: str = ""
    backlog: int = 0
    set_aside: int = 0


class HeartbeatSender:
    """The sender has a thread of its own, so that a component that is stuck shows as behind, and not as gone."""

    def __init__(self) -> None:
        self._components: dict[Role, ComponentStatus] = {}
        self._reported: dict[Role, datetime | None] = {}
        self._started_at, self._tidy_at, self._clock_lead = timezone.now(), 0.0, 0.0
        self._disk = DiskWatcher(socket.gethostname())
        self._thread = PeriodicThread("heartbeats", self._try_to_beat, INTERVAL)

    def status(self, role: Role) -> ComponentStatus:
        return self._components.setdefault(role, ComponentStatus())

    def done_up_to(self, role: Role, at: datetime) -> None:
        self.status(role).current_at = at
        # Pages shouldn't wait for the next heartbeat to learn that we have caught up.
        if (
            (reported := self._reported.get(role)) is None or at - reported > SILENCE
        ) and not node.status.database_problem:
            self._thread.wake.set()

    @contextmanager
    def sending(self, *roles: Role) -> Iterator[None]:
        for role in roles:
            self.status(role)
        self._started_at = timezone.now()
        self._thread.start()
        try:
            yield
        finally:
            self._thread.stop(lambda: self._try_to_beat(is_last=True), timeout=3)

    def _try_to_beat(self, is_last: bool = False) -> None:
        try:
            self.beat(is_last)
            if node.status.database_problem:
                logger.warning("The database can be written again.")
            node.status.database_problem = ""
        except Exception as error:
            node.status.database_problem = str(error).partition("\n")[0]
            logger.warning("Can't write to the database: %s", error, exc_info=not isinstance(error, UNAVAILABLE))
            reconnect()

    def beat(self, is_last: bool = False) -> None:
        this = {"node": socket.gethostname(), "pid": os.getpid(), "started_at": self._started_at}
        is_tidying = time.monotonic() > self._tidy_at
        if is_tidying:
            self._clock_lead, self._tidy_at = _clock_lead(), time.monotonic() + _TIDY_EVERY
        # Only a web process writes to its data folder.
        disk_warning = self._disk.warning() if Role.GATEWAY in self._components else ""
        with writing():
            common = {**this, "clock_lead": self._clock_lead, "is_stopped": is_last, "disk_warning": disk_warning}
            rows = [
                Heartbeat(role=role, at=timezone.now(), **common, **asdict(status))
                for role, status in self._components.items()
            ]
            self._note_outages(rows)
            Heartbeat.objects.filter(**this, role__in=self._components).delete()
            Heartbeat.objects.bulk_create(rows)
            for row in rows if is_tidying else ():
                _forget_others(row)
        self._reported = {Role(row.role): row.current_at for row in rows}

    def _note_outages(self, rows: list[Heartbeat]) -> None:
        for row in rows:
            reported = self._reported.get(Role(row.role))
            if row.role == Role.BEAT or row.current_at is None or (reported and row.at - reported <= SILENCE):
                continue
            previous = _watched_up_to().get(row.role)
            if previous and row.at - previous > SILENCE >= row.at - row.current_at:
                Outage.objects.create(started_at=previous, ended_at=row.at)


heartbeat_sender = HeartbeatSender()


def _clock_lead() -> float:
    if connection.vendor == "sqlite":
        return 0
    connection.ensure_connection()
    before = time.time()
    ((theirs,),) = fetch("SELECT extract(epoch FROM clock_timestamp())::float")
    return float(min(max(theirs, before), time.time()) - theirs)


def _forget_others(ours: Heartbeat) -> None:
    # Until we are at work, the old heartbeats say since when nobody has been.
    if ours.current_at is None:
        return
    others = Heartbeat.objects.filter(role=ours.role, at__lt=ours.at - _REPLACED_SHOWN)
    replaced = Q(journal=ours.journal) if ours.journal else Q(node=ours.node, at__lt=ours.started_at)
    for retired in others.filter(is_stopped=True, backlog=0):
        # The process left its journal empty, whatever the processes that shared it had last said.
        replaced |= Q(journal=retired.journal, at__lte=retired.at) if retired.journal else Q(pk=retired.pk)
    others.filter(replaced).delete()
    for gone in others.filter(at__lt=ours.at - _MISSING_SHOWN):
        if gone.delete()[0] and gone.journal and not Heartbeat.objects.filter(journal=gone.journal).exists():
            detail = f"It was last heard at {gone.at:%Y-%m-%d %H:%M:%S} UTC. What its journal held is missing."
            audit.log(actor="tasklens", action="history.gap", target=f"web node {gone.node}", detail=detail)


def is_running(heartbeat: Heartbeat, now: datetime) -> bool:
    return not heartbeat.is_stopped and now - heartbeat.at <= SILENCE


def _watched_up_to() -> dict[str, datetime]:
    watching = Heartbeat.objects.filter(current_at__isnull=False).exclude(role=Role.BEAT)
    return dict(watching.values_list("role").annotate(Max("current_at")))


def outages(now: datetime) -> list[tuple[datetime, datetime]]:
    """Returns recent outages in order and without overlaps, including one that hasn't ended."""
    spans = [(at, now) for at in _watched_up_to().values() if now - at > SILENCE]
    spans += Outage.objects.order_by("-ended_at").values_list("started_at", "ended_at")[:REMEMBERED_OUTAGES]
    merged: list[tuple[datetime, datetime]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def recorded_up_to(now: datetime, *, settled_for: timedelta) -> datetime | None:
    """Returns how far the running gateways' journals have been recorded, or None during or just after an outage."""
    if any(now - ended_at < settled_for for _, ended_at in outages(now)):
        return None
    running = [each for each in Heartbeat.objects.filter(role=Role.GATEWAY) if is_running(each, now)]
    return min((each.current_at or each.started_at for each in running), default=None)


def behind_since(now: datetime) -> datetime | None:
    """Returns how far recording has got, if a running gateway's journal has entries that have waited too long."""
    behind = Heartbeat.objects.filter(role=Role.GATEWAY, backlog__gt=0, current_at__lt=now - SILENCE)
    return min(
        (each.current_at for each in load_rows(behind) if each.current_at and is_running(each, now)), default=None
    )
