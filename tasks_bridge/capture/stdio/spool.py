"""One `wrap` process's journal. It is locked while its owner lives, and another process sends what is left."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tasks_bridge import limits
from tasks_bridge.capture.journal import Batch, Entry, Journal
from tasks_bridge.capture.stdio import wire

# A new file isn't locked in its very first moment, so no other process adopts it for this many seconds.
MIN_ADOPTION_AGE = 5
# A file that never connected, under another key, may be another agent's, whose own next start should send it.
_FOREIGN_AFTER = 86400


class Spool:
    def __init__(self, path: Path) -> None:
        self.path, self.process = path, path.stem.partition("-")[2]
        self.changed = threading.Condition()
        self._file: Journal | None = None
        # This is the file, or a copy in memory if the file can't be written.
        self._journal = Journal(None)
        self.agent = self._size = 0

    def open(self) -> bool:
        """Returns False if another process has the file, or it can't be written. Entries then stay in memory."""
        with contextlib.suppress(OSError, sqlite3.Error):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = self._file = Journal(self.path, is_exclusive=True)
            self.agent = self._file.file.execute("PRAGMA user_version").fetchone()[0]
        return self._file is not None

    @property
    def is_full(self) -> bool:
        return self._size > limits.WRAP_SPOOL

    @property
    def is_empty(self) -> bool:
        with self.changed:
            return not self._journal.contents()[1]

    def belongs_to(self, agent: int) -> None:
        if self._file and agent != self.agent:
            with contextlib.suppress(sqlite3.Error):
                self._file.file.execute(f"PRAGMA user_version = {agent:d}")
        self.agent = agent

    def add(self, entry: wire.Entry) -> None:
        body = wire.encode_entry(entry)
        self._change(lambda journal: journal.append(self.process, [body]), len(body))

    def oldest(self) -> Batch:
        with self.changed:
            return self._journal.oldest()

    def remove(self, entries: list[Entry]) -> None:
        self._change(lambda journal: journal.remove(entries), -sum(len(entry.body) for entry in entries))

    def _change(self, change: Callable[[Journal], None], growth: int) -> None:
        with self.changed:
            try:
                change(self._journal)
            except sqlite3.OperationalError:
                # The disk is full, and tasks must be reported all the same.
                self._journal = self._journal.copy_in_memory()
                change(self._journal)
            self._size += growth
            self.changed.notify_all()

    def close(self, *, is_needed: bool) -> None:
        if self._file:
            # Other threads may still be running, and must find something to write to.
            self._journal = Journal(None)
            self._file.close()
            if not is_needed:
                self.path.unlink(missing_ok=True)

    def is_first_to_linger(self) -> bool:
        """One process waits for Tasklens on behalf of all that have ended. The lock lasts as long as it does."""
        self._lock = Spool(self.path.with_name("lingering.lock"))
        return self._file is None or self._lock.open()

    def left_behind(self) -> Iterator["Spool"]:
        """Opens and yields the spools in this folder whose owners have gone."""
        key = self.path.stem.partition("-")[0]
        for path in sorted(set(self.path.parent.glob("*.sqlite3")) - {self.path}):
            with contextlib.suppress(OSError):
                age = time.time() - path.stat().st_mtime
                if age > MIN_ADOPTION_AGE and (spool := Spool(path)).open():
                    is_ours = spool.agent == self.agent if spool.agent else path.name.startswith(key)
                    if is_ours or (age > _FOREIGN_AFTER and not spool.agent):
                        yield spool
                    else:
                        spool.close(is_needed=True)
