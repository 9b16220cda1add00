"""A file where one `wrap` process's observations wait for Tasklens. It is locked for as long as its owner lives."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tasks_bridge import limits
from tasks_bridge.wrap.wire import Entry, encode_entry

_REPORT_ENTRIES, _REPORT_BYTES = 500, 4 * limits.MIB
# A new file isn't locked in its very first moment.
YOUNG = 5
# One that never connected, under another key, may be another agent's, whose own next start should send it.
_FOREIGN_AFTER = 86400
_SCHEMA = """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE; CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB); COMMIT;"""


class Spool:
    def __init__(self, path: Path) -> None:
        self.path, self.process = path, path.stem.partition("-")[2]
        self.changed = threading.Condition()
        self._file: sqlite3.Connection | None = None
        # What the file couldn't take.
        self._memory: list[tuple[int, bytes]] = []
        self.last = self.agent = self._size = 0

    def open(self) -> bool:
        """False if its owner has it, or it can't be written. Entries then stay in memory."""
        with contextlib.suppress(OSError, sqlite3.Error):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
            with contextlib.ExitStack() as failing:
                failing.callback(file.close)
                file.executescript(_SCHEMA)
                self.last = file.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0]
                self.agent = file.execute("PRAGMA user_version").fetchone()[0]
                failing.pop_all()
            self._file = file
        return self._file is not None

    @property
    def is_full(self) -> bool:
        return self._size > limits.WRAP_SPOOL

    def belongs_to(self, agent: int) -> None:
        if self._file and agent != self.agent:
            with contextlib.suppress(sqlite3.Error):
                self._file.execute(f"PRAGMA user_version = {agent:d}")
        self.agent = agent

    def add(self, entry: Entry) -> None:
        with self.changed:
            self.last += 1
            row = (self.last, encode_entry(entry))
            self._size += len(row[1])
            if self._memory or not self._write(row):
                self._memory.append(row)
            self.changed.notify_all()

    def _write(self, row: tuple[int, bytes]) -> bool:
        with contextlib.suppress(sqlite3.Error):
            return bool(self._file and self._file.execute("INSERT INTO entries VALUES (?, ?)", row))
        return False

    def oldest(self, after: int) -> list[tuple[int, bytes]]:
        with self.changed:
            stored = self._file.execute("SELECT * FROM entries WHERE id > ?", [after]) if self._file else ()
            rows, size = list[tuple[int, bytes]](), 0
            for source in (stored, self._memory):
                for row in source:
                    if size > _REPORT_BYTES or len(rows) == _REPORT_ENTRIES:
                        return rows
                    rows.append(row)
                    size += len(row[1])
            return rows

    def forget(self, rows: list[tuple[int, bytes]]) -> None:
        with self.changed:
            self._size -= sum(len(body) for _, body in rows)
            self._memory = [row for row in self._memory if row[0] > rows[-1][0]]
            with contextlib.suppress(sqlite3.Error):
                if self._file:
                    self._file.execute("DELETE FROM entries WHERE id <= ?", [rows[-1][0]])

    def close(self, *, is_needed: bool) -> None:
        if self._file:
            self._file.close()
            if not is_needed:
                self.path.unlink(missing_ok=True)

    def is_first_to_linger(self) -> bool:
        """One process waits for Tasklens on behalf of all that have ended. The lock lasts as long as it does."""
        self._lock = Spool(self.path.with_name("lingering.lock"))
        return self._file is None or self._lock.open()

    def left_behind(self) -> Iterator["Spool"]:
        """Those beside this one whose owners have gone, opened."""
        key = self.path.stem.partition("-")[0]
        for path in sorted(set(self.path.parent.glob("*.sqlite3")) - {self.path}):
            with contextlib.suppress(OSError):
                age = time.time() - path.stat().st_mtime
                if age > YOUNG and (spool := Spool(path)).open():
                    is_ours = spool.agent == self.agent if spool.agent else path.name.startswith(key)
                    if is_ours or (age > _FOREIGN_AFTER and not spool.agent):
                        yield spool
                    else:
                        spool.close(is_needed=True)
