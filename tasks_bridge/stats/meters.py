"""Counts in memory, and adds the counts to the database."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from tasks_bridge.storage.rows import execute_each

REQUESTS = "requests"
# A refusal is labelled with its block's id, and a tool's meters with its kind, outcome and name.
REFUSALS, TOOL_OUTCOMES, TOOL_SECONDS = "refusals", "tool_outcomes", "tool_seconds"
# Tasks and calls are counted apart, and these give each kind's meter.
OUTCOMES = {"task": "outcomes", "call": "call_outcomes"}
CANCELS = {"task": "cancels", "call": "call_cancels"}
SUM = "sum"
CODES = {status: f"{status // 100}xx" for status in range(1000)}
# A key is a meter's name, server and label.
Key = tuple[str, int, str]
_ADD = """INSERT INTO tasks_bridge_meter (name, server, label, value) VALUES (%s, %s, %s, %s)
    ON CONFLICT (name, server, label) DO UPDATE SET value = tasks_bridge_meter.value + excluded.value"""


class Histogram(NamedTuple):
    name: str
    bounds: tuple[float, ...]
    labels: tuple[str, ...]


def _histogram(name: str, *bounds: float) -> Histogram:
    return Histogram(name, bounds, (*(str(float(bound)) for bound in bounds), "+Inf"))


DURATION = {
    "task": _histogram("duration", 1, 5, 15, 60, 300, 900, 3600, 14400, 86400),
    "call": _histogram("call_duration", 0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 3600),
}
LATENCY = _histogram("latency", 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Meters:
    def __init__(self) -> None:
        self._totals: dict[Key, float] = defaultdict(float)

    def count(self, name: str, server: int, label: str, amount: float = 1) -> None:
        self._totals[name, server, label] += amount

    def observe(self, histogram: Histogram, server: int, seconds: float) -> None:
        name, bounds, labels = histogram
        self._totals[name, server, labels[bisect_left(bounds, seconds)]] += 1
        self._totals[name, server, SUM] += seconds

    def take(self) -> list[tuple[str, int, str, float]]:
        """Returns the counts since the last call, in order, because other processes lock the same rows."""
        totals, self._totals = self._totals, defaultdict(float)
        return [(*key, amount) for key, amount in sorted(totals.items()) if amount]

    def store(self) -> None:
        """Adds the counts to the database. If the transaction fails, they go with it, as their batch does."""
        if amounts := self.take():
            execute_each(_ADD, amounts)


# This process's gateway counts here, and puts the counts into its journal.
traffic = Meters()
