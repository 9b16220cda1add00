"""Refuses a rule that could never act: its query contradicts what is true of every task that the rule can take."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from tasks_bridge.models import Cancel, Kind, Source, Tally
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.models.choices import CANCEL_UNDER_WAY
from tasks_bridge.protocol.facts import TERMINAL_STATUSES
from tasks_bridge.search import ranges
from tasks_bridge.search.contradictions import first_contradiction
from tasks_bridge.search.syntax import Term, parse

_LIVE_STATUSES = ("working", "input_required")
_NOT_CANCELLED_AGAIN = sorted({*CANCEL_UNDER_WAY, Cancel.CONFIRMED, Cancel.RELEASED, Cancel.TOO_LATE})
_EVERY_TASK = (
    f"age:>=0s kind:{','.join(Kind.values)} source:{','.join(Source.values)} "
    "outcome:any,none cancel:any,none attention:any,none"
)
_EVERY_CANCELLED_TASK = (
    "age:>0s is:live is:notable -is:ended,snoozed -attention:unreachable "
    f"-cancel:{','.join(_NOT_CANCELLED_AGAIN)} -status:{','.join(sorted(TERMINAL_STATUSES))}"
)
_CHOICES = ("is", "kind", "source", "outcome", "cancel", "attention", "status")
_TIMES = ("age", "created", "duration", "changed", "ended")
_NEVER_MATCHES = "match anything."
_NEVER_CANCELS = (
    "cancel anything: it takes only what is live, reachable and not snoozed. To hear of such tasks, choose notify."
)


def check_can_act(allowed: AllowedServers, query: str, *, cancels: bool) -> None:
    """Raises QueryError at the term that leaves the rule nothing to act on. The query must otherwise be valid."""
    terms, never = parse(query), _NEVER_MATCHES
    found = _first_impossible(terms, parse(_EVERY_TASK), is_live=False)
    if cancels and not found:
        given = (*parse(_EVERY_TASK), *parse(_EVERY_CANCELLED_TASK), _any_live_status(allowed, terms))
        needs_an_end = (term for term in terms if term.field in ("ended", "error") and not term.negated)
        found, never = next(needs_an_end, None) or _first_impossible(terms, given, is_live=True), _NEVER_CANCELS
    if found:
        raise found.error(f"With {query[found.start : found.end]}, this rule could never {never}")


def _any_live_status(allowed: AllowedServers, terms: Sequence[Term]) -> Term:
    """A server may have a status of its own, which counts once a task has had it or the query asks for it."""
    seen = allowed.rows(Tally).exclude(status="").values_list("status", flat=True).distinct()
    named = (value for term in terms if term.field == "status" and not term.negated for value in term.values)
    statuses = tuple({*_LIVE_STATUSES, *seen, *named})
    return Term("status", statuses, negated=False, start=0, end=0, quoted=(True,) * len(statuses))


def _first_impossible(terms: Sequence[Term], given: Sequence[Term], *, is_live: bool) -> Term | None:
    """Returns the first term that contradicts `given`, which every task in question matches."""
    by_subject = defaultdict[str, list[Term]](list)
    for term in terms:
        if subject := _subject_of(term, is_live):
            by_subject[subject] += _restated(term)
    contradictions = (first_contradiction([*given, *restated]) for restated in by_subject.values())
    return next((found[-1] for found in contradictions if found), None)


def _subject_of(term: Term, is_live: bool) -> str:
    """Only terms of one subject are compared. One with none is left out."""
    if term.field not in _TIMES:
        return "choices" if term.field in _CHOICES else ""
    # A task may have no end or duration, and then passes any exclusion of one.
    may_lack = term.field == "ended" or (term.field == "duration" and not is_live)
    if (term.negated and may_lack) or not _are_lengths(term.values):
        return ""
    return "age" if term.field == "created" or (term.field == "duration" and is_live) else term.field


def _restated(term: Term) -> list[Term]:
    """Every length of time is compared as an age is, and an exclusion of several values as one of each."""
    term = term._replace(field="age") if term.field in _TIMES else term
    if not term.negated:
        return [term]
    return [term._replace(values=(value,), quoted=(False,)) for value in term.values]


def _are_lengths(values: tuple[str, ...]) -> bool:
    """Dates aren't compared."""
    with contextlib.suppress(ValueError):
        return all(map(ranges.length_bounds, values))
    return False
