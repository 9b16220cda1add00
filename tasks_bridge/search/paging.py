"""Orders tasks and cuts them into pages by key, so that a deep page costs no more than the first."""

import base64
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Model, Q, QuerySet, Subquery

from tasks_bridge.fields import from_microseconds, to_microseconds
from tasks_bridge.models import Task
from tasks_bridge.search.planning import by_own_index
from tasks_bridge.storage.rows import Prepared

_MICROSECOND = timedelta(microseconds=1)
# This key sorts after every real duration.
_UNKNOWN = -(10**15)
# No filter's index is in these orders. This many tasks are read in order before all the matches are sorted instead.
NEARBY = 10_000
_ORDER_INDEXES = {"changed_at": "task_changed", "duration": "task_duration"}


class Sort(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    CHANGED = "changed"
    LONGEST = "longest"


class BadCursor(ValueError):
    def __init__(self) -> None:
        super().__init__("This cursor isn't one that Tasklens gave for this order. Start again from the first page.")


class Place(NamedTuple):
    """Holds a row's position. Times and durations are in microseconds."""

    key: int
    id: int


class Page(NamedTuple):
    ids: list[int]
    next_cursor: str | None


# An order is a query for values with ids, and a function that makes a Place's key from a value.
Order = tuple[Prepared, Callable[[Any], int]]
_ORDERS = {
    Sort.NEWEST: ("created_at", True),
    Sort.OLDEST: ("created_at", False),
    Sort.CHANGED: ("changed_at", True),
}


class Finder:
    """Finds one page of tasks. Its queries are compiled once, and can be run repeatedly."""

    def __init__(
        self, tasks: QuerySet[Task], sort: Sort, cursor: str, size: int, now: datetime, only_if: Prepared | None = None
    ) -> None:
        """`only_if` is a quick query that has a row whenever any task matches."""
        self._sort, self._size, self._only_if = sort, size, only_if
        try:
            after, self._now = _read_cursor(cursor, sort) if cursor else (None, now)
            self._orders = _orders(tasks, sort, after, size + 1, self._now)
        except OverflowError:
            raise BadCursor from None

    @cached_property
    def key(self) -> str:
        """Returns text that is equal for finders that run the same queries."""
        return repr([(rows.sql, rows.parameters) for rows, _ in self._orders])

    def places(self) -> list[Place]:
        if self._only_if and not self._only_if.fetch():
            return []
        places = [Place(key_of(value), pk) for rows, key_of in self._orders for value, pk in rows.fetch()]
        return sorted(places, reverse=True) if len(self._orders) > 1 else places

    def page(self, how_many_fit: Callable[[list[int]], int] = len) -> Page:
        """`how_many_fit` gets the page's ids in order, and may end it early."""
        places = self.places()
        size = how_many_fit([place.id for place in places[: self._size]])
        following = _cursor(self._sort, places[size - 1], self._now) if len(places) > size else None
        return Page([place.id for place in places[:size]], following)


def cursor_after(one: QuerySet[Task], sort: Sort, now: datetime) -> str | None:
    places = Finder(one, sort, "", 1, now).places()
    return _cursor(sort, places[0], now) if places else None


def _orders(tasks: QuerySet[Task], sort: Sort, after: Place | None, size: int, now: datetime) -> list[Order]:
    if sort is Sort.LONGEST:
        return _longest(tasks, after, size, now)
    column, descending = _ORDERS[sort]
    start = after and (from_microseconds(after.key), after.id)
    return [(_slice(tasks, column, descending, descending, start, size), _micros)]


def _cursor(sort: Sort, place: Place, now: datetime) -> str:
    return base64.urlsafe_b64encode(f"{sort} {place.key} {place.id} {_micros(now)}".encode()).decode()


def _micros(at: datetime | int) -> int:
    """SQLite holds a task's times as microseconds already."""
    return at if isinstance(at, int) else to_microseconds(at)


def _read_cursor(cursor: str, sort: Sort) -> tuple[Place, datetime]:
    try:
        name, key, pk, now = base64.urlsafe_b64decode(cursor).decode().split()
        if name == sort and 0 < int(pk) < 2**63:
            return Place(int(key), int(pk)), from_microseconds(int(now))
    except ValueError:
        pass
    raise BadCursor


class _NearbyFirst(Prepared):
    """SQLite would sort all the matches of a common filter, though the next few tasks in order fill the page."""

    def __init__(self, ordered: QuerySet[Task, Any], column: str, start: tuple[Any, int] | None, size: int) -> None:
        super().__init__(ordered[:size])
        ahead = Task.objects.filter(**{f"{column}__lte": start[0]} if start else {f"{column}__isnull": False})
        edge = Subquery(ahead.order_by(f"-{column}").values(column)[NEARBY : NEARBY + 1])
        self._nearby, self._size = Prepared(ordered.filter(**{f"{column}__gte": edge})[:size]), size
        table = f'FROM "{Task._meta.db_table}"'
        self._nearby.sql = self._nearby.sql.replace(table, f"{table} INDEXED BY {_ORDER_INDEXES[column]}", 1)

    def fetch(self) -> list[tuple[Any, ...]]:
        rows = self._nearby.fetch()
        return rows if len(rows) == self._size else super().fetch()


def _slice(
    tasks: QuerySet[Task], column: str, descending: bool, ids_descend: bool, start: tuple[Any, int] | None, size: int
) -> Prepared:
    if start:
        past, id_past = "lt" if descending else "gt", "lt" if ids_descend else "gt"
        # The first condition is implied by the second, but is the one that an index can seek to.
        tasks = tasks.filter(**{f"{column}__{past}e": start[0]})
        tasks = tasks.filter(Q(**{f"{column}__{past}": start[0]}) | Q(**{f"id__{id_past}": start[1]}))
    order = (f"-{column}" if descending else column, "-id" if ids_descend else "id")
    ordered = tasks.order_by(*order).values_list(column, "id")
    if column in _ORDER_INDEXES and connection.vendor == "sqlite":
        return _NearbyFirst(ordered, column, start, size)
    return Prepared(ordered[:size])


def _longest(tasks: QuerySet[Task], after: Place | None, size: int, now: datetime) -> list[Order]:
    """A running task's duration is its age, so orders are merged. Later pages keep the first one's `now`."""
    ended_from = after and (after.key / 1e6, after.id)
    ended = _slice(tasks.filter(duration__isnull=False), "duration", True, True, ended_from, size)
    others = tasks.filter(by_own_index(Task.objects.filter(duration=None)))
    running_from = after and (now - after.key * _MICROSECOND, after.id)
    running = _slice(others.filter(outcome=""), "created_at", False, True, running_from, size)
    # A task's duration is unknown if it had already ended when we first saw it.
    unknown = others.exclude(outcome="").order_by("-id")
    unknown = unknown.filter(id__lt=after.id) if after and after.key == _UNKNOWN else unknown
    return [
        (ended, lambda seconds: round(seconds * 1e6)),
        (running, lambda at: _micros(now) - _micros(at)),
        (Prepared(unknown.values_list("duration", "id")[:size]), lambda _: _UNKNOWN),
    ]


class Listed[Row: Model](NamedTuple):
    items: list[Row]
    next_cursor: str | None


def page_by_id[Row: Model](rows: QuerySet[Row], cursor: str, size: int) -> Listed[Row]:
    """Returns one page of any model's rows, newest first."""
    if not re.fullmatch(r"[0-9]{0,18}", cursor):
        raise BadCursor
    found = list((rows.filter(pk__lt=int(cursor)) if cursor else rows).order_by("-pk")[: size + 1])
    return Listed(found[:size], str(found[size - 1].pk) if len(found) > size else None)
