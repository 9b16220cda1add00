"""Narrows a search for text with the trigram index, in the way that suits the store and the number of matches."""

from collections.abc import Collection, Iterable, Sequence

from django.db import connection
from django.db.models import BooleanField, Case, Q, When

from tasks_bridge.models import Task
from tasks_bridge.search.planning import few, has_more_than, is_sparse, listed_in, probe, starting_from
from tasks_bridge.search.trigrams import NEWEST_ID, TABLE, trigrams_of
from tasks_bridge.storage.rows import fetch, listed

# A lookup is a query for the ids of ended tasks, with its parameters.
type _Lookup = tuple[str, tuple[str, ...]]

_MAX_TRIGRAMS = 24
# On SQLite, each text that is shorter than a trigram adds a query to a UNION, whose length is limited.
_MOST_SHORT_TEXTS = 20
_MATCHING = f"SELECT rowid FROM {TABLE} WHERE {TABLE} MATCH %s"
_SAMPLE = 500
_IN_SAMPLE = f"SELECT count(*) FROM ({_MATCHING} AND rowid > ({NEWEST_ID}) - {_SAMPLE})"
# The second list of matches reaches this many times as far back as the first.
_FURTHER = 8
_LIVE = "SELECT task_id FROM tasks_bridge_watch"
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


def may_hold(texts: list[str], or_ids: Collection[int] = ()) -> Q:
    """Returns a condition met by these ids, and by every task that holds all the words of any one of the texts."""
    alternatives = [text.split() for text in texts]
    if not (alternatives and all(alternatives)):
        return Q()
    narrowing = _Narrowing(or_ids)
    return narrowing.on_sqlite(alternatives) if connection.vendor == "sqlite" else narrowing.on_postgres(alternatives)


def _trigrams(words: list[str]) -> list[str]:
    return list(dict.fromkeys(trigrams_of(words)))[-_MAX_TRIGRAMS:]


def _union(lookups: Iterable[_Lookup]) -> _Lookup:
    distinct = dict.fromkeys(lookups)
    return " UNION ALL ".join(sql for sql, _ in distinct), tuple(each for _, values in distinct for each in values)


def _containing(pieces: Sequence[str]) -> _Lookup:
    return _CONTAINING, (" ".join(pieces),)


def _matching(alternatives: list[list[str]], share: float) -> _Lookup:
    phrases = sorted({f"({_phrases(trigrams, share)})" for words in alternatives if (trigrams := _trigrams(words))})
    short = [max(words, key=len) for words in alternatives if not _trigrams(words)]
    starting = [(_STARTING, (text, text + 2 * "\U0010ffff")) for text in short]
    return _union([(_MATCHING, (" OR ".join(phrases),)), *starting] if phrases else starting)


def _phrases(trigrams: list[str], share: float) -> str:
    """Keeps the trigrams that at most this share of tasks have, if there are any.

    SQLite steps through every trigram's list for each candidate, though a common one rules out few.
    """
    phrases = ['"' + trigram.replace('"', '""') + '"' for trigram in trigrams]
    return " ".join([phrase for phrase in phrases if probe(_IN_SAMPLE, [phrase]) <= _SAMPLE * share] or phrases)


class _Narrowing:
    """Makes a condition from the index, which has only the ended tasks. It is empty if it would rule out too few."""

    def __init__(self, or_ids: Collection[int]) -> None:
        # These ids join the list, because PostgreSQL can't start from a list that is one side of an OR.
        given = f" UNION ALL SELECT id FROM tasks_bridge_task WHERE id IN ({listed(or_ids)})" if or_ids else ""
        self._or_others = f" UNION ALL {_LIVE}{given}"

    def on_postgres(self, alternatives: list[list[str]]) -> Q:
        all_pieces = [_trigrams(words) or [max(words, key=len)] for words in alternatives]
        # PostgreSQL looks each candidate up in every trigram's list, though a common one rules out few.
        rare = {piece for (piece,) in fetch(_RARE_IN_SAMPLE, [sorted(set().union(*all_pieces))])}
        # It finds every match before it gives the first, so common text is better told by a sample.
        doubtful = [pieces for pieces in all_pieces if len(all_pieces) == 1 or rare.isdisjoint(pieces)]
        if any(probe(_IS_COMMON, [" ".join(pieces)]) for pieces in doubtful):
            return Q()
        by_rare = _union(_containing([each for each in pieces if each in rare] or pieces) for pieces in all_pieces)
        by_all = _union(map(_containing, all_pieces))
        return self._if_few(by_rare) or self._if_few(by_all) or self._if_sparse(by_all)

    def on_sqlite(self, alternatives: list[list[str]]) -> Q:
        if sum(not _trigrams(words) for words in alternatives) > _MOST_SHORT_TEXTS:
            return Q()
        by_rare, by_uncommon = _matching(alternatives, 0.1), _matching(alternatives, 0.7)
        sql, parameters = by_uncommon
        return (
            self._if_few(by_rare)
            or self._if_few(by_uncommon)
            or (self._newer_listed(parameters) if sql == _MATCHING else self._if_sparse(by_uncommon))
        )

    def _if_few(self, lookup: _Lookup) -> Q:
        sql, parameters = lookup
        return Q() if has_more_than(few(Task), sql, parameters) else starting_from(sql + self._or_others, parameters)

    def _if_sparse(self, lookup: _Lookup) -> Q:
        sql, parameters = lookup
        return listed_in(sql + self._or_others, parameters) if is_sparse(Task, sql, parameters) else Q()

    def _newer_listed(self, matching: Sequence[str]) -> Q:
        """Rules out the newer tasks that don't match. Most searches have found enough before they reach the others."""
        most, newest = few(Task), probe(NEWEST_ID)
        edge = probe(f"{_MATCHING} ORDER BY rowid DESC LIMIT 1 OFFSET {most}", matching) or 0
        if newest - edge < 2 * most:
            # The list would rule out too few to be worth making.
            return Q()

        def among(ids: str) -> Q:
            return listed_in(f"{_MATCHING} AND rowid {ids}{self._or_others}", matching)

        # SQLite makes a list when it first needs it, so only a search that has other filters pays for the longer one.
        further = newest - _FURTHER * (newest - edge)
        older = Q(pk__lte=further) | among(f"BETWEEN {further} AND {edge}")
        return Q(Case(When(pk__gt=edge, then=among(f"> {edge}")), default=older, output_field=BooleanField()))
