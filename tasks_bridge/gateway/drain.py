"""Moves the journal into the database, each entry exactly once."""

import contextlib
import logging
import sqlite3
import threading
import time
from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.utils import timezone

from tasks_bridge import limits, pulse, recorder
from tasks_bridge.database import UNAVAILABLE, reconnect, writing
from tasks_bridge.gateway import journal
from tasks_bridge.models import JournalCursor

logger = logging.getLogger(__name__)

BATCH = 1000
BATCH_BYTES = 16 * limits.MIB
# Gathering for a moment makes far fewer transactions, and is too short to see.
LINGER = 0.04
_KEEPING_UP = timedelta(seconds=3)


class Entry(NamedTuple):
    id: int
    run: str
    body: bytes


class Drained(NamedTuple):
    entries: int = 0
    lag: timedelta = timedelta(0)


def drain_once(connection: sqlite3.Connection) -> Drained:
    entries = _read(connection)
    if not entries:
        return Drained()
    with writing():
        runs = {entry.run for entry in entries}
        JournalCursor.objects.bulk_create([JournalCursor(run) for run in sorted(runs)], ignore_conflicts=True)
        cursors = {c.pk: c for c in JournalCursor.objects.filter(pk__in=runs).order_by("pk").select_for_update()}
        readable, observations = [], []
        for entry in entries:
            if entry.id > cursors[entry.run].position:
                cursors[entry.run].position = entry.id
                try:
                    observations.append(journal.decode(entry.body))
                    readable.append(entry)
                except (msgspec.DecodeError, UnicodeError, TypeError) as error:
                    _set_aside(connection, entry, error)
        recorder.record_each(observations, lambda index, error: _set_aside(connection, readable[index], error))
        for cursor in cursors.values():
            cursor.save()
    with connection:
        connection.execute("DELETE FROM entries WHERE id <= ?", [entries[-1].id])
    return Drained(len(entries), timezone.now() - observations[-1].at if observations else timedelta(0))


def _read(connection: sqlite3.Connection) -> list[Entry]:
    entries, size = [], 0
    with contextlib.closing(connection.execute("SELECT * FROM entries ORDER BY id LIMIT ?", [BATCH])) as rows:
        for row in rows:
            entries.append(Entry(*row))
            size += len(entries[-1].body)
            if size > BATCH_BYTES:
                break
    return entries


def _set_aside(connection: sqlite3.Connection, entry: Entry, error: Exception) -> None:
    logger.error("Journal entry %d can't be recorded, and is kept in the journal's `rejected` table", entry.id)
    with connection:
        connection.execute("INSERT OR REPLACE INTO rejected VALUES (?, ?, ?, ?)", [*entry, repr(error)])


class Drainer:
    def __init__(self, source: journal.Journal) -> None:
        self._journal = source
        self._connection: sqlite3.Connection | None = None
        self._stopping = False
        self._failing = False
        self._thread = threading.Thread(target=self._run, name="journal drainer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._journal.written.set()
        self._thread.join(5)

    def _run(self) -> None:
        while True:
            last = self._stopping
            self._journal.written.clear()
            drained = self._step()
            if last:
                return
            if drained < BATCH:
                self._journal.written.wait(1)
                time.sleep(0.5 if self._failing else LINGER)

    def _step(self) -> int:
        drained, problem = Drained(), self._journal.problem
        try:
            try:
                self._connection = self._connection or journal.connect(self._journal.path, "NORMAL")
                drained = drain_once(self._connection)
            except sqlite3.Error as error:
                problem = problem or str(error)
            if drained.lag < _KEEPING_UP:
                alarm = f"The gateway can't use its journal ({problem}). Agents are served, but new tasks aren't shown."
                pulse.beat(pulse.Role.GATEWAY, alarm if problem else "")
            self._failing = False
        except Exception as error:
            if not self._failing:
                logger.error("Can't record; the journal keeps everything", exc_info=not isinstance(error, UNAVAILABLE))
            self._failing = True
            reconnect()
        return drained.entries
