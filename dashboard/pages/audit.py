from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from dashboard.live.regions import Fragments, Region, live, render_page
from tasks_bridge.models import AuditEntry
from tasks_bridge.search.paging import page_by_id

PAGE_SIZE = 50


def _entries(cursor: str) -> Fragments:
    page = page_by_id(AuditEntry.objects.all(), cursor, PAGE_SIZE)
    return {"entries": render_to_string("audit/table.html", {"page": page, "cursor": cursor})}


@live(lambda viewer: [Region(_entries, (viewer.query.get("cursor", ""),), gap=1)])
def audit_log(request: HttpRequest) -> HttpResponse:
    return render_page(request, "audit/page.html", {})
