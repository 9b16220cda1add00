"""Tracks which sessions have their stream of notifications open through this process."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from tasks_bridge.capture.http.journal_writer import JournalWriter
from tasks_bridge.capture.observations import Listening, Observation

# The recorder finds the tasks of this many sessions with one query.
_AT_ONCE = 500


class Listeners:
    def __init__(self, journal: JournalWriter) -> None:
        self._journal = journal
        # For each server, this counts the open streams by their session's fingerprint.
        self._streams: dict[int, Counter[str]] = defaultdict(Counter)

    def opened(self, server: int, session: str) -> None:
        self._streams[server][session] += 1
        self.repeat(server, session)

    def closed(self, server: int, session: str) -> None:
        self._streams[server][session] -= 1
        if not self._streams[server][session]:
            del self._streams[server][session]
            self._report(server, [session], still=False)

    def repeat(self, server: int, session: str) -> None:
        """Reports again that the session is listening, if it is, so that a new task is covered too."""
        if session in self._streams[server]:
            self._report(server, [session])

    def remind(self) -> None:
        for server, streams in self._streams.items():
            sessions = list(streams)
            for start in range(0, len(sessions), _AT_ONCE):
                self._report(server, sessions[start : start + _AT_ONCE])

    def _report(self, server: int, sessions: Iterable[str], *, still: bool = True) -> None:
        now = datetime.now(UTC)
        self._journal.append([Observation(server, Listening(tuple(sessions), still), now, now)])
