"""Outcomes and durations of a set of tasks, in a form that can be added up."""

import math
from typing import Self

import msgspec

# Each bin of durations is a tenth wider than the one before, and is represented by its mean.
_BIN_WIDTH = math.log(1.1)


class Figures(msgspec.Struct, array_like=True):
    outcomes: dict[str, int] = {}
    # Successful runs only: by bin, how many and their total seconds.
    runs: dict[int, int] = {}
    seconds: dict[int, float] = {}

    @property
    def total(self) -> int:
        return sum(self.outcomes.values())

    @property
    def errors(self) -> int:
        return self.outcomes.get("failed", 0) + self.outcomes.get("tool_error", 0)

    @property
    def error_percent(self) -> float:
        return 100 * self.errors / self.total if self.total else 0

    @property
    def p50(self) -> float | None:
        return self._percentile(0.5)

    @property
    def p95(self) -> float | None:
        return self._percentile(0.95)

    def count(self, outcome: str, duration: float | None, sign: int) -> None:
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + sign
        if outcome == "succeeded" and duration is not None:
            index = math.floor(math.log(max(duration, 0.001)) / _BIN_WIDTH)
            self.runs[index] = self.runs.get(index, 0) + sign
            self.seconds[index] = round(self.seconds.get(index, 0) + sign * duration, 3)

    def add(self, other: Self) -> Self:
        outcomes, runs, seconds = self.outcomes, self.runs, self.seconds
        for outcome, count in other.outcomes.items():
            outcomes[outcome] = outcomes.get(outcome, 0) + count
        for index, count in other.runs.items():
            runs[index] = runs.get(index, 0) + count
            seconds[index] = seconds.get(index, 0) + other.seconds[index]
        return self

    def _percentile(self, share: float) -> float | None:
        rank = math.ceil(share * sum(self.runs.values()))
        for index, count in sorted(self.runs.items()):
            rank -= count
            if count and rank <= 0:
                return self.seconds[index] / count
        return None

    def dump(self) -> str:
        self.seconds = {index: round(seconds, 3) for index, seconds in self.seconds.items()}
        return msgspec.json.encode(self).decode()


load_figures = msgspec.json.Decoder(Figures).decode
