"""Orders tasks and cuts them into pages by key, so that a deep page costs no more than the first."""

import base64
import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from django.db.models import Model, Q, QuerySet

from tasks_bridge.models import Task

Row = TypeVar("Row", bound=Model)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Sorts after every real duration.
_UNKNOWN = -(10**15)


class Sort(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    CHANGED = "changed"
    LONGEST = "longest"


class BadCursor(ValueError):
    def __init__(self) -> None:
        super().__init__("This cursor isn't one that Tasklens gave for this order. Start again from the first page.")


class Place(NamedTuple):
    """A row's position. Times and durations are in microseconds."""

    key: int
    id: int


class Page(NamedTuple):
    ids: list[int]
    next_cursor: str | None


_ORDERS = {
    Sort.NEWEST: ("created_at", True),
    Sort.OLDEST: ("created_at", False),
    Sort.CHANGED: ("changed_at", True),
}


def page_of(tasks: QuerySet[Task], sort: Sort, cursor: str, size: int, now: datetime) -> Page:
    try:
        after, now = _read_cursor(cursor, sort) if cursor else (None, now)
        places = _places(tasks, sort, after, size + 1, now)
    except OverflowError:
        raise BadCursor from None
    return Page(
        [place.id for place in places[:size]], _cursor(sort, places[size - 1], now) if len(places) > size else None
    )


def cursor_after(one: QuerySet[Task], sort: Sort, now: datetime) -> str | None:
    places = _places(one, sort, None, 1, now)
    return _cursor(sort, places[0], now) if places else None


def _places(tasks: QuerySet[Task], sort: Sort, after: Place | None, size: int, now: datetime) -> list[Place]:
    if sort is Sort.LONGEST:
        return _longest(tasks, after, size, now)
    column, descending = _ORDERS[sort]
    start = after and (_EPOCH + after.key * _MICROSECOND, after.id)
    return [Place(_micros(at), pk) for at, pk in _slice(tasks, column, descending, descending, start, size)]


def _cursor(sort: Sort, place: Place, now: datetime) -> str:
    return base64.urlsafe_b64encode(f"{sort} {place.key} {place.id} {_micros(now)}".encode()).decode()


def _micros(at: datetime) -> int:
    return (at - _EPOCH) // _MICROSECOND


def _read_cursor(cursor: str, sort: Sort) -> tuple[Place, datetime]:
    try:
        name, key, pk, now = base64.urlsafe_b64decode(cursor).decode().split()
        if name == sort and 0 < int(pk) < 2**63:
            return Place(int(key), int(pk)), _EPOCH + int(now) * _MICROSECOND
    except ValueError:
        pass
    raise BadCursor


def _slice(
    tasks: QuerySet[Task], column: str, descending: bool, ids_descend: bool, start: tuple[Any, int] | None, size: int
) -> list[tuple[Any, int]]:
    if start:
        past, id_past = "lt" if descending else "gt", "lt" if ids_descend else "gt"
        # The first condition is implied by the second, but is the one that an index can seek to.
        tasks = tasks.filter(**{f"{column}__{past}e": start[0]})
        tasks = tasks.filter(Q(**{f"{column}__{past}": start[0]}) | Q(**{f"id__{id_past}": start[1]}))
    order = (f"-{column}" if descending else column, "-id" if ids_descend else "id")
    return list(tasks.order_by(*order).values_list(column, "id")[:size])


def _longest(tasks: QuerySet[Task], after: Place | None, size: int, now: datetime) -> list[Place]:
    """A running task's duration is its age, so two orders are merged. Later pages keep the first one's `now`."""
    ended_from = after and (after.key / 1e6, after.id)
    ended = _slice(tasks.filter(duration__isnull=False), "duration", True, True, ended_from, size)
    running_from = after and (now - after.key * _MICROSECOND, after.id)
    running = _slice(tasks.filter(outcome="", duration=None), "created_at", False, True, running_from, size)
    places = [Place(round(seconds * 1e6), pk) for seconds, pk in ended]
    places += [Place((now - at) // _MICROSECOND, pk) for at, pk in running]
    if len(places) < size:
        # Tasks that had already ended when we first saw them.
        unknown = tasks.filter(duration=None).exclude(outcome="").order_by("-id")
        unknown = unknown.filter(id__lt=after.id) if after and after.key == _UNKNOWN else unknown
        places += [Place(_UNKNOWN, pk) for pk in unknown.values_list("id", flat=True)[:size]]
    return sorted(places, reverse=True)[:size]


class Listed(NamedTuple, Generic[Row]):
    items: list[Row]
    next_cursor: str | None


def page_by_id(rows: QuerySet[Row], cursor: str, size: int) -> Listed[Row]:
    """Any rows, newest first."""
    if not re.fullmatch(r"[0-9]{0,18}", cursor):
        raise BadCursor
    found = list((rows.filter(pk__lt=int(cursor)) if cursor else rows).order_by("-pk")[: size + 1])
    return Listed(found[:size], str(found[size - 1].pk) if len(found) > size else None)
