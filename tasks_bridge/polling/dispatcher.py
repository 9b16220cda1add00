"""Carries out claimed work on one event loop per worker, so that a slow server holds no thread."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Coroutine
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import aiohttp
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.audit import fingerprints
from tasks_bridge.capture.observations import NotSent, Observation
from tasks_bridge.client import task_requests
from tasks_bridge.client.health_check import HealthCheck
from tasks_bridge.client.task_requests import RemoteTask
from tasks_bridge.common.background_loop import background_loop
from tasks_bridge.common.batcher import USUAL_LINGER, Batcher
from tasks_bridge.health.heartbeats import Role, heartbeat_sender
from tasks_bridge.models import HeldSession
from tasks_bridge.network import http
from tasks_bridge.polling import claims, close_sessions
from tasks_bridge.polling.claims import ClaimedAction
from tasks_bridge.polling.send_actions import send_action
from tasks_bridge.polling.server_queues import ServerQueues
from tasks_bridge.protocol.facts import ReadFailed, Seen, Trouble
from tasks_bridge.recorder import bulk, holders
from tasks_bridge.schedule import LONGEST_SERVER_PAUSE, TICK, hinted
from tasks_bridge.storage.transactions import reconnect, start_thread, store_each

# The SDK takes most of a second to import, and few installations use OAuth.
lazy from tasks_bridge.client import oauth

logger = logging.getLogger(__name__)

POLLS_IN_FLIGHT = 16
ACTIONS_IN_FLIGHT = 16
# Polls that fall due within this many seconds go out together. Waking for each one costs more than the poll.
_SLOT = 0.1
# A stop waits this many seconds for each kind. A poll can be repeated, but the reply to a run can't be asked for again.
_POLLS_STOP, _ACTIONS_STOP = 5.0, 30.0
# Each transaction reads and writes the rows of its servers and tools, so routine readings wait this long to share one.
_ROUTINE_LINGER = 0.4
_UNTIL_RECORDED = timedelta(seconds=1)
_FURTHEST_BEHIND = timedelta(seconds=2)


def _reject(observation: Observation, error: Exception) -> None:
    logger.error("Couldn't record a %s, and will ask again", type(observation.fact).__name__, exc_info=error)
    if observation.task:
        # What was recorded of the same poll may have made it due at once, and the server would be asked without end.
        claims.postpone_poll(observation.task, timezone.now())


def _is_routine(remote_task: RemoteTask, reading: Observation) -> bool:
    """Nobody waits for the reading, and the next one won't be due before it is recorded."""
    if remote_task.is_needed or not isinstance(reading.fact, Seen):
        return False
    snapshot = reading.fact.snapshot
    return snapshot.status == "working" and hinted(snapshot.poll_hint, snapshot.ttl) > _ROUTINE_LINGER + TICK


def _renew_token(server: int) -> None:
    oauth.renew(server)


async def _finish(tasks: set[asyncio.Task[None]], deadline: float) -> None:
    if tasks:
        _, unfinished = await asyncio.wait(tasks, timeout=max(deadline - time.monotonic(), 0))
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)


class Dispatcher:
    def __init__(self) -> None:
        self._loop = background_loop()
        self._outbox = Batcher("The poller", self._record)
        self._polls = ServerQueues(POLLS_IN_FLIGHT, claims.POLLS_WAITING, self._poll, self._give_poll_back)
        # Actions are queued apart from polls, so that a cancel never waits behind them.
        self._actions = ServerQueues(
            ACTIONS_IN_FLIGHT, claims.ACTIONS_WAITING, self._send_action, self._give_action_back
        )
        # These pauses hold back claimed polls until the recorder has postponed them. A key is a server, or a server and
        # a credential.
        self._paused_until: dict[int | tuple[int, str], datetime] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._claiming = threading.Lock()
        self._unrecorded_since: datetime | None = None

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return http.new_session(decompress=True)

    @property
    def _is_behind(self) -> bool:
        """More polls would pile their replies up, until their leases ended and they were all sent again."""
        since = self._unrecorded_since
        return since is not None and timezone.now() - since > _FURTHEST_BEHIND

    def dispatch_due(self) -> claims.Due | None:
        """Claims a batch of each kind of work, starts it, and returns without waiting."""
        with self._claiming:
            if self._polls.is_closed:
                return None
            fingerprints.load_key()
            now, claimed_at = timezone.now(), time.monotonic()
            due = claims.what_is_due(now)
            if due.bulk_cancels:
                bulk.expand_next()
            for hold in close_sessions.claim_releases(now) if due.holds else ():
                self._start(self._release(hold))
            if due.actions or due.bulk_cancels or due.holds:
                now, claimed_at = timezone.now(), time.monotonic()
                claimed_actions = claims.claim_actions(now, self._actions.room())
                self._actions.claim(action.server_id for action, _ in claimed_actions)
                self._start(self._queue_actions(claimed_actions, claimed_at))
            for health_check in claims.claim_health_checks(now) if due.health_checks else ():
                self._start(self._check_health(health_check))
            for server in claims.claim_renewals(now) if due.renewals else ():
                start_thread("token renewal", partial(_renew_token, server))
            if due.polls and not self._is_behind and (polls := claims.claim_polls(now, self._polls.room())):
                self._polls.claim(remote_task.server for remote_task in polls)
                self._start(self._queue_polls(polls, claimed_at))
            if due.calls:
                holders.check_silent(now)
            heartbeat_sender.done_up_to(Role.POLLER, self._unrecorded_since or now)
            return due

    def stop(self) -> None:
        """Requests in flight get a little time, and the rest go back to the database for another worker."""
        self._polls.is_closed = self._actions.is_closed = True
        # A claim that is under way may hang with the database.
        if self._claiming.acquire(timeout=1):
            self._claiming.release()
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._outbox.stop()

    async def _shut_down(self) -> None:
        started = time.monotonic()
        await _finish(self._running, started + _POLLS_STOP)
        await _finish(self._polls.runners, started + _POLLS_STOP)
        await _finish(self._actions.runners, started + _ACTIONS_STOP)
        await self._session.close()

    def _record(self, observations: list[Observation]) -> None:
        try:
            self._unrecorded_since = observations[0].at
            store_each(observations, recorder.record, _reject)
        except Exception:
            reconnect()
            raise
        self._unrecorded_since = None

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def start() -> None:
            self._running.add(task := self._loop.create_task(work))
            task.add_done_callback(self._finished)

        self._loop.call_soon_threadsafe(start)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A request failed unexpectedly, and will be made again", exc_info=error)

    async def _queue_polls(self, polls: list[RemoteTask], claimed_at: float) -> None:
        for slot, together in groupby(polls, lambda remote_task: math.ceil(remote_task.due_at.timestamp() / _SLOT)):
            await asyncio.sleep(slot * _SLOT - time.time())
            for remote_task in together:
                self._polls.add(remote_task.server, remote_task, claimed_at)

    async def _poll(self, remote_task: RemoteTask) -> None:
        observations = []
        try:
            if not (self._paused_until and self._is_paused(remote_task)):
                observations = await task_requests.poll(self._session, remote_task)
        except asyncio.CancelledError:
            pass
        if not observations:
            return self._give_poll_back(remote_task)
        first = observations[0]
        failure = first.fact.failure if isinstance(first.fact, ReadFailed) else None
        if failure and failure.kind is Trouble.RATE_LIMITED:
            self._paused_until[remote_task.server, remote_task.credential] = first.at + _UNTIL_RECORDED
        elif failure and failure.kind is Trouble.BUSY and failure.retry_after:
            pause = min(failure.retry_after, LONGEST_SERVER_PAUSE)
            self._paused_until[remote_task.server] = first.at + timedelta(seconds=pause)
        self._outbox.put(observations, _ROUTINE_LINGER if _is_routine(remote_task, first) else USUAL_LINGER)

    def _is_paused(self, remote_task: RemoteTask) -> bool:
        now = timezone.now()
        paused = self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        return remote_task.server in paused or (
            (remote_task.server, remote_task.credential) in paused and not remote_task.is_needed
        )

    def _give_poll_back(self, remote_task: RemoteTask) -> None:
        self._outbox.put(
            [Observation(remote_task.server, NotSent(), remote_task.due_at, timezone.now(), task=remote_task.task)]
        )

    async def _queue_actions(self, claimed_actions: list[ClaimedAction], claimed_at: float) -> None:
        for claimed_action in claimed_actions:
            self._actions.add(claimed_action[0].server_id, claimed_action, claimed_at)

    async def _send_action(self, claimed_action: ClaimedAction) -> None:
        async for observations in send_action(self._session, *claimed_action):
            self._outbox.put(observations)

    def _give_action_back(self, claimed_action: ClaimedAction) -> None:
        action, now = claimed_action[0], timezone.now()
        self._outbox.put([Observation(action.server_id, NotSent(), now, now, action=action.pk)])

    async def _release(self, hold: HeldSession) -> None:
        self._outbox.put([await close_sessions.release(self._session, hold)])

    async def _check_health(self, health_check: HealthCheck) -> None:
        await health_check.run(self._session)
        self._outbox.put(health_check.observations)


_dispatcher: Dispatcher | None = None
_creating = threading.Lock()


def dispatcher() -> Dispatcher:
    global _dispatcher
    with _creating:
        _dispatcher = _dispatcher or Dispatcher()
        return _dispatcher


def stop_dispatcher() -> None:
    """Stops the dispatcher for good: a tick that comes later claims nothing."""
    dispatcher().stop()
