"""Chooses where a query starts. Planners guess it badly when a filter and the order have different indexes.

Few matches are found through their own index and then sorted. Among very many, reading in order soon fills a page.
In between, the order's index is read, but only the rows whose ids are on a list of the matches.
"""

import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.db import connection
from django.db.models import BooleanField, F, Model, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce
from django.db.models.lookups import In

from tasks_bridge.storage.rows import Prepared, fetch

MOST_SELECTIVE_MATCHES = 2000
# In a table of more rows than this, more matches count as few.
_LARGE_TABLE = 130_000
# Once one row in this many matches, listing the matches takes longer than reading the rows between them.
_SPARSEST_UNLISTED = 30
_CACHE_SECONDS = 5


def probe(sql: str, parameters: Sequence[Any] = ()) -> Any:
    """Returns the query's first value, or None. It may be stale, so it must never decide which rows match."""
    return _probe(sql, tuple(parameters), time.monotonic() // _CACHE_SECONDS)


@lru_cache(maxsize=1024)
def _probe(sql: str, parameters: tuple[Any, ...], period: float) -> Any:
    return next((row[0] for row in fetch(sql, parameters)), None)


def rows_in(model: type[Model]) -> int:
    """Estimates the number from the ids, because counting would read every row."""
    table = model._meta.db_table
    return probe(f"SELECT (SELECT max(id) FROM {table}) - (SELECT min(id) FROM {table})") or 0


def few(model: type[Model]) -> int:
    """Returns how many matches are best sorted. Sorting them costs their number, and reading in order its inverse."""
    return round(MOST_SELECTIVE_MATCHES * math.sqrt(max(rows_in(model) / _LARGE_TABLE, 1)))


def has_more_than(rows: int, sql: str, parameters: Sequence[Any]) -> bool:
    return probe(f"{sql} LIMIT 1 OFFSET {rows}", parameters) is not None


def is_sparse(model: type[Model], sql: str, parameters: Sequence[Any]) -> bool:
    most = rows_in(model) // _SPARSEST_UNLISTED
    return most > few(model) and not has_more_than(most, sql, parameters)


def _listed(sql: str, parameters: Sequence[Any]) -> RawSQL:
    # PostgreSQL takes an array to be short.
    return RawSQL(sql if connection.vendor == "sqlite" else f"SELECT unnest(ARRAY({sql}))", parameters)


def starting_from(sql: str, parameters: Sequence[Any]) -> Q:
    """Returns a condition that makes the database find these ids first, whatever else is asked."""
    return Q(pk__in=_listed(sql, parameters))


def listed_in(sql: str, parameters: Sequence[Any]) -> Q:
    """Returns a condition that checks each id against these, and that no planner can start from."""
    return Q(Coalesce(In(F("pk"), _listed(sql, parameters)), False, output_field=BooleanField()))


def _ids(rows: QuerySet[Any]) -> Prepared:
    return Prepared(rows.order_by().values_list("pk"))


def by_own_index(rows: QuerySet[Any]) -> Q:
    ids = _ids(rows)
    return starting_from(ids.sql, ids.parameters)


def narrowed(model: type[Model], condition: Q, *, is_scattered: bool = False) -> Q:
    """Returns an equivalent condition that uses its own index unless many rows match. It must have an index.

    Unless the matches are scattered, as those of a range of time aren't, reading in order finds them together.
    """
    if not (ids := _ids(model._default_manager.filter(condition))).sql:
        return condition
    if not has_more_than(few(model) if is_scattered else MOST_SELECTIVE_MATCHES, ids.sql, ids.parameters):
        return starting_from(ids.sql, ids.parameters)
    # PostgreSQL keeps statistics of a column's values, and so plans the middle ground well.
    if is_scattered and connection.vendor == "sqlite" and is_sparse(model, ids.sql, ids.parameters):
        return listed_in(ids.sql, ids.parameters)
    return condition
