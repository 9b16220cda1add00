"""Remembers, within bounds, what was lately reported, so that it isn't reported again."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from tasks_bridge import limits, schedule
from tasks_bridge.protocol import facts

Kept = TypeVar("Kept")
_REMEMBERED = 10_000
_REMEMBERED_BYTES = 32 * limits.MIB
_READING_EVERY = 2.0
_INLINE_EVERY = 60.0


class Recent(dict[Hashable, Kept]):
    """Forgets its oldest entries, to stay within a number and a size."""

    def __init__(self) -> None:
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._size = 0

    def remember(self, key: Hashable, value: Kept, size: int = 0) -> None:
        self._size += size - self._sizes.pop(key, 0)
        self[key], self._sizes[key] = value, size
        while len(self) > _REMEMBERED or self._size > _REMEMBERED_BYTES:
            self.take(next(iter(self._sizes)))

    def take(self, key: Hashable) -> Kept | None:
        self._size -= self._sizes.pop(key, 0)
        return self.pop(key, None)


class News:
    def __init__(self) -> None:
        self._reported: Recent[tuple[object, float]] = Recent()

    def is_news(self, subject: Hashable, state: object, every: float) -> bool:
        last, now = self._reported.get(subject), time.monotonic()
        if last and last[0] == state and now - last[1] < every:
            return False
        self._reported.remember(subject, (state, now))
        return True

    def is_repeat(self, server: int, caller: Hashable, fact: facts.AnyFact) -> bool:
        """Some agents ask far more often than the server suggests, and mostly hear the same."""
        if isinstance(fact, facts.RanInline):
            return not self.is_news((server, caller, fact.tool), None, _INLINE_EVERY)
        if not isinstance(fact, facts.Seen):
            return False
        said, subject = fact.snapshot, (server, fact.wire_id)
        if fact.route is not facts.Route.READ:
            self._reported.take(subject)
            return False
        state = (caller, said.status, said.message, said.created_at, said.ttl, said.poll_hint, said.input_requests)
        lasts = 0 if said.is_terminal else min(schedule.hinted(said.poll_hint, said.ttl) / 2, _READING_EVERY)
        return not self.is_news(subject, hash(state), lasts)
