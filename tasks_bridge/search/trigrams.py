"""An index that narrows a search for rare text to the few tasks that may hold it.

A task is indexed once, when it ends. Live tasks, whose messages keep changing, are searched directly. SQLite cuts words
into trigrams itself. PostgreSQL gets them cut, which spares it an extension that its owner might not allow.
"""

from collections.abc import Collection, Iterable

from django.db import connection
from django.db.models import Q

from tasks_bridge.search.rarity import is_rare, starting_from

TABLE = "tasks_bridge_trigrams"
_MOST_TRIGRAMS = 24
_AT_ONCE = 2000
_TEXTS = """SELECT id, folded, text, paths FROM tasks_bridge_task
    LEFT JOIN tasks_bridge_searchentry entry ON entry.task_id = id WHERE outcome != '' AND id"""
_HOLDS = {"sqlite": f"{TABLE} MATCH %s", "postgresql": "string_to_array(words, ' ') @> string_to_array(%s, ' ')"}


def _trigrams(words: Iterable[str]) -> list[str]:
    return [word[at : at + 3] for word in words for at in range(len(word) - 2)]


def _add(condition: str, values: list[int]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"{_TEXTS} {condition} ORDER BY id", values)
        rows = [(pk, set(" ".join(filter(None, parts)).split())) for pk, *parts in cursor.fetchall()]
        if connection.vendor != "sqlite":
            rows = [(pk, set(_trigrams(words))) for pk, words in rows]
        texts = [(pk, " ".join(words)) for pk, words in rows]
        cursor.executemany(f"INSERT INTO {TABLE} (rowid, words) VALUES (%s, %s)", texts)


def index(ids: Collection[int]) -> None:
    """Brings the index up to date for these tasks, which have ended or no longer exist."""
    if ids:
        listed = f"IN ({','.join(map(str, map(int, ids)))})"
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {TABLE} WHERE rowid {listed}")
        _add(listed, [])


def index_from(first: int = 0) -> None:
    """For tasks that were added past the recorder."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT coalesce(max(id), 0) FROM tasks_bridge_task")
        (last,) = cursor.fetchone()
    for start in range(first, last + 1, _AT_ONCE):
        _add("BETWEEN %s AND %s", [start, start + _AT_ONCE - 1])


def may_hold(text: str) -> Q:
    """A condition that every task holding `text` meets."""
    if not (found := list(dict.fromkeys(_trigrams(text.split())))[-_MOST_TRIGRAMS:]):
        return Q()
    is_sqlite = connection.vendor == "sqlite"
    wanted = " ".join('"' + trigram.replace('"', '""') + '"' if is_sqlite else trigram for trigram in found)
    ended = f"SELECT rowid FROM {TABLE} WHERE {_HOLDS[connection.vendor]}"
    if not is_rare(ended, [wanted]):
        return Q()
    return starting_from(f"{ended} UNION ALL SELECT task_id FROM tasks_bridge_watch", [wanted])
