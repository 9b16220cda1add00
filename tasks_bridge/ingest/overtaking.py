"""While a few servers fill the journal, the other servers' entries are recorded before their turn.

Only the order within one server matters, and that is kept.
"""

from collections import Counter
from collections.abc import Callable

import msgspec

from tasks_bridge.capture.journal import Entry, Journal
from tasks_bridge.capture.observations import NO_SERVER

# A server is busy if it has more than this share of a full batch. When none has, all are equally late.
_BUSY_SHARE = 0.1
# These bound the work between two batches, so that the busy servers get their turn too.
_MOST_BATCHES_READ, _MOST_RECORDED = 20, 1000


class _Head(msgspec.Struct):
    server: int


_decode_head = msgspec.json.Decoder(_Head).decode


def _server_of(entry: Entry) -> int:
    try:
        return _decode_head(entry.body).server
    except msgspec.DecodeError:
        # It is set aside when its turn comes.
        return NO_SERVER


class Overtaking:
    """Use it for one journal, of which it reads each entry once."""

    def __init__(self) -> None:
        self._read_to = 0
        # By server, this holds the last entry that was passed over. Its later entries must wait for that one.
        self._passed_over: dict[int, int] = {}

    def record_ahead(self, journal: Journal, drained: list[Entry], record: Callable[[list[Entry]], object]) -> None:
        """`drained` is the full batch that has just been recorded in its turn."""
        counts = Counter(map(_server_of, drained))
        if not (busy := {server for server, count in counts.items() if count > _BUSY_SHARE * len(drained)}):
            return
        position, recorded = drained[-1].id, 0
        waiting = {NO_SERVER, *busy, *(server for server, last in self._passed_over.items() if last > position)}
        for _ in range(_MOST_BATCHES_READ):
            batch, overtaking = journal.after(max(self._read_to, position)), []
            for entry in batch.entries:
                if (server := _server_of(entry)) in waiting:
                    self._passed_over[server] = entry.id
                else:
                    overtaking.append(entry)
            record(overtaking)
            recorded += len(overtaking)
            if batch.entries:
                self._read_to = batch.entries[-1].id
            if not batch.has_more or recorded >= _MOST_RECORDED:
                return
