"""Redacting a large reply can take many seconds, and no agent may wait that long."""

import asyncio
import contextlib
import json
import threading

import pytest

from tasks_bridge.capture import observations
from tasks_bridge.capture.http import relay as relay_module
from tasks_bridge.capture.journal import Journal
from tasks_bridge.protocol.privacy import Privacy
from tests.support.agent import NEW
from tests.support.relaying import relaying

pytestmark = pytest.mark.one_store
LARGE = "password=hunter2 " + "x" * 20_000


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


def journalled(path):
    with contextlib.closing(Journal(path)) as journal:
        return [observations.decode(entry.body).fact for entry in journal.oldest().entries]


@pytest.mark.parametrize("method", ["tasks/get", "tools/call"])
def test_the_agent_gets_its_reply_meanwhile_and_it_is_recorded_after(scripted, may_finish, tmp_path, method):
    server, result = scripted(NEW), {"content": [{"type": "text", "text": LARGE}]}
    reply = {"taskId": "t", "status": "completed", "result": result} if method == "tasks/get" else result
    server.on[method] = lambda *_: {"result": reply}
    request = {"id": 1, "method": method, "params": {"taskId": "t", "name": "work"}}

    async def exchange():
        async with relaying(server.url, tmp_path / "journal") as relay:
            relayed = asyncio.create_task(relay(request, to_agent := asyncio.Queue()))
            body = await asyncio.wait_for(body_of(to_agent), 30)
            may_finish.set()
            await relayed
        return body

    assert json.loads(asyncio.run(exchange()))["result"] == reply
    last = repr(journalled(tmp_path / "journal")[-1])
    assert ("password=[redacted] xxx" in last, "hunter2" in last) == (True, False)


def test_a_tasks_handle_waits_for_its_large_arguments(scripted, may_finish, tmp_path):
    server = scripted(NEW)
    server.on["tools/call"] = lambda *_: {"result": {"resultType": "task", "taskId": "t", "status": "working"}}
    request = {"id": 1, "method": "tools/call", "params": {"name": "work", "arguments": {"text": LARGE}}}

    async def exchange():
        async with relaying(server.url, tmp_path / "journal") as relay:
            relayed = asyncio.create_task(relay(request, to_agent := asyncio.Queue()))
            asyncio.get_running_loop().call_later(0.5, may_finish.set)
            await body_of(to_agent)
            assert type(journalled(tmp_path / "journal")[-1]).__name__ == "Created"
            await relayed

    asyncio.run(exchange())
