"""What every page shows: the count of stuck tasks, and a warning when Tasklens isn't watching."""

from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.live.regions import Fragments, Region, Viewer, on_every_page
from tasks_bridge import pulse
from tasks_bridge.models import Task
from tasks_bridge.scope import Scope
from tasks_bridge.search.finding import stuck

_BLIND = {
    pulse.Role.POLLER: "Tasklens isn't polling servers or sending cancels: its worker or beat has stopped.",
    pulse.Role.GATEWAY: "Tasklens is behind with recording agents' traffic, so new tasks may be missing.",
}


def _chrome(scope: Scope) -> Fragments:
    now, beats = timezone.now(), pulse.last_beats()
    blind = [
        (words, beats.get(role))
        for role, words in _BLIND.items()
        if role not in beats or now - beats[role] > pulse.SILENCE
    ]
    count = stuck(scope.rows(Task)).count()
    return {
        "stuck-count": f"{count:,}" if count else "",
        "blind": render_to_string("parts/blind.html", {"blind": blind, "problems": pulse.problems(now)}).strip(),
    }


@on_every_page
def chrome(viewer: Viewer) -> list[Region]:
    return [Region(_chrome, (viewer.actor.scope,), gap=0.5, refresh=2)]
