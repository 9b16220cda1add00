"""These pages run a tool, for the first time or again."""

from functools import partial
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string

from dashboard.accounts.actors import actor_of
from dashboard.display.permissions import denied_actions
from dashboard.display.results import blocks_of
from dashboard.live.regions import Fragments, Region, Viewer, live, render_page
from dashboard.pages.forms import LengthField, attempt, posted
from dashboard.pages.schema_forms import SchemaForm
from dashboard.pages.task_dialogs import answer_dialog
from dashboard.resources.lookups import run_or_404, server_or_404, task_or_404
from tasks_bridge import limits
from tasks_bridge.actions import launches
from tasks_bridge.actions.authorisation import Actor, Conflict
from tasks_bridge.models import Server, Step, Task
from tasks_bridge.protocol import jsontext
from tasks_bridge.protocol.questions import questions_in
from tasks_bridge.protocol.sanitising import sanitise_name


def _option_fields(mode: str, *, as_task: bool) -> dict[str, forms.Field]:
    fields: dict[str, forms.Field] = {}
    if mode == "optional":
        fields["as_task"] = forms.BooleanField(label="Run it as a task", required=False, initial=as_task)
    if mode in ("optional", "required"):
        fields["ttl"] = LengthField(label="Ask the server to keep the task for (ttl)")
    if mode != "forbidden":
        fields["poll_timeout"] = LengthField(label="Cancel it if it is still running after (poll timeout)")
    return {
        **fields,
        "reason": forms.CharField(required=False, max_length=limits.REASON_LENGTH, help_text="For the audit log."),
    }


def run_tool(request: HttpRequest, name: str) -> HttpResponse:
    return _run_form(request, server_or_404(actor_of(request), name), sanitise_name(request.GET.get("tool")), None)


def rerun(request: HttpRequest, pk: int) -> HttpResponse:
    task = task_or_404(actor_of(request), pk)
    if why := launches.why_not_rerunnable(task):
        raise Conflict(why)
    return _run_form(request, task.server, task.tool, task)


def _run_form(request: HttpRequest, server: Server, name: str, earlier: Task | None) -> HttpResponse:
    tool = server.tools.filter(name=name).first()
    if tool is None:
        raise Http404(f"{server.name} has no tool named {name}.")
    values = launches.stored_arguments(earlier) if earlier else None
    schema = jsontext.parse(tool.input_schema or "{}")
    mode = launches.mode_of(server, tool)
    usable_mode = mode if launches.takes_tasks(server) or mode != "optional" else "forbidden"
    options = _option_fields(usable_mode, as_task=not (earlier and earlier.is_call))
    form = SchemaForm(schema, posted(request), values, as_json="as_json" in request.POST or not tool.input_schema)
    is_stale = form.refuse_if_stale()
    if "switch" in request.POST and not is_stale and (form.is_valid() or not form.as_json):
        form = form.switched({option: request.POST.get(option, "") for option in options})
    inputs, is_switching = list(form.fields), "switch" in request.POST
    form.fields.update(options)

    def perform(data: dict[str, Any]) -> HttpResponse:
        chosen = launches.RunOptions(rerun_of=earlier, **{option: data[option] for option in options})
        return redirect("run", launches.launch_tool(actor_of(request), server, name, form.values(), chosen).pk)

    return (None if is_switching else attempt(form, perform)) or render_page(
        request,
        "runs/form.html",
        {
            "server": server,
            "tool": tool,
            "mode": mode,
            "earlier": earlier,
            "has_unanswerable_questions": bool(earlier and launches.would_ask_in_vain(earlier)),
            "is_prefilled": values is not None,
            "form": form,
            "inputs": [form[field] for field in inputs],
            "options": [form[field] for field in options],
        },
    )


def _run(pk: int, actor: Actor) -> Fragments:
    launch = run_or_404(actor, pk)
    result = launch.summary.get("result")
    context = {
        "launch": launch,
        "state": Step(launch.state),
        "blocks": blocks_of(result) if result else [],
        "result": result,
        "questions": questions_in(launch.summary.get("input_requests") or ""),
        "denied": denied_actions(actor),
    }
    return {"run": render_to_string("runs/state.html", context)}


def _regions(viewer: Viewer, pk: int) -> list[Region]:
    return [Region(_run, (pk, viewer.actor))]


@live(_regions)
def run_page(request: HttpRequest, pk: int) -> HttpResponse:
    launch = run_or_404(actor_of(request), pk)
    return (
        redirect("task", launch.task_id)
        if launch.task_id and launch.state == Step.STARTED
        else render_page(request, "runs/page.html", {"launch": launch})
    )


def answer(request: HttpRequest, pk: int) -> HttpResponse:
    launch = run_or_404(actor_of(request), pk)
    asked = launch.summary.get("input_requests") or ""
    return answer_dialog(request, asked, partial(launches.answer_launch, actor_of(request), launch), launch=launch)
