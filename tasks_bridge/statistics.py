"""The overview's figures."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from tasks_bridge.figures import Figures, load_figures
from tasks_bridge.models import Rollup
from tasks_bridge.periods import Period
from tasks_bridge.scope import Scope


class Statistics(NamedTuple):
    # By Unix time, oldest first, with empty buckets too.
    buckets: dict[int, Figures]
    # By server and tool.
    tools: dict[tuple[str, str], Figures]
    overall: Figures


def statistics(scope: Scope, period: Period, now: datetime) -> Statistics:
    starts = period.starts(now)
    buckets = {start: Figures() for start in starts}
    tools: dict[tuple[str, str], Figures] = defaultdict(Figures)
    rollups = scope.rows(Rollup).filter(span=period.span, start__range=(starts[0], starts[-1]))
    for start, server, tool, text in rollups.values_list("start", "server__name", "tool", "figures"):
        figures = load_figures(text)
        buckets[start].add(figures)
        tools[server, tool].add(figures)
    overall = Figures()
    for figures in buckets.values():
        overall.add(figures)
    busiest = sorted(tools.items(), key=lambda item: (-item[1].total, item[0]))
    return Statistics(buckets, {key: figures for key, figures in busiest if figures.total}, overall)
