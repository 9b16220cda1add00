"""Refuses a rule that could never act: its query contradicts what is true of every task that the rule can take."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from tasks_bridge import limits
from tasks_bridge.models import Cancel, Kind, Source, Tally
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.models.choices import CANCEL_UNDER_WAY
from tasks_bridge.protocol.facts import TERMINAL_STATUSES
from tasks_bridge.search import ranges
from tasks_bridge.search.contradictions import check_consistent
from tasks_bridge.search.syntax import QueryError, Term, parse, quote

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
    found = _first_impossible(terms, _EVERY_TASK, is_live=False)
    if cancels and not found:
        given, never = f"{_EVERY_TASK} {_EVERY_CANCELLED_TASK} {_live_statuses(allowed, terms)}", _NEVER_CANCELS
        needs_an_end = (term for term in terms if term.field in ("ended", "error") and not term.negated)
        found = next(needs_an_end, None) or _first_impossible(terms, given, is_live=True)
    if found:
        raise found.error(f"With {query[found.start : found.end]}, this rule could never {never}")


def _live_statuses(allowed: AllowedServers, terms: tuple[Term, ...]) -> str:
    """A server may have a status of its own, which counts once a task has had it or the query asks for it."""
    seen = allowed.rows(Tally).exclude(status="").values_list("status", flat=True).distinct()
    named = (value for term in terms if term.field == "status" and not term.negated for value in term.values)
    term = "status:" + ",".join(map(quote, sorted({*_LIVE_STATUSES, *seen, *named})))
    # The term must leave room for the rule's own.
    return term if len(term) < limits.QUERY_LENGTH // 4 else ""


def _first_impossible(terms: tuple[Term, ...], given: str, *, is_live: bool) -> Term | None:
    """Adds the terms to `given`, a query that every task in question matches, and finds the first contradiction."""
    queries, term_at = defaultdict[str, str](lambda: given), dict[tuple[str, int], Term]()
    for term in terms:
        for subject, text in _restated(term, is_live):
            if len(queries[subject]) + len(text) < limits.QUERY_LENGTH:
                term_at[subject, len(queries[subject]) + 1] = term
                queries[subject] += f" {text}"
    for subject, query in queries.items():
        try:
            check_consistent(query)
        except QueryError as error:
            return term_at[subject, error.start]
    return None


def _restated(term: Term, is_live: bool) -> Iterator[tuple[str, str]]:
    """Yields the term's meaning in the fields of `given`, with a subject. Only terms of one subject are compared."""
    if (field := term.field) in _TIMES:
        # A task may have no end or duration, and then passes any exclusion of one.
        may_lack = field == "ended" or (field == "duration" and not is_live)
        if (term.negated and may_lack) or not _are_lengths(term.values):
            return
        is_age = field == "created" or (field == "duration" and is_live)
        subject, field = "age" if is_age else field, "age"
    elif field in _CHOICES:
        subject = "choices"
    else:
        return
    values = [*map(quote, term.values)]
    for text in (f"-{field}:{value}" for value in values) if term.negated else [f"{field}:{','.join(values)}"]:
        yield subject, text


def _are_lengths(values: tuple[str, ...]) -> bool:
    """Dates aren't compared."""
    with contextlib.suppress(ValueError):
        return all(map(ranges.length_bounds, values))
    return False
