"""Applies today's rules to the stored history, a few rows at a time, while recording goes on."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from django.db import models
from django.db.models import F, OuterRef, Subquery

from tasks_bridge import limits
from tasks_bridge.models import (
    Action,
    Delivery,
    ErrorRollup,
    Habit,
    InlineCalls,
    Meter,
    Payload,
    Rollup,
    RuleMatch,
    Runaway,
    Server,
    ServerChange,
    Tally,
    Task,
    TaskEvent,
    Tool,
    ToolList,
    Watch,
)
from tasks_bridge.protocol import redacting_again as again
from tasks_bridge.protocol.privacy import Privacy
from tasks_bridge.recorder.arrivals import preview_of
from tasks_bridge.recorder.batch import Batch, open_batch
from tasks_bridge.search import trigrams

_MOST_ROWS = 1000
_MOST_SECONDS = 0.5
# A row may hold several payloads of the largest size.
_ROWS_IN_MEMORY = 64 * limits.MIB // (2 * limits.STORED_PAYLOAD)


class Table(NamedTuple):
    model: type[models.Model]
    # The path to its server, whose own rules apply too.
    server: str | None
    columns: dict[str, Callable[[Any, Privacy], Any]]
    # A row that is filed under a name with a secret in it is removed. The tasks have moved to the redacted name.
    name: str = ""


def _texts(names: str) -> dict[str, Callable[[Any, Privacy], Any]]:
    return dict.fromkeys(names.split(), again.text)


def _by_redacted_name(digests: dict[str, int], privacy: Privacy) -> dict[str, int]:
    return {again.name(name, privacy): digest for name, digest in digests.items()}


_PAYLOADS = dict.fromkeys(("arguments", "result", "error"), again.payload)
_NAMES = dict.fromkeys(("tool", "client"), again.name)
# In the order in which they are redacted. What people typed, such as reasons, is in the audit chain too, and stays.
TABLES = {
    table.model.__name__: table
    for table in (
        Table(Payload, "task__server", {**_PAYLOADS, "input_requests": again.questions}),
        Table(
            Task,
            "server",
            {
                **_NAMES,
                **_texts("status_message progress_message note"),
                "evidence": again.evidence,
                "labels": again.raw,
            },
        ),
        Table(TaskEvent, "task__server", {"message": again.text, "raw": again.raw}),
        Table(Watch, "server", {"problem": again.text, "possible_error": again.payload}),
        Table(Action, "server", {"detail": again.text, "summary": again.summary}),
        Table(RuleMatch, "task__server", _texts("why")),
        Table(Delivery, None, {**_texts("title problem"), "message": again.alert}),
        Table(Server, "pk", _texts("problem check_problem oauth_problem")),
        Table(Tool, "server", {"name": again.name, **_texts("description"), "input_schema": again.schema}, "name"),
        Table(InlineCalls, "server", {"tool": again.name}, "tool"),
        Table(Tally, "server", {"tool": again.name}, "tool"),
        Table(Rollup, "server", {"tool": again.name}, "tool"),
        Table(ErrorRollup, "server", {"tool": again.name}, "tool"),
        Table(Habit, "server", {"tool": again.name}, "tool"),
        Table(Runaway, "server", {"tool": again.name}, "tool"),
        Table(Meter, None, {"label": again.name}, "label"),
        Table(ToolList, "server", dict.fromkeys(("digests", "details"), _by_redacted_name)),
        Table(ServerChange, "server", _texts("message")),
    )
}


class Change(NamedTuple):
    pk: int
    server: int | None
    column: str
    old: Any
    new: Any


class Checked(NamedTuple):
    rows: int
    # The id of the last row that was checked, or None if no more are left.
    position: int | None
    changes: list[Change]


def _server_of(table: Table) -> F | Subquery:
    """For a join, PostgreSQL would read the tasks from their start at every step."""
    if table.server == "task__server":
        return Subquery(Task.objects.filter(pk=OuterRef("task")).values("server"))
    return F(table.server or "pk")


def check(table: Table, after: int, last: int) -> Checked:
    """Reads the next rows and redacts them in memory. That can take long, so it holds no lock."""
    privacies = {server.pk: server.privacy for server in Server.objects.only("privacy_rules")}
    rows = table.model._default_manager.order_by("pk").annotate(its_server=_server_of(table))
    at_once = _ROWS_IN_MEMORY if table.model in (Payload, Action) else _MOST_ROWS
    deadline, count, changes = time.monotonic() + _MOST_SECONDS, 0, []
    while found := rows.filter(pk__gt=after, pk__lte=last).values_list("pk", "its_server", *table.columns)[:at_once]:
        for after, server, *values in found:
            privacy = privacies[server] if table.server else Privacy()
            for (column, redact), old in zip(table.columns.items(), values, strict=True):
                if old and (new := redact(old, privacy)) != old:
                    changes.append(Change(after, server if table.server else None, column, old, new))
            count += 1
            if len(changes) >= _MOST_ROWS or time.monotonic() > deadline:
                return Checked(count, after, changes)
    return Checked(count, None, changes)


def servers_of(changes: list[Change]) -> set[int]:
    return {change.server for change in changes if change.server}


def store(table: Table, changes: list[Change]) -> int:
    """Returns how many it stored. A value that has changed since it was read was made under today's rules."""
    with open_batch(servers_of(changes)) as batch:
        if table.model in (Task, Payload):
            batch.load({change.pk for change in changes})
        stored = [change for change in changes if _store(batch, table, change)]
        if table.model is Task:
            batch.after_save("index", lambda: trigrams.index({change.pk for change in stored}))
    return len(stored)


def _store(batch: Batch, table: Table, change: Change) -> bool:
    row = table.model._default_manager.filter(pk=change.pk)
    if list(row.select_for_update().values_list(change.column, flat=True)) != [change.old]:
        return False
    if change.column == table.name:
        return bool(row.delete()[0])
    if table.model not in (Task, Payload):
        return bool(row.update(**{change.column: change.new}))
    # The batch keeps the counts, the search index and open pages in step.
    tracked = batch.tasks[change.pk]
    if table.model is Task:
        setattr(tracked.task, change.column, change.new)
    else:
        tracked.payload[change.column] = change.new
    if change.column == "arguments":
        tracked.task.preview = preview_of(change.new)
    if change.column == "labels":
        # Labels are indexed with the arguments.
        tracked.payload["arguments"] = Payload.objects.get(pk=change.pk).arguments
    return True
