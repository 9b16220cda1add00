from django.db.models import QuerySet
from django.utils import timezone

from tasks_bridge.models import Task
from tasks_bridge.search import paging
from tasks_bridge.search.fields import condition_for


def matching(query: str) -> QuerySet[Task]:
    """Raises QueryError."""
    return Task.objects.filter(condition_for(query, timezone.now()))


def find_page(query: str, sort: paging.Sort, cursor: str, size: int) -> paging.Page:
    """Raises QueryError or BadCursor."""
    return paging.page_of(matching(query), sort, cursor, size, timezone.now())
