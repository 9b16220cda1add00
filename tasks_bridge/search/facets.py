"""How many tasks each choice in the sidebar would show."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Sum

from tasks_bridge.models import Agent, Attention, Server, Tally, Task
from tasks_bridge.scope import Scope
from tasks_bridge.search.fields import STATES, condition_for
from tasks_bridge.search.finding import matching, stuck
from tasks_bridge.search.syntax import Term, parse, quote

# Where a count needs a search, it stops at this many of the newest matches and is shown as "or more".
COUNTED_AT_MOST = 2000
FACETS = ("is", "attention", "status", "outcome", "server", "agent", "tool")
# Three views of one thing: a choice in any of them replaces a choice in the others.
_STATE = ("is", "status", "outcome")
_COLUMNS = ("server", "tool", "agent", "status", "outcome")


class Counts(NamedTuple):
    by_value: Counter[str]
    is_capped: bool = False

    @property
    def total(self) -> int:
        return self.by_value.total()


class Kinds(NamedTuple):
    rows: list[tuple[tuple[object, ...], int]]
    is_capped: bool


def _is_tallied(term: Term) -> bool:
    return term.field in _COLUMNS or (term.field == "is" and "snoozed" not in map(str.casefold, term.values))


def _kinds(scope: Scope, query: str) -> Kinds:
    condition = condition_for(scope, query)
    if all(map(_is_tallied, parse(query))):
        rows = scope.rows(Tally).filter(condition, count__gt=0).values_list(*_COLUMNS).annotate(Sum("count"))
        return Kinds([(row[:-1], row[-1]) for row in rows], False)
    newest = Counter(
        scope.rows(Task).filter(condition).order_by("-created_at").values_list(*_COLUMNS)[:COUNTED_AT_MOST]
    )
    return Kinds(list(newest.items()), newest.total() == COUNTED_AT_MOST)


def without(query: str, field: str) -> str:
    """The query less its choice in one facet."""
    fields = _STATE if field in _STATE else (field,)
    return " ".join(query[term.start : term.end] for term in parse(query) if term.negated or term.field not in fields)


def choosing(query: str, field: str, value: str) -> str:
    # A lost task keeps its last status, but nobody who picks "working" is looking for it.
    return f"{without(query, field)}{' is:live' * (field == 'status')} {field}:{quote(value)}".strip()


def chosen(query: str, field: str) -> set[str]:
    return {
        value.casefold() for term in parse(query) if term.field == field and not term.negated for value in term.values
    }


def with_shorthand(query: str, parameters: Iterable[tuple[str, list[str]]]) -> str:
    """`?status=working&server=billing` is short for the same terms in `q`."""
    terms = [f"{name}:{quote(value)}" for name, values in parameters if name in FACETS for value in values if value]
    return " ".join([query, *terms]).strip()


def _total(kinds: Kinds) -> Counts:
    return Counts(Counter(all=sum(count for _, count in kinds.rows)), kinds.is_capped)


def attention_counts(scope: Scope, query: str = "") -> Counter[str]:
    counts: Counter[str] = Counter()
    for mask, count in Counter(stuck(matching(scope, query)).values_list("attention", flat=True)).items():
        counts.update({"any": count, **{reason.value: count for reason in Attention.in_mask(mask)}})
    return counts


def facet_counts(scope: Scope, query: str) -> dict[str, Counts]:
    """Each facet is counted without its own choice, so that its other values show what switching would give."""
    rest = {facet: without(query, facet) for facet in FACETS}
    kinds = {text: _kinds(scope, text) for text in {text for facet, text in rest.items() if facet != "attention"}}
    names: dict[str, dict[object, str]] = {
        "server": dict(Server.objects.values_list("pk", "name")),
        "agent": dict(Agent.objects.values_list("pk", "name")),
    }
    counts = {"attention": Counts(attention_counts(scope, rest["attention"]))}
    for facet in ("is", *_COLUMNS):
        by_value: Counter[str] = Counter()
        column = _COLUMNS.index("outcome" if facet == "is" else facet)
        for kind, count in kinds[rest[facet]].rows:
            value = kind[column]
            if facet == "is":
                by_value["ended" if value else "live"] += count
            elif value and not (facet == "status" and kind[-1]):
                by_value[names[facet][value] if facet in names else str(value)] += count
        counts[facet] = Counts(by_value, kinds[rest[facet]].is_capped)
    counts["total"] = _total(kinds.get(query) or _kinds(scope, query))
    counts["is"].by_value["snoozed"] = matching(scope, rest["is"]).filter(STATES["snoozed"]).count()
    return counts
