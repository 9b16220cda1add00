"""Keeps an index that narrows a search for rare text to the few tasks that may hold it.

A task is indexed once, when it ends. Live tasks, whose messages keep changing, are searched directly. SQLite cuts words
into trigrams itself, and finds shorter text as the start of one. PostgreSQL gets them cut, shorter pieces too, which
spares it an extension that its owner might not allow.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from django.db import connection
from django.db.models import BooleanField, Case, Q, When

from tasks_bridge.models import Task
from tasks_bridge.search.planning import few, has_more_than, is_sparse, listed_in, probe, starting_from
from tasks_bridge.storage.rows import execute_each, fetch, listed

TABLE = "tasks_bridge_trigrams"
_MAX_TRIGRAMS = 24
_AT_ONCE = 2000
_TEXTS = """SELECT id, folded, text, paths FROM tasks_bridge_task
    LEFT JOIN tasks_bridge_searchentry entry ON entry.task_id = id WHERE outcome != '' AND id"""
_MATCHING = f"SELECT rowid FROM {TABLE} WHERE {TABLE} MATCH %s"
_SAMPLE = 500
_NEWEST_ID = "SELECT coalesce(max(id), 0) FROM tasks_bridge_task"
_IN_SAMPLE = f"SELECT count(*) FROM ({_MATCHING} AND rowid > ({_NEWEST_ID}) - {_SAMPLE})"
# The second list of matches reaches this many times as far back as the first.
_FURTHER = 8
_OR_LIVE = "{} UNION ALL SELECT task_id FROM tasks_bridge_watch"
_STARTING = f"SELECT doc FROM {TABLE}_terms WHERE term >= %s AND term <= %s"
# The subquery hides the trigrams from PostgreSQL, which would read the whole table for those that it thinks common.
_CONTAINING = f"SELECT rowid FROM {TABLE} WHERE string_to_array(words, ' ') @> (SELECT string_to_array(%s, ' '))"
_RARE_IN_SAMPLE = f"""
    WITH sample AS MATERIALIZED (SELECT left(words, 4000) AS words FROM {TABLE} ORDER BY rowid DESC LIMIT 100)
    SELECT wanted FROM unnest(%s::text[]) AS wanted
    WHERE (SELECT count(*) FROM sample WHERE strpos(words, wanted) > 0) <= 10"""
# These hundred tasks are far apart, so that a short burst of like calls doesn't make its text look common.
_IS_COMMON = f"""WITH sample AS MATERIALIZED (SELECT left(words, 4000) AS words FROM {TABLE}
    WHERE rowid = ANY(ARRAY(SELECT ({_NEWEST_ID}) - generate_series(0, 99) * 499)))
    SELECT count(*) > 5 FROM sample WHERE string_to_array(words, ' ') @> string_to_array(%s, ' ')"""


def _trigrams(words: Iterable[str]) -> list[str]:
    return [word[at : at + 3] for word in words for at in range(len(word) - 2)]


def _for_sqlite(words: set[str]) -> str:
    # The spaces give the last two characters a trigram to start.
    return " ".join(words) + "  "


def _for_postgres(words: set[str]) -> str:
    trigrams = set(_trigrams(words))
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
    ((last,),) = fetch(_NEWEST_ID)
    for start in range(first, last + 1, _AT_ONCE):
        _add("BETWEEN %s AND %s", [start, start + _AT_ONCE - 1])


def _phrase(trigram: str) -> str:
    return '"' + trigram.replace('"', '""') + '"'


def _ended_with(trigrams: list[str], longest: str) -> Iterator[tuple[str, list[str]]]:
    """Yields queries for the ended tasks that may hold a text, the cheapest first. `longest` is its longest word."""
    if connection.vendor != "sqlite":
        # PostgreSQL looks each candidate up in every trigram's list, though a common one rules out few.
        telling = [trigram for (trigram,) in fetch(_RARE_IN_SAMPLE, [trigrams])] if len(trigrams) > 1 else []
        if 0 < len(telling) < len(trigrams):
            yield _CONTAINING, [" ".join(telling)]
        yield _CONTAINING, [" ".join(trigrams) or longest]
    elif not trigrams:
        yield _STARTING, [longest, longest + 2 * "\U0010ffff"]
    else:
        # SQLite steps through every trigram's list for each candidate, though a common one rules out few.
        counts = {phrase: probe(_IN_SAMPLE, [phrase]) for phrase in map(_phrase, trigrams)}
        rare, uncommon = ([each for each in counts if counts[each] <= _SAMPLE * share] for share in (0.1, 0.7))
        yield from ((_MATCHING, [" ".join(some)]) for some in (rare, uncommon or [*counts]) if some)


def _newer_listed(matching: list[str]) -> Q:
    """Rules out the newer tasks that don't match. Most searches have found enough before they reach the others."""
    most, newest = few(Task), probe(_NEWEST_ID)
    edge = probe(f"{_MATCHING} ORDER BY rowid DESC LIMIT 1 OFFSET {most}", matching) or 0
    if newest - edge < 2 * most:
        # The list would rule out too few to be worth making.
        return Q()

    def among(ids: str) -> Q:
        return listed_in(_OR_LIVE.format(f"{_MATCHING} AND rowid {ids}"), matching)

    # SQLite makes a list when it first needs it, so only a search that has other filters pays for the longer one.
    further = newest - _FURTHER * (newest - edge)
    older = Q(pk__lte=further) | among(f"BETWEEN {further} AND {edge}")
    return Q(Case(When(pk__gt=edge, then=among(f"> {edge}")), default=older, output_field=BooleanField()))


def may_hold(text: str) -> Q:
    """Returns a condition that every task holding `text` meets."""
    if not (words := text.split()):
        return Q()
    trigrams, longest = list(dict.fromkeys(_trigrams(words)))[-_MAX_TRIGRAMS:], max(words, key=len)
    # PostgreSQL finds every match before it gives the first, so common text is better told by a sample.
    if connection.vendor != "sqlite" and probe(_IS_COMMON, [" ".join(trigrams) or longest]):
        return Q()
    for ended, wanted in _ended_with(trigrams, longest):
        if not has_more_than(few(Task), ended, wanted):
            return starting_from(_OR_LIVE.format(ended), wanted)
    # Only this query can give the newest matches without finding them all.
    if ended == _MATCHING:
        return _newer_listed(wanted)
    return listed_in(_OR_LIVE.format(ended), wanted) if is_sparse(Task, ended, wanted) else Q()
