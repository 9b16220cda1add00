"""Drops facts that only repeat what was lately reported."""

import time
from collections.abc import Hashable

from tasks_bridge import schedule
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.protocol import facts

_READING_EVERY = 2.0
_INLINE_EVERY = 60.0


class RepeatFilter:
    def __init__(self) -> None:
        self._reported: BoundedCache[tuple[object, float]] = BoundedCache()

    def is_new_state(self, subject: Hashable, state: object, every: float) -> bool:
        last, now = self._reported.get(subject), time.monotonic()
        if last and last[0] == state and now - last[1] < every:
            return False
        self._reported.remember(subject, (state, now))
        return True

    def is_repeat(self, server: int, caller: Hashable, fact: facts.AnyFact) -> bool:
        """Some agents ask far more often than the server suggests, and mostly hear the same."""
        if isinstance(fact, facts.RanInline):
            return not self.is_new_state((server, caller, fact.tool), None, _INLINE_EVERY)
        if not isinstance(fact, facts.Seen):
            return False
        snapshot, subject = fact.snapshot, (server, fact.wire_id)
        if fact.route is not facts.Route.READ:
            self._reported.take(subject)
            return False
        state = (
            caller,
            snapshot.status,
            snapshot.message,
            snapshot.created_at,
            snapshot.ttl,
            snapshot.poll_hint,
            snapshot.input_requests,
        )
        lasts = (
            0 if snapshot.is_terminal else min(schedule.hinted(snapshot.poll_hint, snapshot.ttl) / 2, _READING_EVERY)
        )
        return not self.is_new_state(subject, hash(state), lasts)
