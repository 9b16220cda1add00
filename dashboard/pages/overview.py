from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.display import charts
from dashboard.display.rows import task_rows
from dashboard.live.regions import Fragments, Region, Viewer, live, render_page
from dashboard.pages.servers import server_summaries
from dashboard.public import client_configuration
from tasks_bridge.models import Agent, Attention, Outcome, Server, Tally, Task
from tasks_bridge.periods import PERIODS
from tasks_bridge.search.facets import attention_counts
from tasks_bridge.statistics import statistics

DEFAULT_PERIOD = "1h"
STUCK_SHOWN = 6
TOOLS_SHOWN = 30


def _period(viewer_query: object) -> str:
    return viewer_query if isinstance(viewer_query, str) and viewer_query in PERIODS else DEFAULT_PERIOD


def _stuck(operates: bool) -> Fragments:
    counts = attention_counts()
    oldest = list(
        Task.objects.filter(attention__gt=0).order_by("created_at").values_list("pk", flat=True)[:STUCK_SHOWN]
    )
    context = {
        "stuck": counts["any"],
        "reasons": [(reason, counts[reason]) for reason in Attention if counts[reason]],
        "more": counts["any"] - len(oldest),
        "down": Server.objects.current().exclude(problem=""),
        "snoozed": Task.objects.filter(snoozed_until__isnull=False).count(),
    }
    return {"attention": render_to_string("overview/attention.html", context), "rows": task_rows(oldest, operates)}


def _now() -> Fragments:
    by_status = dict(Tally.objects.filter(outcome="", count__gt=0).values_list("status").annotate(Sum("count")))
    context = {
        "live": sum(by_status.values()),
        "by_status": by_status,
        "servers": server_summaries(),
        "has_tasks": Task.objects.exists(),
    }
    return {"now": render_to_string("overview/now.html", context)}


def _history(name: str) -> Fragments:
    period = PERIODS[name]
    found = statistics(period, timezone.now())
    context = {
        "period": period,
        "ended": charts.ended_between(min(found.buckets)),
        "overall": found.overall,
        "outcomes": [(outcome, found.overall.outcomes.get(outcome, 0)) for outcome in Outcome],
        "throughput": charts.throughput_chart(period, found.buckets),
        "durations": charts.duration_chart(period, found.buckets),
        "tools": [(*key, figures) for key, figures in found.tools.items()][:TOOLS_SHOWN],
        "more_tools": len(found.tools) - TOOLS_SHOWN,
    }
    return {"history": render_to_string("overview/history.html", context)}


def _regions(viewer: Viewer) -> list[Region]:
    history = Region(_history, (_period(viewer.query.get("period")),), gap=1, refresh=10)
    return [Region(_stuck, (viewer.actor.operates,), gap=0.3), Region(_now, gap=0.3), history]


@live(_regions)
def overview(request: HttpRequest) -> HttpResponse:
    context: dict[str, object] = {"periods": PERIODS, "chosen": _period(request.GET.get("period"))}
    if not Task.objects.exists():
        servers = list(Server.objects.current().values_list("name", flat=True))
        has_agent = Agent.objects.filter(revoked_at=None).exists()
        context["setup"] = {"servers": servers, "has_agent": has_agent, **client_configuration(request, servers)}
    return render_page(request, "overview/page.html", context)
