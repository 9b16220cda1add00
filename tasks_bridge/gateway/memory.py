"""What the exchanges of one process share."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from tasks_bridge import limits
from tasks_bridge.gateway.journal import Journal
from tasks_bridge.observations import Caller
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.jsontext import Json

Kept = TypeVar("Kept")
_REMEMBERED = 10_000
_REMEMBERED_BYTES = 32 * limits.MIB


class Recent(dict[Hashable, Kept]):
    """Forgets its oldest entries, to stay within a number and a size."""

    def __init__(self) -> None:
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._size = 0

    def remember(self, key: Hashable, value: Kept, size: int = 0) -> None:
        self._size += size - self._sizes.pop(key, 0)
        self[key], self._sizes[key] = value, size
        while len(self) > _REMEMBERED or self._size > _REMEMBERED_BYTES:
            oldest, freed = self._sizes.popitem(last=False)
            self._size -= freed
            del self[oldest]


@dataclass
class Memory:
    journal: Journal
    # By server, session and SSE event id: the requests that a stream resumed from there may answer.
    resumable: Recent[Conversation] = field(default_factory=Recent)
    # Which agent made a session or a task, until the database knows it too.
    owners: Recent[int] = field(default_factory=Recent)
    # With the protocol version and capabilities that each was made for.
    callers: Recent[tuple[str, Json, Caller]] = field(default_factory=Recent)
    _reported: Recent[tuple[object, float]] = field(default_factory=Recent)

    def forget(self, subject: Hashable) -> None:
        if subject in self._reported:
            self._reported[subject] = (None, 0)

    def is_news(self, subject: Hashable, state: object, every: float) -> bool:
        last, now = self._reported.get(subject), time.monotonic()
        if last and last[0] == state and now - last[1] < every:
            return False
        self._reported.remember(subject, (state, now))
        return True
