"""Whether Tasklens itself is watching, and when it wasn't."""

import socket
import time
from datetime import datetime, timedelta
from enum import StrEnum

from django.db.models import Max
from django.utils import timezone

from tasks_bridge.database import writing
from tasks_bridge.models import Outage, Pulse

INTERVAL = 2.0
SILENCE = timedelta(seconds=6)
REMEMBERED_OUTAGES = 200


class Role(StrEnum):
    # Beats only while its journal is drained, so a recorder that is behind counts as an outage.
    GATEWAY = "gateway"
    POLLER = "poller"


_last_beat: dict[Role, float] = {}


def beat(role: Role, problem: str = "") -> None:
    if time.monotonic() - _last_beat.get(role, -INTERVAL) < INTERVAL:
        return
    with writing():
        now = timezone.now()
        previous = last_beats().get(role)
        if previous and now - previous > SILENCE:
            Outage.objects.create(started_at=previous, ended_at=now)
        Pulse.objects.bulk_create(
            [Pulse(role=role, node=socket.gethostname(), at=now, problem=problem)],
            update_conflicts=True,
            unique_fields=["role", "node"],
            update_fields=["at", "problem"],
        )
    _last_beat[role] = time.monotonic()


def last_beats() -> dict[str, datetime]:
    return dict(Pulse.objects.values_list("role").annotate(Max("at")))


def outages(now: datetime) -> list[tuple[datetime, datetime]]:
    """Recent outages in order and without overlaps, including one that hasn't ended."""
    spans = [(at, now) for at in last_beats().values() if now - at > SILENCE]
    spans += Outage.objects.order_by("-ended_at").values_list("started_at", "ended_at")[:REMEMBERED_OUTAGES]
    merged: list[tuple[datetime, datetime]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def problems(now: datetime) -> list[str]:
    return list(Pulse.objects.filter(at__gte=now - SILENCE).exclude(problem="").values_list("problem", flat=True))
