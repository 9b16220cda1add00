from functools import cache

from django.db.models import Q, QuerySet
from django.utils import timezone

from tasks_bridge.models import Task
from tasks_bridge.scope import Scope
from tasks_bridge.search import paging
from tasks_bridge.search.fields import condition_for
from tasks_bridge.search.rarity import few


def matching(scope: Scope, query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return scope.rows(Task).filter(condition_for(scope, query))


def finder(scope: Scope, query: str, sort: paging.Sort, cursor: str, size: int) -> paging.Finder:
    """Raises QueryError or BadCursor."""
    return paging.Finder(matching(scope, query), sort, cursor, size, timezone.now())


def stuck(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.filter(few_tasks(attention__gt=0))


@cache
def few_tasks(**condition: object) -> Q:
    """A condition that has an index of its own, which few tasks are in."""
    return few(Task.objects.filter(**condition))
