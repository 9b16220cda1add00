"""Narrows a search for text with the trigram index, in the way that suits the store and the number of matches."""

from django.db import connection
from django.db.models import BooleanField, Case, Q, When

from tasks_bridge.models import Task
from tasks_bridge.search.planning import few, has_more_than, is_sparse, listed_in, probe, starting_from
from tasks_bridge.search.trigrams import NEWEST_ID, TABLE, trigrams_of
from tasks_bridge.storage.rows import fetch

_MAX_TRIGRAMS = 24
_MATCHING = f"SELECT rowid FROM {TABLE} WHERE {TABLE} MATCH %s"
_SAMPLE = 500
_IN_SAMPLE = f"SELECT count(*) FROM ({_MATCHING} AND rowid > ({NEWEST_ID}) - {_SAMPLE})"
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
    WHERE rowid = ANY(ARRAY(SELECT ({NEWEST_ID}) - generate_series(0, 99) * 499)))
    SELECT count(*) > 5 FROM sample WHERE string_to_array(words, ' ') @> string_to_array(%s, ' ')"""


def may_hold(text: str) -> Q:
    """Returns a condition that every task holding `text` meets."""
    if not (words := text.split()):
        return Q()
    trigrams, longest = list(dict.fromkeys(trigrams_of(words)))[-_MAX_TRIGRAMS:], max(words, key=len)
    if connection.vendor != "sqlite":
        return _on_postgres(trigrams or [longest])
    if trigrams:
        return _on_sqlite(trigrams)
    bounds = [longest, longest + 2 * "\U0010ffff"]
    return _if_few(_STARTING, bounds) or _if_sparse(_STARTING, bounds)


def _if_few(ended: str, parameters: list[str]) -> Q:
    """`ended` is a query for the ended tasks that may match. The condition is empty, and so false, if many do."""
    return Q() if has_more_than(few(Task), ended, parameters) else starting_from(_OR_LIVE.format(ended), parameters)


def _if_sparse(ended: str, parameters: list[str]) -> Q:
    return listed_in(_OR_LIVE.format(ended), parameters) if is_sparse(Task, ended, parameters) else Q()


def _on_postgres(pieces: list[str]) -> Q:
    every = [" ".join(pieces)]
    # PostgreSQL finds every match before it gives the first, so common text is better told by a sample.
    if probe(_IS_COMMON, every):
        return Q()
    # It looks each candidate up in every trigram's list, though a common one rules out few.
    rare = [trigram for (trigram,) in fetch(_RARE_IN_SAMPLE, [pieces])] if len(pieces) > 1 else []
    if 0 < len(rare) < len(pieces) and (condition := _if_few(_CONTAINING, [" ".join(rare)])):
        return condition
    return _if_few(_CONTAINING, every) or _if_sparse(_CONTAINING, every)


def _on_sqlite(trigrams: list[str]) -> Q:
    # SQLite steps through every trigram's list for each candidate, though a common one rules out few.
    counts = {phrase: probe(_IN_SAMPLE, [phrase]) for phrase in map(_phrase, trigrams)}
    rare, uncommon = ([each for each in counts if counts[each] <= _SAMPLE * share] for share in (0.1, 0.7))
    if rare and (condition := _if_few(_MATCHING, [" ".join(rare)])):
        return condition
    wanted = [" ".join(uncommon or counts)]
    return _if_few(_MATCHING, wanted) or _newer_listed(wanted)


def _phrase(trigram: str) -> str:
    return '"' + trigram.replace('"', '""') + '"'


def _newer_listed(matching: list[str]) -> Q:
    """Rules out the newer tasks that don't match. Most searches have found enough before they reach the others."""
    most, newest = few(Task), probe(NEWEST_ID)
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
