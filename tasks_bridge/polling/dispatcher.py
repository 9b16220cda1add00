"""Carries out claimed work on one event loop per worker, so that a slow server holds no thread."""

import asyncio
import contextlib
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Coroutine
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import aiohttp
from django.utils import timezone

from tasks_bridge import fingerprints, recorder
from tasks_bridge.background import background_loop
from tasks_bridge.batcher import Batcher
from tasks_bridge.client import http, visits
from tasks_bridge.client.survey import Survey
from tasks_bridge.client.visits import Visit
from tasks_bridge.database import reconnect, store_each, surviving_outages
from tasks_bridge.models import Action
from tasks_bridge.observations import NotSent, Observation
from tasks_bridge.polling import claims
from tasks_bridge.polling.errands import carry_out
from tasks_bridge.protocol.facts import ReadFailed
from tasks_bridge.pulse import Role, heart
from tasks_bridge.recorder import bulk
from tasks_bridge.schedule import LEASE, LONGEST_SERVER_PAUSE, TICK

logger = logging.getLogger(__name__)

POLLS_IN_FLIGHT = 16
ACTIONS_IN_FLIGHT = 16
# Work that has queued this long goes back to the database, well before its lease runs out.
LONGEST_QUEUE = 8.0
# Requests end this long before their lease does, so that no two workers have one in flight.
_LEASE_MARGIN = 2.0
_LONGEST_STOP = 5.0


def _reject(observation: Observation, error: Exception) -> None:
    logger.error("Couldn't record a %s, and will ask again", type(observation.fact).__name__, exc_info=error)


def _renew_token(server: int) -> None:
    # The SDK takes most of a second to import, and few installations use OAuth.
    from tasks_bridge.client import oauth

    try:
        with surviving_outages():
            oauth.renew(server)
    finally:
        reconnect()


class Lanes:
    """A queue for each server, with a cap on its requests in flight."""

    def __init__(self, in_flight: int) -> None:
        self._slots: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(in_flight))
        self._waiting: Counter[int] = Counter()
        self._lock = threading.Lock()

    def waiting(self) -> dict[int, int]:
        with self._lock:
            return dict(self._waiting)

    def count(self, server: int, change: int) -> None:
        with self._lock:
            self._waiting[server] += change

    async def enter(self, server: int) -> bool:
        slots = self._slots[server]
        try:
            async with asyncio.timeout(LONGEST_QUEUE if slots.locked() else None):
                return await slots.acquire()
        except TimeoutError:
            return False

    def leave(self, server: int) -> None:
        self._slots[server].release()


class Dispatcher:
    def __init__(self) -> None:
        self._loop = background_loop()
        self._outbox = Batcher("The poller", self._record, linger=0.03)
        # Apart from polls, so that a cancel never waits behind them.
        self._polls, self._actions = Lanes(POLLS_IN_FLIGHT), Lanes(ACTIONS_IN_FLIGHT)
        self._paused_until: dict[int, datetime] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._claiming = threading.Lock()
        self._is_stopping = False
        self._unrecorded_since: datetime | None = None

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return http.new_session(decompress=True)

    def dispatch_due(self) -> None:
        """Claims a batch of each kind of work, starts it, and returns without waiting."""
        with self._claiming:
            if self._is_stopping:
                return
            fingerprints.load_key()
            bulk.unfold_next()
            now, deadline = timezone.now(), self._loop.time() + LEASE.total_seconds() - _LEASE_MARGIN
            for action, visit in claims.claim_actions(now, self._actions.waiting()):
                self._actions.count(action.server_id, 1)
                self._loop.call_soon_threadsafe(self._start, self._act(action, visit, deadline))
            for survey in claims.claim_surveys(now):
                self._loop.call_soon_threadsafe(self._start, self._survey(survey))
            for server in claims.claim_renewals(now):
                threading.Thread(target=_renew_token, args=[server], name="token renewal", daemon=True).start()
            while due := claims.claim_polls(now, timedelta(seconds=TICK), self._polls.waiting()):
                for visit in due:
                    self._polls.count(visit.server, 1)
                self._loop.call_soon_threadsafe(self._start, *[self._poll(visit, deadline) for visit in due])
            heart.done_up_to(Role.POLLER, self._unrecorded_since or now)

    def stop(self) -> None:
        """Requests in flight get a little time, and the rest go back to the database for another worker."""
        with self._claiming:
            self._is_stopping = True
        asyncio.run_coroutine_threadsafe(self._wind_down(), self._loop).result()
        self._outbox.stop()

    async def _wind_down(self) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=_LONGEST_STOP)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._session.close()

    def _record(self, observations: list[Observation]) -> None:
        try:
            self._unrecorded_since = observations[0].at
            store_each(observations, recorder.record, _reject)
        except Exception:
            reconnect()
            raise
        self._unrecorded_since = None

    def _start(self, *work: Coroutine[Any, Any, None]) -> None:
        for coroutine in work:
            task = self._loop.create_task(coroutine)
            self._running.add(task)
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A request failed unexpectedly, and will be made again", exc_info=error)

    async def _poll(self, visit: Visit, deadline: float) -> None:
        observations = []
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await asyncio.sleep((visit.due_at - timezone.now()).total_seconds())
                    if await self._polls.enter(visit.server):
                        try:
                            observations = await self._poll_unless_paused(visit)
                        finally:
                            self._polls.leave(visit.server)
        except asyncio.CancelledError:
            pass
        finally:
            self._polls.count(visit.server, -1)
        unsent = Observation(visit.server, NotSent(), visit.due_at, timezone.now(), task=visit.task)
        # Past the deadline, the lease may be another worker's.
        self._outbox.put(observations or ([unsent] if self._loop.time() < deadline else []))

    async def _poll_unless_paused(self, visit: Visit) -> list[Observation]:
        paused_until = self._paused_until.get(visit.server)
        if self._is_stopping or (paused_until and timezone.now() < paused_until):
            return []
        observations = await visits.poll(self._session, visit)
        first = observations[0]
        if isinstance(first.fact, ReadFailed) and (wait := first.fact.failure.retry_after):
            self._paused_until[visit.server] = first.at + timedelta(seconds=min(wait, LONGEST_SERVER_PAUSE))
        return observations

    async def _act(self, action: Action, visit: Visit | None, deadline: float) -> None:
        server, is_started = action.server_id, False
        try:
            if await self._actions.enter(server):
                try:
                    if is_started := not self._is_stopping and self._loop.time() < deadline:
                        async for observations in carry_out(self._session, action, visit):
                            self._outbox.put(observations)
                finally:
                    self._actions.leave(server)
        finally:
            self._actions.count(server, -1)
            if not is_started and self._loop.time() < deadline:
                self._outbox.put([Observation(server, NotSent(), now := timezone.now(), now, action=action.pk)])

    async def _survey(self, survey: Survey) -> None:
        await survey.run(self._session)
        self._outbox.put(survey.observations)


_dispatcher: Dispatcher | None = None
_creating = threading.Lock()


def dispatcher() -> Dispatcher:
    global _dispatcher
    with _creating:
        _dispatcher = _dispatcher or Dispatcher()
        return _dispatcher


def stop_dispatcher() -> None:
    """For good: a tick that comes later claims nothing."""
    dispatcher().stop()
