"""The System page shows whether Tasklens itself is keeping up."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from dashboard.live.regions import Fragments, Region, live, render_page
from tasks_bridge.health.system_status import system
from tasks_bridge.models.allowed_servers import AllowedServers

_LEVELS = {"running": "good", "stopped": "info", "behind": "warn", "failing": "bad", "missing": "bad"}


def _system(allowed: AllowedServers) -> Fragments:
    found = system(allowed)
    processes = [(process, _LEVELS[process.state]) for process in found.processes]
    return {"system": render_to_string("system/state.html", {"system": found, "processes": processes})}


@live(lambda viewer: [Region(_system, (viewer.actor.allowed,), gap=1, refresh=0.1)])
def system_page(request: HttpRequest) -> HttpResponse:
    return render_page(request, "system/page.html", {})
