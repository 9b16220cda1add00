"""Runs a tool from Tasklens."""

import json
from dataclasses import dataclass, replace

from django.db.models import Q
from django.utils import timezone

# The SDK takes most of a second to import.
lazy from mcp.shared import inbound

from tasks_bridge import limits, tasks
from tasks_bridge.actions.answers import Answer, checked_response
from tasks_bridge.actions.authorisation import ONLY_WHAT_IS_SEEN, Actor, Conflict, Refused, Role, action
from tasks_bridge.actions.servers import ask_for_check
from tasks_bridge.actions.validation import checked_length, checked_reason
from tasks_bridge.client.launches import Launch
from tasks_bridge.models import Action, ActionKind, EventKind, Kind, Server, Step, Tally, Task, Tool
from tasks_bridge.protocol import jsontext, schemas, versions
from tasks_bridge.protocol.jsontext import Json, nests_deeper_than
from tasks_bridge.protocol.privacy import ABSENT
from tasks_bridge.protocol.redaction import REDACTED
from tasks_bridge.protocol.sanitising import CUT, sanitise, sanitise_name
from tasks_bridge.storage.transactions import writing


@dataclass(frozen=True)
class RunOptions:
    # None runs the tool as a task wherever the tool allows it.
    as_task: bool | None = None
    ttl: float | None = None
    poll_timeout: float | None = None
    rerun_of: Task | None = None
    reason: str = ""


def mode_of(server: Server, tool: Tool) -> str:
    """Returns the tool's task mode, or an empty string where the server decides for each call."""
    return "" if versions.is_sessionless(server.protocol) else tool.mode or "forbidden"


def takes_tasks(server: Server) -> bool:
    """Some servers run tasks without declaring it."""
    return server.task_support.runs_tools or Tally.objects.filter(server=server, kind=Kind.TASK, count__gt=0).exists()


def is_incomplete(value: object) -> bool:
    """Returns whether part of a stored value was redacted or cut."""
    text = jsontext.dump(value)
    return REDACTED in text or CUT in text


def stored_arguments(task: Task) -> Json | None:
    """Returns the task's arguments, or None if they weren't stored or have been removed."""
    text = task.payload.arguments
    return None if text in ABSENT else jsontext.member(jsontext.parse(text or "{}"))


def why_not_rerunnable(task: Task) -> str:
    if task.method != "tools/call":
        return (
            "Only tool calls can be run again." if task.method else "Tasklens didn't see the call that made this task."
        )
    if not task.server.has_url:
        return ONLY_WHAT_IS_SEEN
    return "Its server has been removed." if task.server.removed_at else ""


def would_ask_in_vain(task: Task) -> bool:
    """Returns whether the task asked for input, on a server where only an agent's own connection can give that."""
    asked = task.events.filter(Q(kind=EventKind.INPUT_ASKED) | Q(status="input_required"))
    return not versions.lets_others_answer(task.server.protocol) and asked.exists()


@action("task.launch", Role.OPERATOR, needs_url=True)
def launch_tool(actor: Actor, server: Server, name: str, arguments: Json, options: RunOptions) -> Action:
    """The call uses the server's own credential, never an agent's."""
    tool = server.tools.filter(name=sanitise_name(name)).first()
    if tool is None:
        raise Refused(
            f"{server.name} has no tool named {sanitise_name(name)}. If it is new, check the server first.", "tool"
        )
    checked_length(options.ttl, "ttl")
    checked_length(options.poll_timeout, "poll_timeout")
    if nests_deeper_than(arguments, limits.STORED_DEPTH):
        raise Refused(f"The arguments are nested more than {limits.STORED_DEPTH} levels deep.", "arguments")
    if options.rerun_of and (missing := next((k for k, v in arguments.items() if is_incomplete(v)), None)):
        raise Refused(
            f"{sanitise_name(missing)} was redacted or cut when it was stored. Enter its real value.", missing
        )
    schema = jsontext.parse(tool.input_schema or "{}")
    if problem := schemas.problem_with(arguments, schema):
        raise Refused(problem[1], problem[0])
    wanted = Launch(name, arguments, _as_task(server, tool, options.as_task), options.ttl, _headers(schema, arguments))
    summary = {
        "tool": tool.name,
        "arguments": server.privacy.payload(sanitise(arguments)),
        "poll_timeout": options.poll_timeout,
    }
    with writing():
        launch = Action.objects.create(
            kind=ActionKind.LAUNCH,
            server=server,
            actor=actor.name,
            address=actor.address,
            reason=checked_reason(options.reason),
            params=wanted.seal(),
            summary={**summary, "rerun_of": options.rerun_of and options.rerun_of.pk},
            state=Step.REQUESTED,
            due_at=timezone.now(),
        )
        if not server.own_access:
            ask_for_check(server)
        again = f"Runs {options.rerun_of} again." if options.rerun_of else ""
        actor.log(
            "task.launch", server=server.name, target=tool.name, reason=launch.reason, result=launch.state, detail=again
        )
        tasks.dispatch_after_commit()
    return launch


@action("task.answer", Role.OPERATOR)
def answer_launch(actor: Actor, launch: Action, answer: Answer) -> None:
    """Once every question has its answer, the call is sent again."""
    with writing():
        launch = Action.objects.select_for_update().get(pk=launch.pk)
        if launch.state != Step.INPUT_REQUIRED:
            raise Conflict("This run isn't waiting for input.")
        response = checked_response(launch.summary["input_requests"], answer)
        wanted = Launch.unseal(launch.params)
        responses = {**wanted.resumed.get("inputResponses", {}), answer.key: response}
        launch.params = replace(wanted, resumed={**wanted.resumed, "inputResponses": responses}).seal()
        still_open = {k: v for k, v in json.loads(launch.summary["input_requests"]).items() if k != answer.key}
        launch.summary["input_requests"] = jsontext.dump(still_open)
        if not still_open:
            launch.state, launch.attempts = Step.REQUESTED, 0
            launch.due_at = launch.changed_at = timezone.now()
        launch.save()
        actor.log("task.answer", server=launch.server.name, target=launch.summary["tool"], detail=f"Run {launch.pk}.")
        tasks.dispatch_after_commit()


def _as_task(server: Server, tool: Tool, asked: bool | None) -> bool:
    mode = mode_of(server, tool)
    if not mode:
        return True
    if asked is not None and mode == ("forbidden" if asked else "required"):
        raise Refused(f"Running {tool.name} as a task is {mode}.", "as_task")
    if (asked or mode == "required") and not takes_tasks(server):
        raise Refused(
            f"{server.name} doesn't declare tasks for tool calls, so a client may not ask for one.", "as_task"
        )
    return mode != "forbidden" and asked is not False and takes_tasks(server)


def _headers(schema: Json, arguments: Json) -> dict[str, str]:
    if "x-mcp-header" not in jsontext.dump(schema):
        return {}
    if why := inbound.find_invalid_x_mcp_header(schema):
        raise Refused(f"The specification has clients reject this tool: {sanitise_name(why)}", "tool")
    return inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
