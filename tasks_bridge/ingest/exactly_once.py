"""Records a journal's entries, and its place in that journal, in one transaction. So a second delivery adds nothing."""

from collections.abc import Callable, Iterable

from django.db import connection

from tasks_bridge import recorder
from tasks_bridge.capture.journal import Entry
from tasks_bridge.capture.observations import Observation
from tasks_bridge.models import JournalCursor
from tasks_bridge.storage.rows import load_where, update_rows
from tasks_bridge.storage.transactions import store_each


def record_entries(
    entries: list[Entry],
    decode: Callable[[bytes], Observation],
    reject: Callable[[Entry, Exception], None],
    *,
    may_park: bool,
    is_ahead: bool = False,
) -> list[Observation]:
    """Returns the observations that were new. An entry that can't be recorded goes to `reject`, and blocks no other.

    With `is_ahead`, earlier entries of other servers may still be waiting.
    """
    recorded: list[Observation] = []

    def store(part: list[Entry]) -> None:
        cursors = {run: _locked_cursor(run) for run in sorted({entry.run for entry in part})}
        fresh = []
        for entry in part:
            if entry.id > (cursor := cursors[entry.run]).position:
                observation = decode(entry.body)
                if entry.id > cursor.ahead.get(server := str(observation.server), 0):
                    fresh.append(observation)
                    cursor.ahead[server] = entry.id
                if not is_ahead:
                    cursor.position = entry.id
        recorder.record(fresh, may_park=may_park)
        _save(cursors.values())
        recorded.extend(fresh)

    store_each(entries.copy(), store, reject)
    return recorded


def _locked_cursor(run: str) -> JournalCursor:
    table = JournalCursor._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} (journal, position) VALUES (%s, 0) ON CONFLICT (journal) DO UPDATE SET journal = %s",
            [run, run],
        )
    return load_where(JournalCursor, "journal = %s", [run])[0]


def _save(cursors: Iterable[JournalCursor]) -> None:
    changes = {}
    for cursor in cursors:
        ahead = {server: last for server, last in cursor.ahead.items() if last > cursor.position}
        changes[cursor.journal] = {"position": cursor.position, "ahead": ahead}
    update_rows(JournalCursor, changes)
