from functools import cache

from django.db.models import Q, QuerySet
from django.utils import timezone

from tasks_bridge.models import Task
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.search import paging
from tasks_bridge.search.fields import condition_for
from tasks_bridge.search.planning import by_own_index


def matching(allowed: AllowedServers, query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return allowed.rows(Task).filter(condition_for(allowed, query))


def finder(allowed: AllowedServers, query: str, sort: paging.Sort, cursor: str, size: int) -> paging.Finder:
    """Raises QueryError or BadCursor."""
    return paging.Finder(matching(allowed, query), sort, cursor, size, timezone.now())


def stuck(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.filter(indexed_condition(attention__gt=0))


@cache
def indexed_condition(**condition: object) -> Q:
    """A condition that has an index of its own, which few tasks are in."""
    return by_own_index(Task.objects.filter(**condition))
