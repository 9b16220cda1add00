"""Keeps an index that narrows a search for rare text to the few tasks that may hold it.

A task is indexed once, when it ends. Live tasks, whose messages keep changing, are searched directly. SQLite cuts words
into trigrams itself, and finds shorter text as the start of one. PostgreSQL gets them cut, shorter pieces too, which
spares it an extension that its owner might not allow.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from django.db import connection

from tasks_bridge.storage.rows import execute_each, fetch, listed

TABLE = "tasks_bridge_trigrams"
_AT_ONCE = 2000
_TEXTS = """SELECT id, folded, text, paths FROM tasks_bridge_task
    LEFT JOIN tasks_bridge_searchentry entry ON entry.task_id = id WHERE outcome != '' AND id"""
NEWEST_ID = "SELECT coalesce(max(id), 0) FROM tasks_bridge_task"


def trigrams_of(words: Iterable[str]) -> list[str]:
    return [word[at : at + 3] for word in words for at in range(len(word) - 2)]


def _for_sqlite(words: set[str]) -> str:
    # The spaces give the last two characters a trigram to start.
    return " ".join(words) + "  "


def _for_postgres(words: set[str]) -> str:
    trigrams = set(trigrams_of(words))
    return " ".join({*trigrams, *(each[:2] for each in trigrams), *(word[-2:] for word in words), *"".join(words)})


def add(tasks: Iterable[Sequence[Any]]) -> None:
    """Indexes ended tasks that aren't in the index. Each is an id, and then its texts."""
    to_index = _for_sqlite if connection.vendor == "sqlite" else _for_postgres
    texts = [(pk, to_index(set(" ".join(filter(None, parts)).split()))) for pk, *parts in tasks]
    execute_each(f"INSERT INTO {TABLE} (rowid, words) VALUES (%s, %s)", texts)


def _add(condition: str, values: list[int]) -> None:
    add(fetch(f"{_TEXTS} {condition} ORDER BY id", values))


def index(ids: Collection[int]) -> None:
    """Brings the index up to date for these tasks, which have ended or no longer exist."""
    if ids:
        these = f"IN ({listed(ids)})"
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {TABLE} WHERE rowid {these}")
        _add(these, [])


def merge() -> None:
    """Makes SQLite's index drop the entries that it has only marked as deleted."""
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {TABLE} ({TABLE}) VALUES ('optimize')")


def index_from(first: int = 0) -> None:
    """Indexes tasks that were inserted without the recorder, from the id `first` on."""
    ((last,),) = fetch(NEWEST_ID)
    for start in range(first, last + 1, _AT_ONCE):
        _add("BETWEEN %s AND %s", [start, start + _AT_ONCE - 1])
