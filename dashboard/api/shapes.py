"""Tasks as the API gives them. Plain dictionaries: building a model for each row would double a page's cost."""

from datetime import datetime
from typing import Any

from django.utils import timezone
from typing_extensions import TypedDict

from tasks_bridge import explanations
from tasks_bridge.models import Task, TaskEvent
from tasks_bridge.protocol import jsontext


class TaskItem(TypedDict):
    id: int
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
    status: str | None
    status_message: str | None
    progress: float | None
    progress_total: float | None
    outcome: str | None
    note: str | None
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


class EventItem(TypedDict):
    at: datetime
    kind: str
    status: str | None
    message: str | None
    progress: float | None
    progress_total: float | None
    raw: Any


class TaskDetail(TaskItem):
    result: Any
    error: Any
    input_requests: Any
    events: list[EventItem]


class TaskPage(TypedDict):
    items: list[TaskItem]
    next_cursor: str | None


def parsed(text: str) -> Any:
    return jsontext.parse(text) if text else None


def task_item(task: Task) -> TaskItem:
    now = timezone.now()
    return {
        "id": task.pk,
        "server": task.server.name,
        "task_id": task.task_id,
        "source": task.source,
        "agent": task.agent.name if task.agent else None,
        "client": task.client or None,
        "protocol": task.protocol or None,
        "method": task.method or None,
        "tool": task.tool or None,
        "arguments": parsed(task.payload.arguments),
        "trace_id": task.trace_id or None,
        "status": task.status or None,
        "status_message": task.status_message or None,
        "progress": task.progress,
        "progress_total": task.progress_total,
        "outcome": task.outcome or None,
        "note": task.note or None,
        "attention": [reason.value for reason in task.attention_reasons],
        "attention_details": {s.reason.value: s.at(now) for s in explanations.attention_sentences(task)},
        "snoozed_until": task.snoozed_until,
        "cancel": task.cancel or None,
        "ttl": task.ttl,
        "rerun_of": task.rerun_of_id,
        "created_at": task.created_at,
        "changed_at": task.changed_at,
        "checked_at": task.confirmed_at,
        "ended_at": task.ended_at,
        "duration": task.duration,
    }


def event_item(event: TaskEvent) -> EventItem:
    return {
        "at": event.at,
        "kind": event.kind,
        "status": event.status or None,
        "message": event.message or None,
        "progress": event.progress,
        "progress_total": event.progress_total,
        "raw": parsed(event.raw),
    }


def task_detail(task: Task) -> TaskDetail:
    return {
        **task_item(task),
        "result": parsed(task.payload.result),
        "error": parsed(task.payload.error),
        "input_requests": parsed(task.payload.input_requests),
        "events": [event_item(event) for event in task.events.all()],
    }
