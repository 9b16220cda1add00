"""A local file where observations wait for the recorder, so that agents never depend on the database."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
import uuid
from collections import Counter
from datetime import datetime
from pathlib import Path

from django.utils import timezone

from tasks_bridge import limits
from tasks_bridge.batcher import Batcher
from tasks_bridge.observations import Observation, encode
from tasks_bridge.protocol.facts import Unobserved

logger = logging.getLogger(__name__)

# A disk that stalls for longer than this must not stall agents.
LONGEST_WAIT = 2.0
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16000000;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS rejected (id INTEGER PRIMARY KEY, run TEXT, body BLOB, error TEXT);
CREATE TABLE IF NOT EXISTS name AS SELECT lower(hex(randomblob(8))) AS name;
"""


def connect(path: Path, synchronous: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=10, check_same_thread=False)
    try:
        connection.executescript(f"{_SCHEMA} PRAGMA synchronous = {synchronous};")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def contents(connection: sqlite3.Connection) -> tuple[str, int, int]:
    """The journal's name, and how many entries wait or were set aside."""
    waiting = "coalesce((SELECT max(id) FROM entries) - (SELECT min(id) FROM entries) + 1, 0)"
    return tuple(connection.execute(f"SELECT name, {waiting}, (SELECT count(*) FROM rejected) FROM name").fetchone())


def retry_rejected(connection: sqlite3.Connection) -> int:
    with connection:
        connection.execute("INSERT INTO entries (run, body) SELECT run, body FROM rejected ORDER BY id")
        return connection.execute("DELETE FROM rejected").rowcount


class Journal:
    """The writing end. Several processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written = threading.Event()
        # The recorder keeps its place per run, so a restored or recreated file can't make it skip new entries.
        self._run = uuid.uuid4().hex
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._buffered = 0
        self._dropped: Counter[int] = Counter()
        self._dropping_since: datetime | None = None
        self._batcher = Batcher("The journal", self._write, linger=0.02)

    @property
    def problem(self) -> str:
        return self._batcher.problem

    def append(self, observations: list[Observation]) -> None:
        entries = []
        for observation in observations:
            body = encode(observation)
            with self._lock:
                if self._buffered + len(body) <= limits.JOURNAL_BUFFER:
                    self._buffered += len(body)
                    entries.append(body)
                else:
                    self._dropped[observation.server] += 1
                    self._dropping_since = self._dropping_since or observation.at
        self._batcher.put(entries)

    async def sync(self) -> None:
        """Returns once all that was appended is on disk, or can't be put there."""
        if self.problem:
            return
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        self._batcher.put([], lambda: loop.is_closed() or loop.call_soon_threadsafe(done.set))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_WAIT):
                await done.wait()

    def close(self) -> list[bytes]:
        """Returns the entries that couldn't be written."""
        unwritten = self._batcher.stop()
        if self._connection:
            self._connection.close()
        return unwritten + self._gaps(self._dropped, self._dropping_since)

    @staticmethod
    def _gaps(dropped: Counter[int], since: datetime | None) -> list[bytes]:
        cause, now = "The gateway's journal couldn't be written, and its memory buffer was full.", timezone.now()
        return [encode(Observation(server, Unobserved(cause, n), since or now, now)) for server, n in dropped.items()]

    def _write(self, entries: list[bytes]) -> None:
        with self._lock:
            dropped, since = self._dropped.copy(), self._dropping_since
        gaps = self._gaps(dropped, since)
        self._connection = self._connection or connect(self.path, "FULL")
        with self._connection:
            rows = [(self._run, body) for body in entries + gaps]
            self._connection.executemany("INSERT INTO entries (run, body) VALUES (?, ?)", rows)
        with self._lock:
            self._buffered -= sum(map(len, entries))
            self._dropped -= dropped
            self._dropping_since = self._dropping_since if self._dropped else None
        self.written.set()
