"""Finds terms that can't all be true of one task. It may miss a contradiction, but never reports a false one."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tasks_bridge.models import Attention, Cancel, Kind, Outcome, Source
from tasks_bridge.search import ranges
from tasks_bridge.search.syntax import Term, parse

# These values of `is:` mean the same as a value of another field.
_SYNONYMS = {"live": ("outcome", "none"), "ended": ("outcome", "any"), "stuck": ("attention", "any")}
_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class _Property(NamedTuple):
    """A task has one value of a property, so the terms about it agree only if one of its `cases` meets them all."""

    # This takes every value that the terms give.
    cases: Callable[[list[str]], Iterable[Any]]
    matches: Callable[[str, Any], bool] = operator.eq


def _one_of(options: Iterable[str]) -> _Property:
    return _Property(lambda _: options, lambda value, case: case != "none" if value == "any" else value == case)


def _has_reason(value: str, mask: int) -> bool:
    return bool(mask) == (value == "any") if value in ("any", "none") else bool(mask & Attention(value).bit)


def _tools(values: list[str]) -> list[str]:
    # No query holds a NUL, so it stands for an ending that no term names.
    return ["", *(value.removesuffix("*") + "\0" * value.endswith("*") for value in values)]


def _is_tool(value: str, tool: str) -> bool:
    return bool(tool) and tool.startswith(value[:-1]) if value.endswith("*") else value == tool


def _lengths(values: list[str]) -> list[float]:
    bounds = [bound for value in values for bound in ranges.length_bounds(value).values()]
    return [near for bound in bounds for near in (math.nextafter(bound, -1), bound, math.nextafter(bound, math.inf))]


def _is_within(value: str, seconds: float) -> bool:
    return all(_COMPARISONS[lookup](seconds, bound) for lookup, bound in ranges.length_bounds(value).items())


_PROPERTIES = {
    "kind": _one_of(Kind.values),
    "source": _one_of(Source.values),
    "outcome": _one_of(["none", *Outcome.values]),
    "cancel": _one_of(["none", *Cancel.values]),
    "attention": _Property(lambda _: range(1 << len(Attention)), _has_reason),
    "tool": _Property(_tools, _is_tool),
    **dict.fromkeys(("server", "agent", "status", "trace"), _Property(lambda values: ["", *values])),
    **dict.fromkeys(("age", "duration"), _Property(_lengths, _is_within)),
}


def check_consistent(query: str) -> None:
    """Raises QueryError at the first term that contradicts earlier ones. The query must otherwise be valid."""
    if terms := first_contradiction(parse(query)):
        written = " ".join(query[each.start : each.end] for each in terms)
        may_mean_either = terms[0].field in _PROPERTIES and not any(each.negated for each in terms)
        hint = " For either of two values, put a comma between them." * may_mean_either
        raise terms[-1].error(f"These terms can't all be true, so nothing could ever match: {written}.{hint}")


def first_contradiction(terms: Iterable[Term]) -> list[Term]:
    """Returns the terms about one field, up to the first that can't be true with the others. There may be none."""
    by_field = defaultdict[str, list[Term]](list)
    for term in map(_normalised, terms):
        (alike := by_field[term.field]).append(term)
        if len(alike) > 1 and not _can_agree(alike):
            return alike
    return []


def _normalised(term: Term) -> Term:
    values = tuple(value.casefold() for value in term.values)
    if term.field == "is" and all(value in _SYNONYMS for value in values):
        fields, meanings = zip(*map(_SYNONYMS.__getitem__, values), strict=True)
        if len(set(fields)) == 1:
            return term._replace(field=fields[0], values=meanings)
    # A server's id for a task is the one value in which case matters.
    return term if term.field == "id" else term._replace(values=values)


def _can_agree(terms: list[Term]) -> bool:
    if known := _PROPERTIES.get(terms[0].field):
        return any(
            all(any(known.matches(value, case) for value in term.values) != term.negated for term in terms)
            for case in known.cases([value for term in terms for value in term.values])
        )
    # A task can match several values of any other field, so only a value that is also excluded is ruled out.
    excluded = {value for term in terms if term.negated for value in _spellings(term)}
    return not any(_spellings(term) <= excluded for term in terms if not term.negated)


def _spellings(term: Term) -> set[tuple[str, bool]]:
    return set(zip(term.values, term.quoted, strict=True))
