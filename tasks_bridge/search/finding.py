from django.db.models import QuerySet
from django.utils import timezone

from tasks_bridge.models import Task
from tasks_bridge.scope import Scope
from tasks_bridge.search import paging
from tasks_bridge.search.fields import condition_for


def matching(scope: Scope, query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return scope.rows(Task).filter(condition_for(scope, query))


def find_page(scope: Scope, query: str, sort: paging.Sort, cursor: str, size: int) -> paging.Page:
    """Raises QueryError or BadCursor."""
    return paging.page_of(matching(scope, query), sort, cursor, size, timezone.now())


def stuck(tasks: QuerySet[Task]) -> QuerySet[Task]:
    # As a subquery, so that the database starts from the few that are stuck, whatever else is asked.
    return tasks.filter(pk__in=Task.objects.filter(attention__gt=0).values("pk"))
