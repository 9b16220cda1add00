"""Running tools, answering questions and cancelling in bulk, through the API."""

import asyncio
import json
import signal

import pytest

from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge.actions.answers import Answer, answer_task
from tasks_bridge.actions.authorisation import Conflict
from tasks_bridge.protocol.questions import questions_in
from tests.support.agent import NEW, OLD
from tests.support.processes import eventually
from tests.support.scripted import DONE

QUESTION = {
    "method": "elicitation/create",
    "params": {
        "message": "Age?",
        "requestedSchema": {"properties": {"age": {"type": "integer", "minimum": 0}}, "required": ["age"]},
    },
}


def offering(lens, scripted, version, *tools, **server_settings):
    server = scripted(version)
    server.tools = [{"inputSchema": {"type": "object"}, **tool} for tool in tools]
    vars(server).update(server_settings)
    return server, lens.add_server(server.url)


def settled(lens, run):
    return eventually(lambda: (now := lens.get(f"/runs/{run['id']}"))["state"] != "requested" and now)


@pytest.mark.parametrize("name", ["sdk1", "fastmcp2", "ts1-old", "fastmcp4"])
def test_a_run_becomes_one_task(lens, start_peer, name):
    server = lens.add_server(start_peer(name).url)
    run = settled(lens, lens.post("/runs", server=server, tool="sleep", arguments={"seconds": 2}, ttl=120))
    task_id = lens.get(f"/tasks/{run['task']}")["task_id"]
    task = lens.task(server, task_id, outcome="succeeded", source="launch", tool="sleep", agent=None)
    assert task["result"]["content"][0]["text"] == "slept 2"
    assert len(lens.tasks(f"server:{server}")) == 1


@pytest.mark.parametrize(
    ("mode", "as_task", "sent"),
    [
        ("required", None, {"ttl": 1500}),
        ("required", False, "refused"),
        ("optional", None, {"ttl": 1500}),
        ("optional", False, None),
        ("forbidden", None, None),
        ("forbidden", True, "refused"),
        (None, None, None),
    ],
)
def test_a_tools_mode_is_honoured(lens, scripted, mode, as_task, sent):
    server, name = offering(lens, scripted, OLD, {"name": "work", "execution": {"taskSupport": mode}})
    response = lens.api.post("/runs", json={"server": name, "tool": "work", "as_task": as_task, "ttl": 1.5})
    if sent == "refused":
        assert (response.status_code, server.ours("tools/call")) == (400, [])
        assert mode in response.json()["detail"]
    else:
        assert eventually(lambda: server.ours("tools/call"))[0].params.get("task") == sent


def test_no_task_is_asked_of_a_server_that_declares_none(lens, scripted):
    server, name = offering(
        lens, scripted, OLD, {"name": "work", "execution": {"taskSupport": "optional"}}, capabilities={}
    )
    server.on["tools/call"] = lambda *_: {"result": DONE}
    run = settled(lens, lens.post("/runs", server=name, tool="work"))
    assert (run["state"], run["result"], run["task"]) == ("returned", DONE, None)
    assert "task" not in server.ours("tools/call")[0].params


def test_header_parameters_are_sent_and_input_in_place_of_a_task_is_answered(lens, scripted):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    server, name = offering(lens, scripted, NEW, {"name": "work", "inputSchema": schema})
    asking = {"result": {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "opaque"}}
    server.on["tools/call"] = lambda received, _: None if "inputResponses" in received.params else asking
    run = settled(lens, lens.post("/runs", server=name, tool="work", arguments={"region": "line1\nline2"}))
    assert (run["state"], run["input_requests"]) == ("input_required", {"q": QUESTION})
    assert settled(lens, lens.post(f"/runs/{run['id']}/answer", key="q", content={"age": 3}))["task"]
    again = server.ours("tools/call")[1]
    assert again.headers["mcp-param-region"] == "=?base64?bGluZTEKbGluZTI=?="
    assert (again.params["requestState"], again.params["inputResponses"]) == (
        "opaque",
        {"q": {"action": "accept", "content": {"age": 3}}},
    )


def test_a_rerun_never_sends_a_redacted_value(lens, connect):
    server, name, agent = connect(NEW)
    task = lens.task(name, agent.start("work", {"db": {"password": "first"}, "rows": 5}))
    response = lens.api.post(f"/tasks/{task['id']}/rerun", json={})
    assert (response.status_code, response.json()["field"], server.ours("tools/call")) == (400, "db", [])
    settled(lens, lens.post(f"/tasks/{task['id']}/rerun", arguments={"db": {"password": "second"}}))
    assert server.ours("tools/call")[0].params["arguments"] == {"db": {"password": "second"}, "rows": 5}
    lens.task(name, "task-2", rerun_of=task["id"], arguments=task["arguments"])


def test_a_run_that_a_crash_interrupts_is_not_sent_twice(start_tasklens, scripted):
    lens = start_tasklens(restarts=True)
    server, name = offering(lens, scripted, NEW, {"name": "charge"})
    server.on["tools/call"] = lambda *_: asyncio.sleep(60)
    run = lens.post("/runs", server=name, tool="charge")
    eventually(lambda: server.ours("tools/call"))
    lens.process.stop(signal.SIGKILL)
    lens.start()
    assert (settled(lens, run)["state"], len(server.ours("tools/call"))) == ("unknown", 1)


def test_an_answer_is_checked_and_sent_once(lens, connect):
    server, name, agent = connect(NEW)
    server.tasks[agent.start("work")] = {"status": "input_required", "inputRequests": {"q": QUESTION}}
    path = f"/tasks/{lens.task(name, 'task-1', status='input_required')['id']}/answer"
    attempts = [
        {"key": "other"},
        {"key": "q", "content": {"age": -1}},
        {"key": "q", "content": {"age": 0}, "message": "Height?"},
        {"key": "q", "content": {"age": 0}, "message": "Age?"},
        {"key": "q", "action": "decline"},
    ]
    assert [lens.api.post(path, json=body).status_code for body in attempts] == [409, 400, 409, 202, 409]
    (update,) = eventually(lambda: server.ours("tasks/update"))
    assert update.params["inputResponses"] == {"q": {"action": "accept", "content": {"age": 0}}}
    assert update.headers["mcp-name"] == "task-1"


@pytest.mark.parametrize("named_by", ["message", "ref"])
def test_an_answer_is_refused_if_its_question_changes_just_before_it_is_stored(story, named_by):
    story.create()
    task = story.poll(1, status="input_required", input_requests=json.dumps({"q": QUESTION}))
    (question,) = questions_in(task.payload.input_requests)
    story.poll(2, status="input_required", input_requests=task.payload.input_requests.replace("Age?", "Height?"))
    with pytest.raises(Conflict, match="isn't open any more"):
        answer_task(COMMAND_LINE, task, Answer("q", {"age": 3}, **{named_by: getattr(question, named_by)}))
    assert not task.actions.exists()


@pytest.mark.parametrize("body", [{}, {"q": " "}, {"q": "-server:misspelt"}, {"query": "tool:work"}, {"q": "tool:"}])
def test_a_bulk_cancel_with_a_mistake_cancels_nothing(lens, connect, body):
    server, name, agent = connect()
    lens.task(name, agent.start("work"))
    assert lens.api.post("/tasks/cancel", json={**body, "reason": "oops"}).status_code in (400, 422)
    eventually(lambda: len(server.ours("tasks/get")) >= 2)
    assert server.ours("tasks/cancel") == []


def test_a_bulk_cancel_survives_a_crash(start_tasklens, scripted):
    lens, server = start_tasklens(restarts=True), scripted(NEW)
    server.poll_hint = 60_000
    name = lens.add_server(server.url)
    agent = lens.agent(name, NEW)
    for number in range(120):
        last = agent.start("keep" if number % 6 == 0 else "drop")
    lens.task(name, last)
    server.on["tasks/cancel"] = lambda *_: asyncio.sleep(60) if len(server.ours("tasks/cancel")) > 30 else None
    bulk = lens.post("/tasks/cancel", q="tool:drop", reason="bad deploy")
    eventually(lambda: len(server.ours("tasks/cancel")) > 30)
    lens.process.stop(signal.SIGKILL)
    server.on.clear()
    lens.start()

    eventually(lambda: lens.get(f"/cancels/{bulk['id']}")["states"] == {"confirmed": 100})
    assert len(lens.get(f"/cancels/{bulk['id']}/results", limit=500)["items"]) == bulk["count"] == 100
    assert [task["status"] for task in server.tasks.values()] == ["working", *["cancelled"] * 5] * 20


def test_a_call_that_the_server_puts_off_is_sent_again_with_its_state(lens, scripted):
    server, name = offering(lens, scripted, NEW, {"name": "work"})
    later = {"result": {"resultType": "input_required", "requestState": "busy"}}
    server.on["tools/call"] = lambda received, _: None if received.params.get("requestState") == "busy" else later
    assert settled(lens, lens.post("/runs", server=name, tool="work"))["state"] == "started"
