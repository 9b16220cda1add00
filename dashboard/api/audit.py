from datetime import datetime
from typing import Any

from ninja import Router, Schema

from dashboard.api.base import Request
from dashboard.api.tasks import LARGEST_PAGE, Limit
from tasks_bridge.models import AuditEntry
from tasks_bridge.search.paging import page_by_id

router = Router(tags=["audit"])


class AuditItem(Schema):
    id: int
    at: datetime
    actor: str
    address: str
    action: str
    server: str
    task: int | None
    target: str
    reason: str
    result: str
    detail: str


class AuditPage(Schema):
    items: list[AuditItem]
    next_cursor: str | None


@router.get("", response=AuditPage)
def list_audit_entries(request: Request, cursor: str = "", limit: Limit = 50) -> dict[str, Any]:
    """Newest first."""
    return page_by_id(AuditEntry.objects.all(), cursor, min(limit, LARGEST_PAGE))._asdict()
