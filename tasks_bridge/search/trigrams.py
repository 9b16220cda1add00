"""On SQLite, an index that narrows a search for rare text to the few tasks that may hold it.

A task is indexed once, when it ends. Live tasks, whose messages keep changing, are searched directly.
"""

from collections.abc import Collection

from django.db import connection
from django.db.models import Q
from django.db.models.expressions import RawSQL

from tasks_bridge.models import Task, Watch

TABLE = "tasks_bridge_trigrams"
# Text that more tasks than this may hold is common, and reading from the newest task finds a page of them sooner.
_RARE = 5000
_MOST_TRIGRAMS = 24
_MATCHING = f"SELECT rowid FROM {TABLE} WHERE {TABLE} MATCH %s"


def index(ids: Collection[int]) -> None:
    """Brings the index up to date for these tasks, which have ended or no longer exist."""
    if connection.vendor != "sqlite" or not ids:
        return
    texts = Task.objects.filter(pk__in=ids).values_list("pk", "folded", "searchentry__text", "searchentry__paths")
    rows = [(pk, " ".join(set(" ".join(filter(None, parts)).split()))) for pk, *parts in texts]
    with connection.cursor() as cursor:
        cursor.executemany(f"DELETE FROM {TABLE} WHERE rowid = %s", [(pk,) for pk in ids])
        cursor.executemany(f"INSERT INTO {TABLE} (rowid, words) VALUES (%s, %s)", sorted(rows))


def may_hold(text: str) -> Q:
    """A condition that every task holding `text` meets."""
    found = list(dict.fromkeys(word[at : at + 3] for word in text.split() for at in range(len(word) - 2)))
    if connection.vendor != "sqlite" or not found:
        return Q()
    match = " ".join('"' + trigram.replace('"', '""') + '"' for trigram in found[-_MOST_TRIGRAMS:])
    with connection.cursor() as cursor:
        cursor.execute(f"{_MATCHING} LIMIT 1 OFFSET {_RARE}", [match])
        if cursor.fetchone():
            return Q()
    return Q(pk__in=RawSQL(f"{_MATCHING} UNION ALL SELECT task_id FROM {Watch._meta.db_table}", [match]))
