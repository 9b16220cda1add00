"""Keeps a queue for each server, with caps on its requests in flight and on the work that is claimed for it."""

import asyncio
import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable

from django.conf import settings

logger = logging.getLogger(__name__)

# Work that has waited this long since its claim goes back to the database, so none is in flight when its lease ends.
LONGEST_QUEUE = settings.LEASE.total_seconds() / 5
_LAST_RETURN = settings.LEASE.total_seconds() - 2
# A server or a worker is slow once a job has waited this many seconds, and is taken to be so for a while after.
_LONG_WAIT, _SLOW_FOR = 2.0, 60.0


class ServerQueues[Job]:
    def __init__(
        self, in_flight: int, most_claimed: int, run: Callable[[Job], Awaitable[None]], give_back: Callable[[Job], None]
    ) -> None:
        self.is_closed = False
        self.runners: set[asyncio.Task[None]] = set()
        self._in_flight, self._most_claimed, self._run, self._give_back = in_flight, most_claimed, run, give_back
        self._queues: dict[int, deque[tuple[Job, float]]] = defaultdict(deque)
        self._running: Counter[int] = Counter()
        self._claimed: Counter[int] = Counter()
        self._slow_until: dict[int, float] = {}
        self._finished_at: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=most_claimed))
        self._lock = threading.Lock()

    def claim(self, servers: Iterable[int]) -> None:
        """Counts one more job for each of `servers`. This and `room` are thread-safe."""
        with self._lock:
            self._claimed.update(servers)

    def room(self) -> dict[int, int]:
        """Returns how many more jobs each server can take. One that has never had any is left out."""
        with self._lock:
            return {server: self._limit(server) - claimed for server, claimed in self._claimed.items()}

    def _limit(self, server: int) -> int:
        """A slow queue gets only what it can soon finish. The rest would be given back, which is work too."""
        if (now := time.monotonic()) > self._slow_until.get(server, 0):
            return self._most_claimed
        finished_at = self._finished_at[server]
        while finished_at and finished_at[0] < now - _LONG_WAIT:
            finished_at.popleft()
        return min(2 * self._in_flight + len(finished_at), self._most_claimed)

    def add(self, server: int, job: Job, claimed_at: float) -> None:
        self._queues[server].append((job, claimed_at))
        if self._running[server] < self._in_flight:
            self._running[server] += 1
            self.runners.add(runner := asyncio.create_task(self._drain(server)))
            runner.add_done_callback(self.runners.discard)

    async def _drain(self, server: int) -> None:
        queue = self._queues[server]
        while queue:
            job, claimed_at = queue.popleft()
            waited = time.monotonic() - claimed_at
            if waited > _LONG_WAIT:
                self._slow_until[server] = time.monotonic() + _SLOW_FOR
            is_sent = waited < LONGEST_QUEUE and not self.is_closed
            try:
                if is_sent:
                    await self._run(job)
                elif waited < _LAST_RETURN:
                    self._give_back(job)
            except asyncio.CancelledError:
                # Only a stop cancels us, and what is still queued has yet to be given back.
                assert self.is_closed
            except Exception:
                logger.exception("A request failed unexpectedly, and will be made again")
            with self._lock:
                self._claimed[server] -= 1
                if is_sent:
                    self._finished_at[server].append(time.monotonic())
        self._running[server] -= 1
