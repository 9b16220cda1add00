"""Records a journal's entries, and its place in that journal, in one transaction. So a second delivery adds nothing."""

from collections.abc import Callable

from django.db import connection

from tasks_bridge import recorder
from tasks_bridge.capture.journal import Entry
from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import JournalCursor
from tasks_bridge.storage.rows import fetch, update_rows
from tasks_bridge.storage.transactions import store_each


def record_entries(
    entries: list[Entry],
    decode: Callable[[bytes], Observation],
    reject: Callable[[Entry, Exception], None],
    *,
    may_park: bool,
) -> list[Observation]:
    """Returns the observations that were new. An entry that can't be recorded goes to `reject`, and blocks no other."""
    recorded: list[Observation] = []

    def store(part: list[Entry]) -> None:
        positions = {run: _locked_position(run) for run in sorted({entry.run for entry in part})}
        fresh = [entry for entry in part if entry.id > positions[entry.run]]
        recorder.record(observations := [decode(entry.body) for entry in fresh], may_park=may_park)
        update_rows(JournalCursor, {entry.run: {"position": entry.id} for entry in fresh})
        recorded.extend(observations)

    store_each(entries.copy(), store, reject)
    return recorded


def _locked_position(run: str) -> int:
    table = JournalCursor._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} VALUES (%s, 0) ON CONFLICT (journal) DO UPDATE SET journal = %s", [run, run]
        )
    return int(fetch(f"SELECT position FROM {table} WHERE journal = %s", [run])[0][0])
