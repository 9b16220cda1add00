"""Cancelling an ordinary call through the gateway: what the agent gets, and what the server is told."""

import asyncio
import json
import random
import time
import zlib

import pytest
from aiohttp import web

from tests.support.agent import BOTH, NEW, OLD, in_background, messages_in
from tests.support.calls import (
    SlowTool,
    asks_until_answered,
    assert_released,
    messages_of,
    notifications_to,
    progress,
    replies_in,
)
from tests.support.instance import unique
from tests.support.processes import eventually
from tests.support.scripted import DONE, open_stream, sse


def hanging(lens, connect, version=OLD, *, is_python_1=False, settings=None, **tool):
    server, name, agent = connect(version, **settings or {})
    if is_python_1:
        server.capabilities = {"experimental": {}, **server.capabilities}
        agent = lens.agent(name, version)
    tool, pending = SlowTool(server, **tool), agent.begin_call(_meta={"progressToken": 1})
    return server, name, tool, pending, lens.call(name, status="working")


@pytest.mark.parametrize("streams", [False, True])
def test_in_a_session_the_agent_is_answered_and_the_server_notified(lens, connect, streams):
    server, name, tool, pending, call = hanging(lens, connect, streams=streams, first=[progress(1, 1)] * streams)
    lens.cancel(call, "a private reason")
    reply = assert_released(pending)
    assert "private" not in json.dumps(reply) and "resultType" not in reply["result"]
    (told,) = eventually(lambda: notifications_to(server))
    asked = next(each for each in server.received if each.method == "tools/call")
    assert (told.params["requestId"], told.headers["mcp-session-id"]) == (reply["id"], asked.headers["mcp-session-id"])
    assert b"private" not in told.body and "tasklens-key" not in told.headers
    lens.call(name, outcome="cancelled", cancel="released", note="Cancelled by token:tests")
    tool.finish({"error": {"code": -32800, "message": "Request cancelled"}})
    lens.call(name, outcome="cancelled", cancel="confirmed")
    assert [(entry["reason"], entry["result"]) for entry in lens.audit(call)] == [
        ("a private reason", state) for state in ("requested", "released", "confirmed")
    ]


@pytest.mark.parametrize("streams", [False, True])
def test_without_a_session_the_stream_is_closed(lens, connect, streams):
    server, name, tool, pending, call = hanging(lens, connect, NEW, streams=streams)
    lens.cancel(call)
    assert assert_released(pending)["result"]["resultType"] == "complete"
    assert tool.was_closed.wait(10) and notifications_to(server) == []
    assert "The server was told" in messages_of(lens.call(name, cancel="released"), "cancel")[-1]


@pytest.mark.parametrize(
    ("is_python_1", "setting", "chosen", "is_told"),
    [
        (True, None, None, False),
        (True, None, True, True),
        (True, True, None, True),
        (True, True, False, False),
        (False, False, None, False),
    ],
)
def test_a_server_that_may_be_harmed_is_told_only_by_choice(lens, connect, is_python_1, setting, chosen, is_told):
    server, name, tool, pending, call = hanging(
        lens, connect, is_python_1=is_python_1, settings={"tell_server": setting}
    )
    lens.cancel(call, tell_server=chosen)
    assert_released(pending)
    ended = lens.call(name, outcome="cancelled", cancel="released")
    assert ("wasn't told" not in messages_of(ended, "cancel")[-1]) is is_told
    tool.finish()
    late = lens.call(name, result=DONE, outcome="cancelled", cancel="released", duration=ended["duration"])
    assert messages_of(late, "late_reply") == ["The work went on after the cancel, and succeeded."]
    eventually(lambda: len(notifications_to(server)) == is_told)


def test_a_notification_that_the_server_refuses_is_not_shown_as_told(lens, connect):
    server, name, _, pending, call = hanging(lens, connect)
    server.on["notifications/cancelled"] = lambda *_: web.Response(status=401)
    lens.cancel(call)
    assert_released(pending)
    eventually(lambda: "wasn't told" in (last := messages_of(lens.call(name), "cancel")[-1]) and "HTTP 401" in last)


@pytest.mark.parametrize("request_id", [0, "7", 2**63, 'é "x"'])
def test_the_id_keeps_its_type(lens, connect, request_id):
    server, name, agent = connect()
    SlowTool(server)
    agent.ids = iter([request_id])
    pending = agent.begin_call()
    lens.cancel(lens.call(name, task_id=str(request_id)))
    assert (
        assert_released(pending)["id"]
        == eventually(lambda: notifications_to(server))[0].params["requestId"]
        == request_id
    )


def test_a_handle_that_comes_after_the_cancel_is_a_task_of_its_own(lens, connect):
    server, name, tool, pending, call = hanging(lens, connect)
    lens.cancel(call)
    assert_released(pending)
    tool.finish(server.create())
    assert lens.task(name, "task-1", tool="work", outcome=None)["id"] != call["id"]
    lens.call(name, outcome="cancelled")


def test_a_reply_that_has_begun_is_not_cut(lens, connect):
    server, name, agent = connect()
    agent.ids, whole = iter([5]), sse({"id": 5, "result": DONE})
    tool, pending = SlowTool(server, streams=True, first=[whole[:20]]), agent.begin_call()
    lens.cancel(lens.call(name, status="working"))
    time.sleep(0.5)
    tool.finish(whole[20:])
    assert pending.result(10) == [{"id": 5, "result": DONE}]
    lens.call(name, outcome="succeeded", cancel="too_late")


@pytest.mark.long
def test_a_message_that_stalls_half_way_is_ended_for_the_answer(lens, connect):
    server, name, agent = connect()
    SlowTool(server, streams=True, first=[b'data: {"method": "notif'])
    pending = in_background(lambda: agent.send(agent.message("tools/call", {"name": "work"})).text)
    lens.cancel(lens.call(name, status="working"))
    broken, ours, _ = pending.result(20).split("\n\n")
    assert broken.endswith("notif") and json.loads(ours.partition("data: ")[2])["result"]["isError"]


def test_the_agent_gets_one_reply_and_the_row_agrees_when_result_and_cancel_race(lens, connect):
    server, name, agent = connect()
    chance, go = random.Random(1), asyncio.Event()

    async def tool(received, request):
        stream = await open_stream(request) if received.message["id"] % 2 else None
        await go.wait()
        await asyncio.sleep(chance.uniform(0, 0.15))
        if stream:
            await stream.write(sse(server.envelope(received, {"result": DONE})))
        return stream or {"result": DONE}

    server.on["tools/call"] = tool
    server.on["notifications/cancelled"] = lambda *_: go.set()
    pending = [agent.begin_call() for _ in range(40)]
    eventually(lambda: len(lens.tasks(f"server:{name}")) == 40)
    lens.post("/tasks/cancel", q=f"server:{name} kind:call")
    told = {}
    for each in pending:
        (reply,) = each.result(20)
        told[str(reply["id"])] = "cancelled" if reply["result"].get("isError") else "succeeded"
    eventually(lambda: {call["task_id"]: call["outcome"] for call in lens.tasks(f"server:{name}")} == told)
    states = {(call["outcome"], call["cancel"]) for call in lens.tasks(f"server:{name}")}
    assert states <= {("cancelled", "released"), ("succeeded", "too_late")}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("server_replies_to_it", [False, True])
def test_one_call_of_a_batch_is_cancelled_and_the_other_gets_its_own_reply(
    lens, connect, streams, server_replies_to_it
):
    server, name, agent = connect()
    replies, go = [{"id": n, "result": DONE} for n in (1, 2)][not server_replies_to_it :], asyncio.Event()

    async def batch(received, request):
        stream = await open_stream(request) if streams else None
        await go.wait()
        if not stream:
            return web.json_response(replies)
        await stream.write(b"".join(map(sse, replies)))
        await asyncio.sleep(60)

    server.on["POST"], server.on["notifications/cancelled"] = batch, lambda *_: web.Response(status=202)
    calls = [{"id": n, "method": "tools/call", "params": {"name": f"tool_{n}"}} for n in (1, 2)]
    heard = []

    def read():
        with agent.http.stream("POST", agent.url, json=calls) as response:
            for message in messages_in(response):
                heard.append(message)

    pending = in_background(read)
    lens.cancel(lens.call(name, "tool:tool_1"))
    assert eventually(lambda: heard)[0]["result"]["isError"]
    server.loop.call_soon_threadsafe(go.set)
    pending.result(10)
    assert [(reply["id"], "isError" in reply["result"]) for reply in heard] == [(1, True), (2, False)]
    lens.call(name, "tool:tool_2", outcome="succeeded", cancel=None)


@pytest.mark.parametrize(
    ("content_type", "first"),
    [("text/event-stream", sse(progress(1, 1))), ("text/event-stream", b""), ("application/json", b" ")],
)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_answer_fits_a_reply_whose_headers_have_gone(lens, connect, content_type, first, is_compressed):
    server, name, agent = connect()
    if is_compressed and content_type == "application/json":
        first = b""

    async def tool(received, request):
        headers = {"Content-Type": content_type, **({"Content-Encoding": "gzip"} if is_compressed else {})}
        await (response := web.StreamResponse(headers=headers)).prepare(request)
        gzip = zlib.compressobj(wbits=31)
        if first:
            await response.write(gzip.compress(first) + gzip.flush(zlib.Z_SYNC_FLUSH) if is_compressed else first)
        await asyncio.sleep(60)

    server.on["tools/call"] = tool
    pending = agent.begin_call()
    lens.cancel(lens.call(name, status="working"))
    assert_released(pending)


def test_a_call_that_is_cancelled_between_two_streams_is_answered_on_the_second(lens, connect):
    server, name, agent = connect()
    server.on["tools/call"] = lambda *_: web.Response(body=b"id: e1\ndata:\n\n", content_type="text/event-stream")
    agent.send(agent.message("tools/call", {"name": "work"}))
    lens.cancel(lens.call(name, status="working"))
    lens.call(name, outcome="cancelled")
    assert_released(
        in_background(lambda: list(messages_in(agent.http.get(agent.url, headers={"Last-Event-ID": "e1"}))))
    )


def test_a_call_that_is_cancelled_at_its_question_has_its_retry_refused(lens, connect):
    server, name, agent = connect(NEW)
    server.on["tools/call"], answered = asks_until_answered, {"requestState": "round 1", "inputResponses": {"sure": {}}}
    agent.call("work")
    lens.cancel(lens.call(name, status="input_required"))
    lens.call(name, outcome="cancelled", cancel="released")
    assert_released(agent.begin_call(**answered))
    assert len([each for each in server.received if each.method == "tools/call"]) == 1
    agent.call("work")
    assert agent.call("work", **answered)["result"]["content"] == DONE["content"]
    eventually(lambda: [call["outcome"] for call in lens.tasks(f"server:{name}")] == ["succeeded", "cancelled"])


def test_a_prompt_is_cancelled_with_an_error(lens, connect):
    server, name, agent = connect()
    SlowTool(server, method="prompts/get")
    pending = in_background(agent.read_all, "prompts/get", {"name": "p"})
    lens.cancel(lens.call(name, status="working"))
    assert [reply["error"]["code"] for reply in replies_in(pending.result(10))] == [-32800]


@pytest.mark.slow
def test_a_cancel_by_query_takes_calls_only_if_it_names_them(lens, connect):
    _, name, _, pending, call = hanging(lens, connect)
    bulk = lens.post("/tasks/cancel", q=f"server:{name}")
    assert (bulk["count"], "means kind:task" in bulk["note"]) == (0, True)
    by_command = lens.run("tasks", "cancel", "--query", f"server:{name}", "--reason", "x")
    assert "means kind:task" in by_command.stderr and not pending.done()
    assert "1 call released" in lens.run("tasks", "cancel", str(call["id"]), "--reason", "x").stdout
    assert_released(pending)


@pytest.mark.parametrize("version", BOTH)
def test_a_rule_cancels_calls_only_if_it_names_them(lens, connect, version):
    _, name, _, pending, _ = hanging(lens, connect, version, settings={"silent_after": 0.5})
    rule = {"action": "cancel", "mode": "live"}
    of_tasks = lens.post("/rules", name=unique("tasks"), q=f"server:{name} is:live", **rule)
    of_calls = lens.post("/rules", name=unique("calls"), q=f"server:{name} kind:call attention:silent", **rule)
    assert ("means kind:task" in of_tasks["note"], of_calls["note"]) == (True, None)
    assert_released(pending, "An operator's rule cancelled")
    lens.call(name, note=f"Cancelled by rule:{of_calls['name']}")
    assert lens.get(f"/rules/{of_tasks['id']}/matches")["items"] == []
    for each in (of_tasks, of_calls):
        lens.api.delete(f"/rules/{each['id']}")


def test_a_request_too_large_to_read_is_answered_by_the_id_at_its_end(lens, connect):
    server, name, agent = connect()
    SlowTool(server, streams=True)
    request = {"method": "tools/call", "params": {"name": "up", "arguments": {"t": "x" * 9_000_000}}, "id": 9}
    pending = in_background(lambda: list(messages_in(agent.http.post(agent.url, json=request))))
    lens.cancel(lens.call(name, status="working"))
    assert assert_released(pending)["id"] == 9


def test_a_retry_is_refused_after_a_restart_too(start_tasklens, scripted):
    lens, server = start_tasklens(restarts=True), scripted(NEW)
    server.on["tools/call"], agent = asks_until_answered, lens.agent(name := lens.add_server(server.url), NEW)
    agent.call("work")
    lens.cancel(lens.call(name, status="input_required"))
    lens.call(name, outcome="cancelled")
    lens.process.stop()
    lens.start()
    assert_released(agent.begin_call(requestState="round 1", inputResponses={"sure": {}}))
    assert len([each for each in server.received if each.method == "tools/call"]) == 1
