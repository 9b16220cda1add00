"""Tasks as the API gives them. They are plain dictionaries, since a model for each row would double a page's cost."""

import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, TypedDict

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from dashboard.config.public_urls import trace_url
from tasks_bridge import limits
from tasks_bridge.attention import explanations
from tasks_bridge.models import Attention, Payload, Task, TaskEvent
from tasks_bridge.models.allowed_servers import AllowedServers
from tasks_bridge.models.tasks import is_upper_bound
from tasks_bridge.protocol import jsontext
from tasks_bridge.rules.names import RuleNames
from tasks_bridge.search.paging import Finder
from tasks_bridge.storage.rows import fetch, listed


class TaskItem(TypedDict):
    id: int
    kind: str
    server: str
    task_id: str
    source: str
    agent: str | None
    client: str | None
    protocol: str | None
    method: str | None
    tool: str | None
    arguments: Any
    trace_id: str | None
    labels: dict[str, str]
    status: str | None
    status_message: str | None
    progress: float | None
    progress_total: float | None
    outcome: str | None
    note: str | None
    # This is the first line of the error, or of the cause of the loss.
    error_line: str | None
    attention: list[str]
    attention_details: dict[str, str]
    snoozed_until: datetime | None
    cancel: str | None
    ttl: float | None
    rerun_of: int | None
    created_at: datetime
    changed_at: datetime
    checked_at: datetime | None
    ended_at: datetime | None
    duration: float | None
    # The task ended at some time before `ended_at`, and its server doesn't say when.
    duration_is_upper_bound: bool


class EventItem(TypedDict):
    at: datetime
    kind: str
    status: str | None
    message: str | None
    progress: float | None
    progress_total: float | None
    raw: Any
    folded: int


class TaskDetail(TaskItem):
    trace_url: str | None
    result: Any
    error: Any
    input_requests: Any
    events: list[EventItem]


class TaskPage(TypedDict):
    items: list[TaskItem]
    next_cursor: str | None


def parsed(text: str | None) -> Any:
    return jsontext.parse(text) if text else None


DETAILS = ("result", "error", "input_requests")
_STREAMED_AT_ONCE = 20
_PATHS = {"server": "server__name", "agent": "agent__name", "arguments": "payload__arguments"}
_DERIVED = ("attention_details", "duration_is_upper_bound")
_STORED = tuple(name for name in TaskItem.__annotations__ if name not in _DERIVED)


def _named(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {name: None if value == "" else value for name, value in zip(names, values, strict=True)}


def task_items(
    allowed: AllowedServers, tasks: QuerySet[Task], payloads: Sequence[str] = ()
) -> Iterator[dict[str, Any]]:
    """Yields a TaskItem for each task, with the named payloads too. PostgreSQL's rows all arrive at once."""
    now, names, rule_names = timezone.now(), (*_STORED, *payloads), RuleNames(allowed)
    paths = [*(_PATHS.get(name, name) for name in _STORED), *(f"payload__{name}" for name in payloads)]
    rows = tasks.values_list(*paths, "evidence", "end_margin", "watch__checked_at")
    for *values, evidence, end_margin, polled_at in rows.iterator(_STREAMED_AT_ONCE):
        item = _named(names, values)
        item["duration_is_upper_bound"] = is_upper_bound(item["duration"], end_margin)
        for name in ("arguments", *payloads):
            item[name] = parsed(item[name])
        item["note"] = item["note"] and rule_names.note(
            item["note"], item["ended_at"] or item["changed_at"], item["id"]
        )
        item["labels"] = parsed(item["labels"]) or {}
        item["checked_at"] = polled_at or item["checked_at"]
        item["attention"] = Attention.in_mask(item["attention"])
        sentences = explanations.attention_sentences(evidence, item["status"]) if evidence else ()
        item["attention_details"] = {sentence.reason.value: sentence.at(now) for sentence in sentences}
        yield item


def event_items(allowed: AllowedServers, events: QuerySet[TaskEvent]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each event as its task's id and an EventItem."""
    names, rule_names = tuple(EventItem.__annotations__), RuleNames(allowed)
    for task, *values in events.values_list("task", *names).iterator(10 * _STREAMED_AT_ONCE):
        item = _named(names, values)
        item["message"] = item["message"] and rule_names.event_message(item["kind"], item["message"], item["at"])
        yield task, {**item, "raw": parsed(item["raw"])}


def task_item(allowed: AllowedServers, task: Task, payloads: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the task as the database has it now, which may be newer than `task`."""
    (item,) = task_items(allowed, Task.objects.filter(pk=task.pk), payloads)
    return item


def _how_many_fit(ids: list[int]) -> int:
    """A page is held in memory several times over, and 500 tasks may have a gigabyte of arguments."""
    # Unlike `length`, this function needn't read the value. SQLite has had it since 3.43.
    length = "length" if connection.vendor == "sqlite" and sqlite3.sqlite_version_info < (3, 43) else "octet_length"
    table = Payload._meta.db_table
    sizes = dict(fetch(f"SELECT task_id, {length}(arguments) FROM {table} WHERE task_id IN ({listed(ids)})"))
    ahead_of_each = accumulate((sizes.get(pk) or 0 for pk in ids), initial=0)
    return min(len(ids), sum(ahead < limits.LISTED_ARGUMENTS for ahead in ahead_of_each))


def task_page(allowed: AllowedServers, finding: Finder) -> dict[str, Any]:
    page = finding.page(_how_many_fit)
    found = {item["id"]: item for item in task_items(allowed, Task.objects.filter(pk__in=page.ids))}
    return {"items": [found[pk] for pk in page.ids if pk in found], "next_cursor": page.next_cursor}


def task_detail(allowed: AllowedServers, task: Task) -> dict[str, Any]:
    item = task_item(allowed, task, DETAILS)
    return {
        **item,
        "trace_url": trace_url(task.trace_id),
        "events": [event for _, event in event_items(allowed, task.events.all())],
    }
