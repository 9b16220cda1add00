"""A local SQLite file in which facts wait for the database, so that no agent depends on the database."""

import contextlib
import json
import sqlite3
import uuid
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Protocol

from tasks_bridge import limits

BATCH_ENTRIES, BATCH_BYTES = 1000, 4 * limits.MIB
# One statement takes any number of bodies, joined, with each one's start and length. `executemany` would wait for the
# GIL after each row, which takes seconds beside a busy event loop, and agents' replies would wait with it.
_INSERT = "INSERT INTO entries (run, body) SELECT ?, substr(?, key, value) FROM json_each(?)"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 16000000;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS rejected (id INTEGER PRIMARY KEY, run TEXT, body BLOB, error TEXT);
CREATE TABLE IF NOT EXISTS name AS SELECT lower(hex(randomblob(8))) AS name;
"""


class Entry(NamedTuple):
    # Ids only ever grow.
    id: int
    # `run` names the process that wrote the entry, or the retry. The database keeps its position for each run, so a
    # new file can't make it skip entries.
    run: str
    body: bytes


class Batch(NamedTuple):
    entries: list[Entry]
    has_more: bool


class Queue(Protocol):
    def oldest(self) -> Batch: ...

    def remove(self, entries: list[Entry]) -> None: ...


def drain(queue: Queue, deliver: Callable[[Batch], object]) -> Batch:
    """Delivers the oldest entries, and only then removes them. After a crash, they are delivered again."""
    batch = queue.oldest()
    deliver(batch)
    if batch.entries:
        queue.remove(batch.entries)
    return batch


class Journal:
    """One connection to the file. Its methods raise sqlite3.Error."""

    def __init__(self, path: Path | None, *, syncs: bool = False, is_exclusive: bool = False) -> None:
        """With no path, the journal is in memory.

        An exclusive journal is locked until it is closed or its process ends.
        """
        self.file = sqlite3.connect(
            path or ":memory:", timeout=0 if is_exclusive else 10, check_same_thread=False, isolation_level=None
        )
        self._syncs: bool | None = None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if is_exclusive:
                self.file.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            self.file.executescript(_SCHEMA)
            self.set_syncing(syncs)
            if not self.file.execute("SELECT 1 FROM pragma_table_info('entries') WHERE name = 'run'").fetchall():
                # In format 1, a `wrap` process's file had no such column.
                self.file.execute("ALTER TABLE entries ADD COLUMN run TEXT NOT NULL DEFAULT ''")
            on_failure.pop_all()

    def close(self) -> None:
        self.file.close()

    def set_syncing(self, syncs: bool) -> None:
        """Without a sync to disk, a commit outlasts its process, but may not outlast a power cut."""
        if syncs != self._syncs:
            self.file.execute(f"PRAGMA synchronous = {'FULL' if syncs else 'NORMAL'}")
            self._syncs = syncs

    def copy_in_memory(self) -> Journal:
        self.file.backup((copy := Journal(None)).file)
        return copy

    def append(self, run: str, bodies: Sequence[bytes]) -> None:
        """No body may be empty."""
        lengths = [*map(len, bodies)]
        by_start = dict(zip(accumulate(lengths, initial=1), lengths, strict=False))
        self.file.execute(_INSERT, (run, b"".join(bodies), json.dumps(by_start)))

    def execute_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._transaction():
            self.file.executemany(statement, rows)

    def _transaction(self) -> sqlite3.Connection:
        self.file.execute("BEGIN IMMEDIATE")
        return self.file

    def oldest(self) -> Batch:
        return self.after(0)

    def after(self, position: int) -> Batch:
        entries: list[Entry] = []
        size = 0
        with contextlib.closing(
            self.file.execute("SELECT id, run, CAST(body AS BLOB) FROM entries WHERE id > ? ORDER BY id", [position])
        ) as rows:
            for row in rows:
                if len(entries) == BATCH_ENTRIES or size > BATCH_BYTES:
                    return Batch(entries, True)
                entries.append(Entry(*row))
                size += len(entries[-1].body)
        return Batch(entries, False)

    def remove(self, entries: list[Entry]) -> None:
        """Removes the entries that `oldest` returned."""
        self.file.execute("DELETE FROM entries WHERE id <= ?", [entries[-1].id])

    def contents(self) -> tuple[str, int, int]:
        """Returns the journal's name, how many entries wait, and how many were set aside."""
        waiting = "coalesce((SELECT max(id) FROM entries) - (SELECT min(id) FROM entries) + 1, 0)"
        return tuple(self.file.execute(f"SELECT name, {waiting}, (SELECT count(*) FROM rejected) FROM name").fetchone())

    def set_aside(self, entry: Entry, error: str) -> bool:
        """Keeps a copy of an entry that can't be recorded. Returns False if it has one already."""
        return bool(self.file.execute("INSERT OR IGNORE INTO rejected VALUES (?, ?, ?, ?)", [*entry, error]).rowcount)

    def entries_set_aside(self) -> list[tuple[int, str, bytes]]:
        """Returns the id, error and body of each entry that was set aside."""
        return self.file.execute("SELECT id, error, body FROM rejected ORDER BY id").fetchall()

    def retry_set_aside(self) -> int:
        # After a restore, the database's position for their old run may be past the ids that they now get.
        run = uuid.uuid4().hex
        with self._transaction():
            self.file.execute("INSERT INTO entries (run, body) SELECT ?, body FROM rejected ORDER BY id", [run])
            return self.file.execute("DELETE FROM rejected").rowcount
