"""The API route for Tasklens's own health."""

from datetime import datetime

from ninja import Router, Schema

from dashboard.api.base import Request
from tasks_bridge.health import staleness, system_status

router = Router(tags=["system"])


class WarningItem(Schema):
    kind: staleness.Kind
    words: str
    since: datetime | None


class SystemState(Schema):
    warnings: list[WarningItem]
    poll_lag: float
    watched: int
    lags: list[system_status.Lag]
    backlog: int
    set_aside: int
    unsent_actions: int
    processes: list[system_status.Process]
    outages: list[system_status.Gap]


@router.get("/system", response=SystemState)
def get_system(request: Request) -> system_status.System:
    """`warnings` are the banners on every page, and are empty while all is well. `poll_lag` is in seconds."""
    return system_status.system(request.auth.allowed)
