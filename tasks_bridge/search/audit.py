import re
from typing import NamedTuple

from tasks_bridge.models import AuditEntry
from tasks_bridge.search.paging import BadCursor


class AuditPage(NamedTuple):
    items: list[AuditEntry]
    next_cursor: str | None


def audit_page(cursor: str, size: int) -> AuditPage:
    if not re.fullmatch(r"[0-9]{0,18}", cursor):
        raise BadCursor
    entries = AuditEntry.objects.order_by("-id")
    found = list((entries.filter(id__lt=int(cursor)) if cursor else entries)[: size + 1])
    return AuditPage(found[:size], str(found[size - 1].pk) if len(found) > size else None)
