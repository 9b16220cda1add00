"""Hides what a server's own RE2 patterns match."""

from collections.abc import Sequence
from typing import Any

import re2

from tasks_bridge.protocol.jsontext import storable
from tasks_bridge.protocol.redaction.values import REDACTED

# On a longer text, calling each pattern costs little beside reading it, and a set can be far slower than its members.
_SHORT = 500


class OwnPatterns:
    """Applies compiled patterns in order. One pass over a short text says which of them are worth applying."""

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
        parts, is_short = storable(text).split(REDACTED), len(text) <= _SHORT
        waiting = self._matching(parts) if is_short else [*range(len(self._patterns))]
        while waiting:
            index = waiting.pop(0)
            parts = REDACTED.join(self._patterns[index].sub(REDACTED, part) for part in parts).split(REDACTED)
            if is_short:
                # Hiding one match can make another, where a pattern is anchored.
                waiting = [later for later in self._matching(parts) if later > index]
        return REDACTED.join(parts)

    def _matching(self, parts: list[str]) -> list[int]:
        """Returns the indexes of the patterns that may match, in order."""
        matching = set[int]()
        for part in parts:
            if not (found := self._all and self._all.Match(part)):
                return [*range(len(self._patterns))]
            matching.update(found)
        return sorted(matching - {len(self._patterns)})
