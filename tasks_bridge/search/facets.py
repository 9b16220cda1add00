"""Counts how many tasks each choice in the sidebar would show."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Q, QuerySet, Value

from tasks_bridge.models import Attention, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.search.arguments import path_of
from tasks_bridge.search.conditions import check_entered, conditions_by_term
from tasks_bridge.search.fields import FIELDS
from tasks_bridge.search.finding import TALLIED_FIELDS, indexed_condition, is_tallied, stuck, tallies
from tasks_bridge.search.syntax import Term, parse, quote
from tasks_bridge.storage.rows import Prepared

# Where a count needs a search, it stops at this many of the newest matches and is shown as "or more".
COUNTED_AT_MOST = 2000
FACETS = ("kind", "is", "attention", "status", "outcome", "server", "agent", "tool")
# These facets are three views of one thing, so a choice in any of them replaces a choice in the others.
_STATE = ("is", "status", "outcome")
_NAMED = """name, sum(tasks) FROM (SELECT {0}, sum(tasks) AS tasks FROM alike GROUP BY 1) AS sums
    JOIN tasks_bridge_{0} ON id = {0} GROUP BY 2"""
# Five facets are sums of these few rows, so the many are sorted once for them all.
_STATES = "states AS (SELECT status, outcome, kind, sum(tasks) AS tasks FROM alike GROUP BY 1, 2, 3)"
_SUMS = {
    "is": "CASE outcome WHEN '' THEN 'live' ELSE 'ended' END, sum(tasks) FROM states GROUP BY outcome",
    "status": "status, sum(tasks) FROM states WHERE status != '' AND outcome = '' GROUP BY 2",
    "outcome": "outcome, sum(tasks) FROM states WHERE outcome != '' GROUP BY 2",
    "kind": "kind, sum(tasks) FROM states GROUP BY 2",
    "server": _NAMED.format("server"),
    "agent": _NAMED.format("agent"),
    "tool": "tool, sum(tasks) FROM alike WHERE tool != '' GROUP BY 2",
    "total": "kind, sum(tasks) FROM states GROUP BY 2",
}


class Counts(NamedTuple):
    by_value: Counter[str]
    is_capped: bool = False

    @property
    def total(self) -> int:
        return self.by_value.total()


class _Sums:
    """Counts, in one query, the facets that share their terms."""

    def __init__(self, allowed: AllowedServers, terms: dict[Term, Q], facets: list[str]) -> None:
        self._facets, self._is_tallied = facets, all(map(is_tallied, terms))
        if self._is_tallied:
            alike = Prepared(tallies(allowed, terms.values()).values_list(*TALLIED_FIELDS, "count"))
        else:
            newest = allowed.rows(Task).filter(*terms.values()).order_by("-created_at")
            alike = Prepared(newest.values_list(*TALLIED_FIELDS, Value(1))[:COUNTED_AT_MOST])
        sums = " UNION ALL ".join(f"SELECT '{facet}', {_SUMS[facet]}" for facet in sorted({*facets, "total"}))
        self._query = alike.inside(f"WITH alike({', '.join(TALLIED_FIELDS)}, tasks) AS ({{}}), {_STATES} {sums}")

    def count(self) -> dict[str, Counts]:
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for facet, value, count in self._query.fetch():
            found[facet][value] += int(count or 0)
        is_capped = not self._is_tallied and found["total"].total() == COUNTED_AT_MOST
        return {facet: Counts(found[facet], is_capped) for facet in self._facets}


def _others(terms: Iterable[Term], field: str) -> tuple[Term, ...]:
    fields = _STATE if field in _STATE else (field,)
    return tuple(term for term in terms if term.negated or term.field not in fields or _is_notable(term))


def _is_notable(term: Term) -> bool:
    """No facet offers it, so no choice replaces it."""
    return term.field == "is" and [value.casefold() for value in term.values] == ["notable"]


def without(query: str, field: str) -> str:
    """Returns the query without its choice in one facet."""
    return " ".join(query[term.start : term.end] for term in _others(parse(query), field))


def choosing(query: str, field: str, value: str) -> str:
    # A lost task keeps its last status, but nobody who picks "working" is looking for it.
    return f"{without(query, field)}{' is:live' * (field == 'status')} {field}:{quote(value)}".strip()


def chosen(query: str, field: str) -> set[str]:
    return {
        value.casefold() for term in parse(query) if term.field == field and not term.negated for value in term.values
    }


def _is_field(name: str) -> bool:
    return name in FIELDS or bool(path_of(name))


def with_shorthand(query: str, parameters: Iterable[tuple[str, list[str]]]) -> str:
    """`?status=working&server=billing` is short for the same terms in `q`."""
    terms = [f"{name}:{quote(value)}" for name, values in parameters if _is_field(name) for value in values if value]
    return " ".join([query, *terms]).strip()


def _masks(tasks: QuerySet[Task]) -> Prepared:
    return Prepared(stuck(tasks).values_list("attention")).inside("SELECT *, count(*) FROM ({}) AS masks GROUP BY 1")


def _by_reason(masks: Prepared) -> Counter[str]:
    counts: Counter[str] = Counter()
    for mask, count in masks.fetch():
        counts.update({"any": count, **{reason.value: count for reason in Attention.in_mask(mask)}})
    return counts


def attention_counts(tasks: QuerySet[Task]) -> Counter[str]:
    return _by_reason(_masks(tasks))


class FacetCounter:
    """Counts facets repeatedly. Each facet leaves out its own choice, so that it shows what switching would give."""

    def __init__(self, allowed: AllowedServers, query: str) -> None:
        """Compiles the counting queries. Raises QueryError if `query` is invalid."""
        check_entered(allowed, query)
        conditions = conditions_by_term(allowed, query)
        rest = {facet: _others(conditions, facet) for facet in (*FACETS, "total")}
        self._sums = [
            _Sums(allowed, {term: conditions[term] for term in terms}, [each for each in _SUMS if rest[each] == terms])
            for terms in {rest[facet] for facet in _SUMS}
        ]

        def tasks_for(facet: str) -> QuerySet[Task]:
            return allowed.rows(Task).filter(*map(conditions.__getitem__, rest[facet]))

        self._masks = _masks(tasks_for("attention"))
        snoozed = Prepared(tasks_for("is").filter(indexed_condition(snoozed_until__isnull=False)).values_list("pk"))
        self._snoozed = snoozed.inside("SELECT count(*) FROM ({}) AS snoozed")

    def count(self) -> dict[str, Counts]:
        counts = {facet: found for sums in self._sums for facet, found in sums.count().items()}
        counts["attention"] = Counts(_by_reason(self._masks))
        counts["is"].by_value["snoozed"] = sum(count for (count,) in self._snoozed.fetch())
        return {facet: counts[facet] for facet in (*FACETS, "total")}


def facet_counts(allowed: AllowedServers, query: str) -> dict[str, Counts]:
    return FacetCounter(allowed, query).count()
