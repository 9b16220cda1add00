"""API routes that run tools and answer requests for input."""

from typing import Any, Literal

from django.http import HttpResponse
from ninja import Router, Schema

from dashboard.api.base import Input, Request, respond
from dashboard.resources.lookups import run_or_404, server_or_404, task_or_404
from dashboard.resources.serializers import TaskItem, parsed, task_item
from tasks_bridge.actions import answers, launches
from tasks_bridge.actions.authorisation import Conflict
from tasks_bridge.models import Step
from tasks_bridge.protocol.jsontext import Json

router = Router(tags=["runs and answers"])


class Options(Input):
    as_task: bool | None = None
    ttl: float | None = None
    poll_timeout: float | None = None
    reason: str = ""

    def options(self, **more: Any) -> launches.RunOptions:
        return launches.RunOptions(self.as_task, self.ttl, self.poll_timeout, reason=self.reason, **more)


class NewRun(Options):
    server: str
    tool: str
    arguments: Json = {}


class Rerun(Options):
    arguments: Json = {}


class Answer(Input):
    key: str
    action: Literal["accept", "decline"] = "accept"
    content: Json = {}
    message: str | None = None

    def answer(self) -> answers.Answer:
        return answers.Answer(self.key, self.content if self.action == "accept" else None, self.message)


class RunItem(Schema):
    id: int
    server: str
    tool: str
    arguments: Any
    state: str
    detail: str
    task: int | None
    # A run that made no task is in the history as this call.
    call: int | None
    rerun_of: int | None
    result: Any
    input_requests: Any


def _run(request: Request, pk: int, status: int = 200) -> HttpResponse:
    run = run_or_404(request.auth, pk)
    shown = {name: parsed(run.summary.get(name) or "") for name in ("arguments", "result", "input_requests")}
    item = {"id": pk, "server": run.server.name, "tool": run.summary["tool"], "state": run.state, "detail": run.detail}
    row = {"task": None, "call": None, "task" if run.state == Step.STARTED else "call": run.task_id}
    return respond({**item, **row, **shown, "rerun_of": run.summary.get("rerun_of")}, status)


@router.post("/runs", response={202: RunItem})
def run_tool(request: Request, body: NewRun) -> HttpResponse:
    """`ttl` and `poll_timeout` are seconds. A task still live after `poll_timeout` is cancelled."""
    return _run(
        request,
        launches.launch_tool(
            request.auth, server_or_404(request.auth, body.server), body.tool, body.arguments, body.options()
        ).pk,
        202,
    )


@router.get("/runs/{int:id}", response=RunItem)
def get_run(request: Request, id: int) -> HttpResponse:
    return _run(request, id)


@router.post("/runs/{int:id}/answer", response={202: RunItem})
def answer_run(request: Request, id: int, body: Answer) -> HttpResponse:
    launches.answer_launch(request.auth, run_or_404(request.auth, id), body.answer())
    return _run(request, id, 202)


@router.post("/tasks/{int:id}/rerun", response={202: RunItem})
def rerun_task(request: Request, id: int, body: Rerun = Rerun()) -> HttpResponse:
    """`arguments` replace the stored ones by name. Any that were redacted must be given."""
    task = task_or_404(request.auth, id)
    if why := launches.why_not_rerunnable(task):
        raise Conflict(why)
    stored = launches.stored_arguments(task)
    if stored is None and "arguments" not in body.model_fields_set:
        raise Conflict(f"This {task.kind}'s arguments aren't stored. Give them all.", "arguments")
    arguments = {**(stored or {}), **body.arguments}
    return _run(
        request,
        launches.launch_tool(request.auth, task.server, task.tool, arguments, body.options(rerun_of=task)).pk,
        202,
    )


@router.post("/tasks/{int:id}/answer", response={202: TaskItem})
def answer_task(request: Request, id: int, body: Answer) -> HttpResponse:
    """`key` is one of the task's `input_requests`."""
    task = task_or_404(request.auth, id)
    answers.answer_task(request.auth, task, body.answer())
    return respond(task_item(request.auth.allowed, task), 202)
