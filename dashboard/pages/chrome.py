"""What every page shows: the count of stuck tasks, and a warning when Tasklens isn't watching."""

from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.live.regions import Fragments, Region, Viewer, on_every_page
from tasks_bridge.health.staleness import staleness_warnings
from tasks_bridge.models import Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.search.finding import stuck


def _chrome(allowed: AllowedServers) -> Fragments:
    count, blind = stuck(allowed.rows(Task)).count(), staleness_warnings(allowed, timezone.now())
    return {
        "stuck-count": f"{count:,}" if count else "",
        "blind": render_to_string("parts/blind.html", {"blind": blind}).strip() if blind else "",
    }


@on_every_page
def chrome(viewer: Viewer) -> list[Region]:
    return [Region(_chrome, (viewer.actor.allowed,), gap=0.5, refresh=2)]
