from datetime import datetime
from typing import Literal

from ninja import Router, Schema

from dashboard.api.base import Request
from tasks_bridge import system

router = Router(tags=["system"])


class WarningItem(Schema):
    words: str
    since: datetime | None


class LagItem(Schema):
    server: str
    polls: int
    due_since: datetime


class ProcessItem(Schema):
    role: Literal["web", "worker", "beat"]
    host: str
    pid: int
    state: Literal["running", "behind", "failing", "stopped", "missing"]
    problem: str
    started_at: datetime
    heartbeat_at: datetime
    current_at: datetime | None
    backlog: int | None
    set_aside: int | None


class OutageItem(Schema):
    started_at: datetime
    ended_at: datetime


class SystemState(Schema):
    warnings: list[WarningItem]
    poll_lag: float
    watched: int
    lags: list[LagItem]
    backlog: int
    set_aside: int
    unsent_actions: int
    processes: list[ProcessItem]
    outages: list[OutageItem]


@router.get("/system", response=SystemState)
def get_system(request: Request) -> system.System:
    """`warnings` are the banners on every page, and are empty while all is well. `poll_lag` is in seconds."""
    return system.system(request.auth.scope)
