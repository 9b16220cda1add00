"""While a few servers fill the journal, the other servers' entries are recorded before their turn.

Only the order within one server matters, and that is kept.
"""

import contextlib
from collections import Counter
from typing import NoReturn

import msgspec

from tasks_bridge.capture.journal import BATCH_BYTES, BATCH_ENTRIES, Entry, Journal
from tasks_bridge.capture.observations import NO_SERVER, decode
from tasks_bridge.ingest.exactly_once import record_entries

# A server is busy if it has more than this share of a full batch. When none has, all are equally late.
_BUSY_SHARE = 0.1
# A batch is filled by many entries or by large ones, so each weighs this much more than its bytes.
_ENTRY_WEIGHT = BATCH_BYTES // BATCH_ENTRIES
# Between two batches, this many are read and about one is recorded, so that the busy servers get their turn too.
_MOST_BATCHES_READ = 20


class _Head(msgspec.Struct):
    server: int


_decode_head = msgspec.json.Decoder(_Head).decode


def _server_of(entry: Entry) -> int:
    try:
        return _decode_head(entry.body).server
    except msgspec.DecodeError:
        # It is set aside when its turn comes.
        return NO_SERVER


def _weight_of(entry: Entry) -> int:
    return _ENTRY_WEIGHT + len(entry.body)


def _busy_in(batch: list[Entry]) -> set[int]:
    weights: Counter[int] = Counter()
    for entry in batch:
        weights[_server_of(entry)] += _weight_of(entry)
    least = _BUSY_SHARE * weights.total()
    return {server for server, weight in weights.items() if weight > least}


class _Unrecordable(Exception):
    pass


class Overtaking:
    """Use it for one journal."""

    def __init__(self) -> None:
        # Up to here, only the busy servers' entries and the gateway's own have yet to be recorded.
        self._read_to = 0
        self._busy: set[int] = set()
        self._paused_until = 0

    def record_ahead(self, journal: Journal, drained: list[Entry]) -> None:
        """`drained` is the full batch that has just been recorded in its turn."""
        busy, position = _busy_in(drained), drained[-1].id
        self._read_to = max(self._read_to, position) if busy >= self._busy else position
        self._busy = busy
        if busy and position >= self._paused_until:
            with contextlib.suppress(_Unrecordable):
                self._record_others(journal)

    def _record_others(self, journal: Journal) -> None:
        waiting, weight = {NO_SERVER, *self._busy}, 0
        for _ in range(_MOST_BATCHES_READ):
            batch = journal.after(self._read_to)
            others = [entry for entry in batch.entries if _server_of(entry) not in waiting]
            record_entries(others, decode, self._pause, may_park=True, is_ahead=True)
            weight += sum(map(_weight_of, others))
            if batch.entries:
                self._read_to = batch.entries[-1].id
            if not batch.has_more or weight >= BATCH_BYTES:
                return

    def _pause(self, entry: Entry, error: Exception) -> NoReturn:
        """The entry stays in the journal until its turn, so setting it aside now could record it twice."""
        self._paused_until = entry.id
        raise _Unrecordable from error
