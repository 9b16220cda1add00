"""Redacting a task's large result can take many seconds, and no agent may wait that long."""

import asyncio
import contextlib
import json
import threading

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tasks_bridge.capture import observations
from tasks_bridge.capture.http import offloading
from tasks_bridge.capture.http import relay as relay_module
from tasks_bridge.capture.journal import Journal
from tasks_bridge.protocol.blocking import Block
from tasks_bridge.protocol.privacy import Privacy
from tests.support.agent import NEW
from tests.support.processes import eventually
from tests.support.relaying import relaying

pytestmark = pytest.mark.one_store
LARGE = "password=hunter2 " + "x" * 20_000
RESULT, WORKING = {"content": [{"type": "text", "text": LARGE}]}, {"taskId": "t", "status": "working"}
ENDED = {**WORKING, "status": "completed", "result": RESULT}


@pytest.fixture
def may_finish(monkeypatch):
    """Work on another thread goes on until the test sets this."""
    event, apply = threading.Event(), Privacy.apply

    def apply_slowly(privacy, fact):
        assert threading.current_thread() is threading.main_thread() or event.wait(60)
        return apply(privacy, fact)

    monkeypatch.setattr(Privacy, "apply", apply_slowly)
    monkeypatch.setattr(relay_module, "LONGEST_WAIT", 0.05)
    yield event
    event.set()


async def body_of(to_agent):
    body, message = b"", await to_agent.get()
    while message.get("more_body") or "status" in message:
        message = await to_agent.get()
        body += message.get("body", b"")
    return body


async def end_of_event(to_agent):
    while not (await to_agent.get()).get("body", b"").endswith(b"\n\n"):
        pass


def journalled(path):
    with contextlib.closing(Journal(path)) as journal:
        return [observations.decode(entry.body).fact for entry in journal.oldest().entries]


def exchange_with(server, request, journal, may_finish, *, finishes_after, blocks=()):
    """Returns what the agent got, and whether that was before the other thread had finished."""

    async def exchange():
        async with relaying(server.url, journal, blocks) as relay:
            relayed = asyncio.create_task(relay({"id": 1, **request}, to_agent := asyncio.Queue()))
            asyncio.get_running_loop().call_later(finishes_after, may_finish.set)
            got = await body_of(to_agent), not may_finish.is_set()
            may_finish.set()
            await relayed
        return got

    return asyncio.run(exchange())


@pytest.mark.parametrize("method", ["tasks/get", "tasks/result"])
def test_the_agent_gets_its_result_meanwhile_and_it_is_recorded_after(scripted, may_finish, tmp_path, method):
    server, reply = scripted(NEW), ENDED if method == "tasks/get" else RESULT
    server.on[method] = lambda *_: {"result": reply}
    request = {"method": method, "params": {"taskId": "t"}}
    body, was_early = exchange_with(server, request, tmp_path / "journal", may_finish, finishes_after=30)
    assert (json.loads(body)["result"], was_early) == (reply, True)
    kept = repr(journalled(tmp_path / "journal"))
    assert ("password=[redacted] xxx" in kept, "hunter2" in kept) == (True, False)


def test_a_result_waits_its_own_time_though_an_earlier_message_of_its_stream_was_late(
    may_finish, monkeypatch, tmp_path
):
    status = {"method": "notifications/tasks/status", "params": {**WORKING, "statusMessage": LARGE}}

    async def exchange():
        may_answer = asyncio.Event()

        async def stream(request):
            await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
            await response.write(f"data: {json.dumps(status)}\n\n".encode())
            await may_answer.wait()
            await response.write_eof(f"data: {json.dumps({'id': 1, 'result': RESULT})}\n\n".encode())
            return response

        async with RawTestServer(stream) as server, relaying(str(server.make_url("/")), tmp_path / "journal") as relay:
            request = {"id": 1, "method": "tasks/result", "params": {"taskId": "t"}}
            relayed = asyncio.create_task(relay(request, to_agent := asyncio.Queue()))
            await end_of_event(to_agent)
            may_finish.set()
            await asyncio.to_thread(eventually, lambda: not offloading._running)
            may_finish.clear()
            monkeypatch.setattr(relay_module, "LONGEST_WAIT", 60)
            may_answer.set()
            asyncio.get_running_loop().call_later(0.3, may_finish.set)
            await end_of_event(to_agent)
            has_waited = may_finish.is_set()
            await relayed
        return has_waited

    assert asyncio.run(exchange())


@pytest.mark.parametrize(
    ("method", "params", "reply", "blocks"),
    [
        ("tools/call", {"name": "work"}, RESULT, ()),
        ("tools/call", {"name": "work", "arguments": RESULT}, {"resultType": "task", **WORKING}, ()),
        ("tools/call", {"name": "work"}, {"resultType": "task", **WORKING, "statusMessage": LARGE}, ()),
        ("tasks/get", {"taskId": "t"}, ENDED, [Block(1, "Too many", max_live=1)]),
    ],
    ids=["a call's reply", "a handle for large arguments", "a large handle", "a result that frees a place"],
)
def test_what_the_next_request_may_depend_on_waits(scripted, may_finish, tmp_path, method, params, reply, blocks):
    server, request = scripted(NEW), {"method": method, "params": params}
    server.on[method] = lambda *_: {"result": reply}
    body, was_early = exchange_with(
        server, request, tmp_path / "journal", may_finish, finishes_after=0.4, blocks=blocks
    )
    assert (json.loads(body)["result"], was_early) == (reply, False)
