"""Hides what a server's own RE2 patterns match."""

from collections.abc import Iterable, Sequence
from typing import Any

import re2

from tasks_bridge.protocol.jsontext import storable
from tasks_bridge.protocol.redaction.values import REDACTED


class OwnPatterns:
    """Applies compiled patterns in order. One pass over a text says which of them are worth applying."""

    def __init__(self, patterns: Sequence[Any]) -> None:
        self._patterns = patterns
        options = re2.Options()
        options.log_errors = False
        self._all = re2.Set.SearchSet(options)
        # A set that runs out of memory reports no match, so it also gets a pattern that always matches.
        for pattern in (*(each.pattern for each in patterns), "^"):
            self._all.Add(pattern)
        try:
            self._all.Compile()
        except re2.error:
            # Each fits in memory, but together they don't.
            self._all = None

    def hide(self, text: str) -> str:
        # Text that is already redacted is left alone.
        parts, first = storable(text).split(REDACTED), 0
        # Hiding one match can make another, where a pattern is anchored, so the set is asked again each time.
        while (index := min((each for each in self._matching(parts) if each >= first), default=None)) is not None:
            parts = REDACTED.join(self._patterns[index].sub(REDACTED, part) for part in parts).split(REDACTED)
            first = index + 1
        return REDACTED.join(parts)

    def _matching(self, parts: list[str]) -> Iterable[int]:
        matching = set[int]()
        for part in parts:
            if not (found := self._all and self._all.Match(part)):
                return range(len(self._patterns))
            matching.update(found)
        return matching - {len(self._patterns)}
