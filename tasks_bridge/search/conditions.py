"""Turns a query's terms into conditions on tasks. However many there are, only a few are looked up in an index."""

import difflib
import re

from django.db.models import Q
from django.utils import timezone

from tasks_bridge.models import Kind, Outcome, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.search import arguments, free_text
from tasks_bridge.search.fields import FIELDS, Context
from tasks_bridge.search.planning import narrowed
from tasks_bridge.search.syntax import Term, parse

_LOOKS_LIKE_SYNTAX = re.compile(r"^['‘`]|\*$|^[\w.]+!?[=<>]")
# These fields have an index, but not in the order of the list.
_MAY_BE_SELECTIVE = ("cancel", "duration", "changed", "ended", "trace")
# A term's lookup may take as long as a whole search, and after this many another rules out few more tasks.
_MOST_NARROWED = 6


def conditions_by_term(allowed: AllowedServers, query: str) -> dict[Term, Q]:
    """Returns the conditions that a task must meet to match. Raises QueryError if a term is invalid.

    A term that repeats another is left out. One term stands for all the free text, and one for all that is excluded.
    """
    now, terms = timezone.now(), _distinct(parse(query))
    to_narrow = _to_narrow(terms)
    conditions = {
        term: _condition(term, Context(now, term.negated, allowed, may_narrow=term in to_narrow))
        for term in terms
        if term.field
    }
    for is_negated in (False, True):
        if texts := [term for term in terms if not term.field and term.negated == is_negated]:
            conditions[texts[0]] = free_text.match([term.values[0] for term in texts], is_negated=is_negated)
    return conditions


def _distinct(terms: tuple[Term, ...]) -> list[Term]:
    first: dict[Term, Term] = {}
    for term in terms:
        first.setdefault(term._replace(start=0, end=0), term)
    return [*first.values()]


def _is_selective(term: Term) -> bool:
    return term.field in _MAY_BE_SELECTIVE or (term.field == "is" and {*map(str.casefold, term.values)} == {"snoozed"})


def _to_narrow(terms: list[Term]) -> list[Term]:
    """An id or an argument usually rules out more tasks than a time does, and so comes first."""
    wanted = [term for term in terms if not term.negated]
    by_text = [term for term in wanted if term.field == "id" or arguments.path_of(term.field)]
    return [*by_text, *filter(_is_selective, wanted)][:_MOST_NARROWED]


def _condition(term: Term, context: Context) -> Q:
    arguments.check_commas(term)
    try:
        any_value = _any_value(term, context)
    except ValueError as error:
        raise term.error(str(error)) from None
    if context.may_narrow and _is_selective(term):
        return narrowed(Task, any_value, is_scattered=term.field not in ("changed", "ended"))
    values = {value.casefold() for value in term.values}
    if term.negated and term.field == "outcome" and values <= {*Outcome.values}:
        # A list of the other outcomes can use an index, and "not these" can't.
        return Q(outcome__in=[outcome for outcome in ("", *Outcome.values) if outcome not in values])
    if not term.negated and term.field == "kind" and values == {*Kind.values}:
        # Every row matches, and the kind's index would only lead the planner astray.
        return Q()
    return ~any_value if term.negated else any_value


def _any_value(term: Term, context: Context) -> Q:
    if arguments.path_of(term.field):
        return arguments.match(term, may_narrow=context.may_narrow)
    if field := FIELDS.get(term.field):
        return field.match(dict.fromkeys(term.values), context)
    if term.field.rstrip(".") == "args":
        raise ValueError("Name the argument too, as in args.customer.id:42")
    if term.field.rstrip(".") == "label":
        raise ValueError("Name the label too, as in label.user.id:u42")
    close = difflib.get_close_matches(term.field, FIELDS, 1)
    hint = f"Did you mean {close[0]}:?" if close else "To search for this text, put it in quotes."
    raise ValueError(f"There is no field “{term.field}”. {hint}")


def check_entered(allowed: AllowedServers, query: str) -> None:
    """Raises QueryError for an exclusion that is probably a mistake. A stored rule isn't checked again."""
    checked = set[str]()
    for term in (term for term in parse(query) if term.negated):
        for value, is_quoted in zip(term.values, term.quoted, strict=True):
            if not is_quoted and (instead := _probably_meant(term, value)):
                raise term.error(
                    f"“{value}” would be left out only as that very text. If you mean that, put it in quotes. "
                    f"Otherwise write {instead}."
                )
        if term.field not in checked:
            arguments.check_excluded_path(allowed, term)
            checked.add(term.field)


def _probably_meant(term: Term, value: str) -> str:
    if not term.field and _LOOKS_LIKE_SYNTAX.search(value):
        return "a field and a colon, as in -args.env:prod or -tool:export*"
    return "a prefix such as eu*, or numbers such as >40000 or 1..5" if arguments.is_near_miss(term, value) else ""
