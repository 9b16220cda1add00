from datetime import timedelta

from django.conf import settings
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.accounts.actors import actor_of
from dashboard.display import charts
from dashboard.display.rows import task_rows
from dashboard.live.regions import Fragments, Region, Viewer, live, render_page
from dashboard.pages.servers import server_summaries
from dashboard.public import client_configuration, public_url
from tasks_bridge.actions.gate import Actor
from tasks_bridge.models import Agent, Attention, Outcome, Tally, Task
from tasks_bridge.periods import PERIODS
from tasks_bridge.protocol.facts import Trouble
from tasks_bridge.scope import Scope
from tasks_bridge.search.facets import attention_counts
from tasks_bridge.search.finding import stuck
from tasks_bridge.statistics import statistics

DEFAULT_PERIOD = "15m" if settings.DEMO else "1h"
_LATELY = timedelta(minutes=15)
STUCK_SHOWN = 6
TOOLS_SHOWN = 30


def _period(asked: str | None) -> str:
    return asked if asked in PERIODS else DEFAULT_PERIOD


def _stuck(actor: Actor) -> Fragments:
    scope = actor.scope
    counts = attention_counts(scope.rows(Task))
    oldest = list(stuck(scope.rows(Task)).order_by("created_at").values_list("pk", flat=True)[:STUCK_SHOWN])
    context = {
        "stuck": counts["any"],
        "reasons": [(reason, counts[reason]) for reason in Attention if counts[reason]],
        "more": counts["any"] - len(oldest),
        "down": scope.servers().exclude(problem=""),
        "failing": scope.servers()
        .filter(problem="")
        .exclude(check_trouble__in=("", Trouble.UNAUTHORISED), oauth_problem=""),
        "lost": scope.rows(Task).filter(outcome=Outcome.LOST, ended_at__gte=timezone.now() - _LATELY).count(),
        "snoozed": scope.rows(Task).filter(snoozed_until__isnull=False).count(),
    }
    return {"attention": render_to_string("overview/attention.html", context), "rows": task_rows(actor, oldest)}


def _now(scope: Scope) -> Fragments:
    by_status = dict(scope.rows(Tally).filter(outcome="", count__gt=0).values_list("status").annotate(Sum("count")))
    context = {
        "live": sum(by_status.values()),
        "by_status": by_status,
        "servers": server_summaries(scope),
        "has_tasks": scope.rows(Task).exists(),
    }
    return {"now": render_to_string("overview/now.html", context)}


def _history(scope: Scope, name: str) -> Fragments:
    period = PERIODS[name]
    found = statistics(scope, period, timezone.now())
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
    history = Region(
        _history,
        (
            viewer.actor.scope,
            _period(viewer.query.get("period")),
        ),
        gap=1,
        refresh=10,
    )
    return [Region(_stuck, (viewer.actor,), gap=0.3), Region(_now, (viewer.actor.scope,), gap=0.3), history]


@live(_regions)
def overview(request: HttpRequest) -> HttpResponse:
    context: dict[str, object] = {"periods": PERIODS, "chosen": _period(request.GET.get("period"))}
    scope = actor_of(request).scope
    if not scope.rows(Task).exists():
        servers = list(scope.servers())
        has_agent = Agent.objects.filter(revoked_at=None).exists()
        context["setup"] = {
            "servers": servers,
            "has_agent": has_agent,
            **client_configuration(public_url(request, ""), servers),
        }
    return render_page(request, "overview/page.html", context)
