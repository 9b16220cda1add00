"""Odd replies. None may stop a batch or lose a task."""

import itertools
import json

import pytest
from aiohttp import web

from tests.support.agent import BOTH, NEW, OLD
from tests.support.processes import ROOT, eventually
from tests.support.scripted import DONE, open_stream, sse

CASES = json.loads((ROOT / "tests/data/wire-cases.json").read_text().replace("$ID", "odd"))["cases"]


def in_turn(replies):
    replies = list(replies)
    return lambda *_: replies.pop(0) if len(replies) > 1 else replies[0]


@pytest.mark.parametrize("framing", ["json", pytest.param("sse", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_wire_case(lens, connect, case, framing):
    server, name, agent = connect(case["protocol"])

    def framed(handler):
        def reply(received, _):
            body = sse(server.envelope(received, handler()))
            return web.Response(body=body, content_type="text/event-stream")

        return reply if framing == "sse" else handler

    def cancel(*_):
        server.on["tasks/get"] = framed(in_turn(case["get_after_cancel"]))
        return case["cancel"]

    server.on = {
        "tools/call": framed(lambda *_: case["create"]),
        "tasks/get": framed(in_turn(case["get"])),
        "tasks/result": framed(lambda *_: case["result"]),
        "tasks/cancel": framed(cancel),
    }
    agent.start("work")
    if "cancel" in case:
        lens.cancel(lens.task(name, "odd"))
    if case["expect"]["outcome"] is None:
        eventually(lambda: len(server.ours("tasks/get")) >= 3)
        times = [received.at for received in server.ours("tasks/get")]
        assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 0.45
    task = lens.task(name, "odd", tool="work", **case["expect"])
    if case["name"] == "result-unavailable":
        assert task["result"] is None
        assert "storage offline" in task["note"]
    if case["name"] == "cancel-says-cancelled":
        assert "cancelled" not in [event["status"] for event in task["events"]]


@pytest.mark.parametrize(
    "fields",
    [
        {"ttl": "soon", "pollInterval": [1], "createdAt": 17, "lastUpdatedAt": "yesterday"},
        {"ttl": -5, "pollInterval": 0, "createdAt": "0001-01-01T00:00:00+14:00"},
        {"ttl": 10**400, "createdAt": "9999-12-31T23:59:59-14:00", "pollInterval": None},
        {"ttl": float("nan"), "statusMessage": {"step": 1}},
        {"statusMessage": "nul \0 and half a pair \ud83d", "createdAt": "2027-01-01 10:00:00"},
        {"statusMessage": "x" * 300_000, "result": 5, "inputRequests": "none"},
    ],
    ids=["types", "zeroes", "huge", "nan", "characters", "long"],
)
@pytest.mark.slow
def test_nonsense_in_a_field_costs_only_that_field(lens, connect, fields):
    server, name, agent = connect()
    server.on["tools/call"] = lambda *_: {"result": {"task": {**server.create()["result"]["task"], **fields}}}
    task_id = agent.start("work")
    server.tasks[task_id] |= fields
    eventually(lambda: server.ours("tasks/get"))
    server.finish(task_id)
    lens.task(name, task_id, outcome="succeeded", result=DONE)


@pytest.mark.parametrize("version", BOTH)
@pytest.mark.parametrize(
    ("wire", "shown"),
    [(42, "42"), ("a b/ü\n", "a b/ü\n"), ("nul\0", "nul\\u0000"), ("\ud800", "\\ud800"), ("z" * 3500, "z" * 3500)],
    ids=["number", "unicode", "nul", "surrogate", "long"],
)
def test_an_odd_task_id_is_sent_back_exactly(lens, connect, version, wire, shown):
    server, name, agent = connect(version)
    server.ids = iter([wire])
    agent.start("work")
    server.finish(wire)
    lens.task(name, shown, outcome="succeeded", result=DONE)


@pytest.mark.parametrize(
    "reply",
    [
        lambda: web.Response(text="<html><body>Bad gateway</body></html>", status=502),
        lambda: web.Response(text="<html>Not found</html>", status=404),
        lambda: web.Response(text='{"jsonrpc": "2.0", "result": {"taskId":'),
        lambda: web.Response(text="[" * 100_000),
        lambda: web.Response(status=202),
        lambda: web.Response(status=307, headers={"Location": "/elsewhere"}),
        lambda: {"result": None},
        lambda: {"result": {"taskId": "somebody else's", "status": "cancelled"}},
        lambda: {"result": {"status": 7}},
        lambda: {"error": "no"},
        lambda: {"error": {"code": -32602, "message": "Invalid request parameters"}},
    ],
    ids=["502", "404-page", "cut", "deep", "202", "307", "null", "other-task", "status", "error-text", "invalid"],
)
@pytest.mark.slow
def test_a_garbled_poll_ends_neither_this_task_nor_its_neighbour(lens, connect, reply):
    server, name, agent = connect()
    troubled, neighbour = agent.start("work"), agent.start("work")
    server.on["tasks/get"] = lambda received, _: reply() if received.params["taskId"] == troubled else None
    server.finish(neighbour)
    lens.task(name, neighbour, outcome="succeeded")
    eventually(lambda: len(server.ours("tasks/get", troubled)) >= 3)
    lens.task(name, troubled, outcome=None, status="working", timeout=0)
    server.finish(troubled)
    del server.on["tasks/get"]
    lens.task(name, troubled, outcome="succeeded")
    assert "/elsewhere" not in [received.path for received in server.received]


@pytest.mark.parametrize("version", BOTH)
def test_a_task_that_is_born_finished_gets_its_result(lens, connect, version):
    server, name, agent = connect(version)

    def create(*_):
        reply = server.create()
        server.finish("task-1", {**DONE, "isError": True})
        reply["result"].get("task", reply["result"])["status"] = "completed"
        return reply

    server.on["tools/call"] = create
    task = lens.task(name, agent.start("work"), outcome="tool_error")
    assert task["result"]["content"] == DONE["content"]


def test_a_failed_task_shows_the_error_that_ended_it(lens, connect):
    error = {"code": -32000, "message": "disk full"}
    old, old_name, old_agent = connect(OLD)
    old.on["tasks/result"] = lambda *_: {"error": error}
    old.finish(old_agent.start("work"), status="failed")
    new, new_name, new_agent = connect(NEW)
    new.tasks[new_agent.start("work")] = {"status": "failed", "error": error}
    for name in (old_name, new_name):
        lens.task(name, "task-1", outcome="failed", error=error, result=None)


def test_an_ordinary_result_that_mentions_a_task_is_no_task(lens, connect):
    server, name, agent = connect()
    ticket = {"taskId": "JIRA-1", "status": "working"}
    related = {"io.modelcontextprotocol/related-task": {"taskId": "JIRA-1"}}
    server.on["tools/call"] = lambda *_: {"result": {**DONE, **ticket, "structuredContent": ticket, "_meta": related}}
    agent.request("tools/call", {"name": "ticket"})
    server.on.clear()
    lens.task(name, agent.start("work"))
    assert [(task["kind"], task["tool"]) for task in lens.tasks(f"server:{name}")] == [
        ("task", "work"),
        ("call", "ticket"),
    ]


def test_a_reply_is_found_among_other_events_on_a_stream_that_never_ends(lens, connect):
    server, name, agent = connect()

    async def chatty(received, request):
        stream = await open_stream(request)
        await stream.write(b": hello\r\n\r\nid: 0\r\ndata:\r\n\r\ndata: not json\r\n\r\n")
        await stream.write(sse({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "hi"}}))
        await stream.write(sse(server.envelope(received, {"result": server.snapshot("task-1")})))
        await server.loop.create_future()

    server.on["tasks/get"] = chatty
    server.finish(agent.start("work"))
    lens.task(name, "task-1", outcome="succeeded", timeout=8)


def test_values_are_kept_exactly(lens, connect):
    server, name, agent = connect(NEW)
    values = {"big": 2**70 + 1, "text": "née 😀 \ud800 \0", "order": {"z": 1, "a": [1.5, None, True]}}
    server.finish(agent.start("work", values), {"structuredContent": values})
    task = lens.task(name, "task-1", outcome="succeeded", arguments=values, result={"structuredContent": values})
    assert list(task["arguments"]["order"]) == ["z", "a"]
