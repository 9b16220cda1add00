"""Moves the gateway's journal into the database."""

import logging
import socket
import sqlite3
import time
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from django.utils import timezone

from tasks_bridge import audit, recorder
from tasks_bridge.capture import observations
from tasks_bridge.capture.journal import Batch, Entry, Journal, drain
from tasks_bridge.common.node import node
from tasks_bridge.common.threads import PeriodicThread
from tasks_bridge.health.heartbeats import Role, heartbeat_sender
from tasks_bridge.ingest.exactly_once import record_entries
from tasks_bridge.ingest.overtaking import Overtaking
from tasks_bridge.storage.transactions import UNAVAILABLE, reconnect, store_each, surviving_outages

logger = logging.getLogger(__name__)

# Batches start this many seconds apart at least. That makes far fewer transactions and renderings of open pages, and is
# too short to see.
_BATCH_EVERY = 0.09
_PAUSE_AFTER_FAILURE = 0.5
_LONGEST_STOP = 8
_GATEWAY_SILENCE = 4
LOST = "%d observations are lost: neither the journal nor the database took them."


class Drained(NamedTuple):
    entries: int
    has_more: bool
    # All that was journalled before this time is in the database.
    up_to: datetime | None


def drain_once(journal: Journal, overtaking: Overtaking | None = None) -> Drained:
    started, recorded = timezone.now(), list[observations.Observation]()

    def record(batch: Batch) -> None:
        recorded.extend(record_entries(batch.entries, observations.decode, partial(_set_aside, journal), may_park=True))

    batch = drain(journal, record)
    if overtaking and batch.has_more:
        overtaking.record_ahead(journal, batch.entries)
    latest = recorded[-1].at if recorded else None
    return Drained(len(batch.entries), batch.has_more, latest if batch.has_more else started)


def drain_all(journal: Journal) -> None:
    while drain_once(journal).has_more:
        pass


def _set_aside(journal: Journal, entry: Entry, error: Exception) -> None:
    if journal.set_aside(entry, repr(error)):
        detail = f"Journal entry {entry.id} couldn't be recorded. `tasklens journal list` there shows it."
        logger.error(detail, exc_info=error)
        audit.log(actor="tasklens", action="history.gap", target=f"web node {socket.gethostname()}", detail=detail)


class Drainer:
    def __init__(self, path: Path) -> None:
        # A gateway that stops leaves here what its journal wouldn't take.
        self.unwritten: list[bytes] = []
        self._path = path
        self._journal: Journal | None = None
        self._overtaking = Overtaking()
        self._is_failing, self._next_batch_at = False, 0.0
        self._thread = PeriodicThread("journal drainer", self._linger_and_drain, 1, wake=node.journal_written)
        self._thread.start()

    def stop(self) -> None:
        """Drains what is left first, because this node may never run again."""
        self._thread.stop(self._finish, _LONGEST_STOP)
        if self.unwritten:
            logger.error(LOST, len(self.unwritten))

    def _linger_and_drain(self) -> None:
        time.sleep(_PAUSE_AFTER_FAILURE if self._is_failing else max(self._next_batch_at - time.monotonic(), 0))
        self._next_batch_at = time.monotonic() + _BATCH_EVERY
        node.journal_written.clear()
        self._drain()
        if self.unwritten:
            self._finish()

    def _drain(self) -> None:
        while self._drain_a_batch():
            pass

    def _finish(self) -> None:
        self._drain()
        with surviving_outages():
            store_each(
                self.unwritten,
                lambda bodies: recorder.record([observations.decode(body) for body in bodies]),
                lambda _, error: logger.error("An observation is lost", exc_info=error),
            )

    def _drain_a_batch(self) -> bool:
        """Returns True if there is more to do at once."""
        status = heartbeat_sender.status(Role.GATEWAY)
        try:
            journal = self._journal = self._journal or Journal(self._path)
            try:
                drained = drain_once(journal, self._overtaking)
            finally:
                status.journal, status.backlog, status.set_aside = journal.contents()
        except Exception as error:
            if not self._is_failing:
                is_expected = isinstance(error, (sqlite3.Error, *UNAVAILABLE))
                logger.error("Can't record; the journal keeps everything: %s", error, exc_info=not is_expected)
            self._is_failing = True
            status.problem = node.status.journal_problem or (str(error) if isinstance(error, sqlite3.Error) else "")
            reconnect()
            return False
        self._is_failing, status.problem = False, node.status.journal_problem
        # A gateway that hangs journals nothing, which mustn't pass for quiet.
        if drained.up_to and not status.problem and time.time() < node.status.gateway_seen_at + _GATEWAY_SILENCE:
            node.status.recorded_up_to = drained.up_to.timestamp()
            heartbeat_sender.done_up_to(Role.GATEWAY, drained.up_to)
        return drained.has_more
