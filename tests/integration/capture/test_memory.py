"""A payload's memory is freed when its exchange ends, without waiting for the garbage collector."""

import asyncio
import gc
import weakref

import pytest

from tests.support.agent import NEW
from tests.support.processes import free_port
from tests.support.relaying import relaying

pytestmark = pytest.mark.one_store


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("size", [100, 100_000])
@pytest.mark.parametrize("ending", ["a quick reply", "a slow reply", "the agent leaves", "no server"])
def test_an_exchange_is_freed_at_its_end(scripted, no_collector, size, ending):
    async def reply(received, request):
        await asyncio.sleep({"a quick reply": 0, "a slow reply": 0.15, "the agent leaves": 60}[ending])
        return {"result": {"content": [{"type": "text", "text": "x" * size}]}}

    server = scripted(NEW)
    server.on["tools/call"] = reply
    url = f"http://127.0.0.1:{free_port()}" if ending == "no server" else server.url
    call = {"id": 1, "method": "tools/call", "params": {"name": "work", "arguments": {"text": "x" * size}}}

    async def relay_one(relay):
        return weakref.ref(await relay(call, asyncio.Queue(), agent_leaves=ending == "the agent leaves"))

    async def is_freed():
        async with relaying(url) as relay:
            observer = await asyncio.create_task(relay_one(relay))
        return observer() is None

    assert asyncio.run(is_freed())
