from datetime import datetime

from ninja import Router, Schema

from dashboard.api.base import Request
from tasks_bridge import blindness, system

router = Router(tags=["system"])


class WarningItem(Schema):
    kind: blindness.Kind
    words: str
    since: datetime | None


class SystemState(Schema):
    warnings: list[WarningItem]
    poll_lag: float
    watched: int
    lags: list[system.Lag]
    backlog: int
    set_aside: int
    unsent_actions: int
    processes: list[system.Process]
    outages: list[system.Gap]


@router.get("/system", response=SystemState)
def get_system(request: Request) -> system.System:
    """`warnings` are the banners on every page, and are empty while all is well. `poll_lag` is in seconds."""
    return system.system(request.auth.scope)
