"""Finds the tasks that match a query."""

from collections.abc import Iterable
from functools import cache

from django.db.models import Q, QuerySet
from django.utils import timezone

from tasks_bridge.models import Tally, Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.search import paging
from tasks_bridge.search.conditions import check_entered, conditions_by_term
from tasks_bridge.search.planning import by_own_index
from tasks_bridge.search.syntax import Term
from tasks_bridge.storage.rows import Prepared

# A tally counts the tasks that are alike in these fields.
TALLIED_FIELDS = ("server", "tool", "agent", "status", "outcome", "kind")


def matching(allowed: AllowedServers, query: str) -> QuerySet[Task]:
    """Returns the allowed tasks that match. Raises QueryError if the query is invalid."""
    check_entered(allowed, query)
    return matching_stored(allowed, query)


def matching_stored(allowed: AllowedServers, query: str) -> QuerySet[Task]:
    """A rule's query was checked when it was entered, and holds even once no task has an argument that it excludes."""
    return allowed.rows(Task).filter(*conditions_by_term(allowed, query).values())


def finder(allowed: AllowedServers, query: str, sort: paging.Sort, cursor: str, size: int) -> paging.Finder:
    """Returns a finder for one page of matches. Raises QueryError or BadCursor if either is invalid."""
    check_entered(allowed, query)
    conditions = conditions_by_term(allowed, query)
    tasks = allowed.rows(Task).filter(*conditions.values())
    return paging.Finder(tasks, sort, cursor, size, timezone.now(), only_if=_any_tally(allowed, conditions))


def _any_tally(allowed: AllowedServers, conditions: dict[Term, Q]) -> Prepared | None:
    """No index shows that an exclusion, or two filters together, match nothing. The tallies show it at once."""
    terms = [*filter(is_tallied, conditions)]
    if len(terms) < 2 and not any(term.negated for term in terms):
        return None
    return Prepared(tallies(allowed, [conditions[term] for term in terms]).values_list("pk")[:1])


def tallies(allowed: AllowedServers, conditions: Iterable[Q]) -> QuerySet[Tally]:
    """Returns the tallies that count the matching tasks. Each condition must be that of a tallied term."""
    return allowed.rows(Tally).filter(*conditions, count__gt=0)


def is_tallied(term: Term) -> bool:
    return term.field in TALLIED_FIELDS or (
        term.field == "is" and {"snoozed", "stuck"}.isdisjoint(map(str.casefold, term.values))
    )


def stuck(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.filter(indexed_condition(attention__gt=0))


@cache
def indexed_condition(**condition: object) -> Q:
    """Returns a condition that is looked up in its own index. Use it for one that few tasks meet."""
    return by_own_index(Task.objects.filter(**condition))
