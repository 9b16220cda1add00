"""Moves the journal into the database, each entry exactly once."""

import contextlib
import logging
import socket
import sqlite3
import threading
import time
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db import connections
from django.utils import timezone

from tasks_bridge import audit, limits, observations, recorder
from tasks_bridge.database import UNAVAILABLE, reconnect, store_each, surviving_outages
from tasks_bridge.gateway import journal
from tasks_bridge.models import JournalCursor
from tasks_bridge.observations import Observation
from tasks_bridge.pulse import Role, heart
from tasks_bridge.rows import fetch, update_rows

logger = logging.getLogger(__name__)

BATCH = 1000
BATCH_BYTES = 16 * limits.MIB
# Gathering for a moment makes far fewer transactions, and is too short to see.
LINGER = 0.04
_LONGEST_STOP = 8


class Entry(NamedTuple):
    id: int
    run: str
    body: bytes


class Drained(NamedTuple):
    entries: int
    has_more: bool
    # All that was journalled before this is in the database.
    up_to: datetime | None


def drain_once(connection: sqlite3.Connection) -> Drained:
    started, (entries, has_more) = timezone.now(), _read(connection)
    times: list[datetime] = []
    store_each(entries.copy(), lambda part: times.extend(_store(part)), partial(_set_aside, connection))
    if entries:
        with connection:
            connection.execute("DELETE FROM entries WHERE id <= ?", [entries[-1].id])
    return Drained(len(entries), has_more, max(times, default=None) if has_more else started)


def drain_all(connection: sqlite3.Connection) -> None:
    while drain_once(connection).has_more:
        pass


def _read(connection: sqlite3.Connection) -> tuple[list[Entry], bool]:
    entries: list[Entry] = []
    size = 0
    with contextlib.closing(connection.execute("SELECT id, run, CAST(body AS BLOB) FROM entries ORDER BY id")) as rows:
        for row in rows:
            if len(entries) == BATCH or size > BATCH_BYTES:
                return entries, True
            entries.append(Entry(*row))
            size += len(entries[-1].body)
    return entries, False


def locked_position(run: str) -> int:
    table = JournalCursor._meta.db_table
    with connections["default"].cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} VALUES (%s, 0) ON CONFLICT (journal) DO UPDATE SET journal = %s", [run, run]
        )
    return int(fetch(f"SELECT position FROM {table} WHERE journal = %s", [run])[0][0])


def _store(entries: list[Entry]) -> list[datetime]:
    positions = {run: locked_position(run) for run in sorted({entry.run for entry in entries})}
    fresh = [entry for entry in entries if entry.id > positions[entry.run]]
    found = _record([entry.body for entry in fresh])
    update_rows(JournalCursor, {entry.run: {"position": entry.id} for entry in fresh})
    return [observation.at for observation in found[-1:]]


def _record(bodies: list[bytes]) -> list[Observation]:
    recorder.record(found := [observations.decode(body) for body in bodies])
    return found


def _set_aside(connection: sqlite3.Connection, entry: Entry, error: Exception) -> None:
    with connection:
        is_new = connection.execute(
            "INSERT OR IGNORE INTO rejected VALUES (?, ?, ?, ?)", [*entry, repr(error)]
        ).rowcount
    if is_new:
        detail = f"Journal entry {entry.id} couldn't be recorded. `tasklens journal list` there shows it."
        logger.error(detail, exc_info=error)
        audit.log(actor="tasklens", action="history.gap", target=f"web node {socket.gethostname()}", detail=detail)


class Drainer:
    def __init__(self, source: journal.Journal) -> None:
        self._journal = source
        self._connection: sqlite3.Connection | None = None
        self._stopping = False
        self._failing = False
        self._unwritten: list[bytes] = []
        self._thread = threading.Thread(target=self._run, name="journal drainer", daemon=True)
        self._thread.start()

    def stop(self, unwritten: list[bytes]) -> None:
        """Drains what is left first, because this node may never run again. `unwritten` never reached the journal."""
        self._unwritten, self._stopping = unwritten, True
        self._journal.written.set()
        self._thread.join(_LONGEST_STOP)
        if unwritten:
            logger.error("%d observations are lost: neither the journal nor the database took them.", len(unwritten))

    def _run(self) -> None:
        while True:
            is_last = self._stopping
            self._journal.written.clear()
            if self._step():
                continue
            if is_last:
                with surviving_outages():
                    store_each(
                        self._unwritten,
                        _record,
                        lambda _, error: logger.error("An observation is lost", exc_info=error),
                    )
                return
            self._journal.written.wait(1)
            time.sleep(0.5 if self._failing else LINGER)

    def _step(self) -> bool:
        """True if there is more to do at once."""
        vitals = heart.vitals(Role.GATEWAY)
        try:
            connection = self._connection = self._connection or journal.connect(self._journal.path, "NORMAL")
            try:
                drained = drain_once(connection)
            finally:
                vitals.journal, vitals.backlog, vitals.set_aside = journal.contents(connection)
        except Exception as error:
            if not self._failing:
                is_expected = isinstance(error, (sqlite3.Error, *UNAVAILABLE))
                logger.error("Can't record; the journal keeps everything: %s", error, exc_info=not is_expected)
            self._failing = True
            vitals.problem = self._journal.problem or (str(error) if isinstance(error, sqlite3.Error) else "")
            reconnect()
            return False
        self._failing, vitals.problem = False, self._journal.problem
        if drained.up_to and not vitals.problem:
            heart.done_up_to(Role.GATEWAY, drained.up_to)
        return drained.has_more
