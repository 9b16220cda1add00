"""Many open streams and a huge reply, with the gateway's memory and other calls' latency watched."""

import asyncio
import contextlib
import resource
import sys
import time

import aiohttp

from benchmarks.calls import call, send
from benchmarks.measuring import gateway_url, megabytes, percentile, serving, table
from tests.support.instance import Tasklens

STREAMS = 2000
HUGE = 100_000_000


async def meanwhile(session, lens, other_server, work):
    """Small calls go to another server process, which the huge reply doesn't occupy."""
    latencies, memory, doing = [], [megabytes(lens.process)], asyncio.ensure_future(work)
    while not doing.done():
        started = time.perf_counter()
        await send(session, other_server, *call("echo", text="small"))
        latencies.append(1000 * (time.perf_counter() - started))
        memory.append(megabytes(lens.process))
        await asyncio.sleep(0.005)
    await doing
    return [percentile(latencies, 0.5), percentile(latencies, 0.99), max(latencies), max(memory)]


async def download(session, url, pause=0):
    headers, body = call("echo", text="x" * 1000, times=HUGE // 1000)
    async with session.post(url, headers=headers, data=body) as response:
        await asyncio.sleep(pause)
        assert sum([len(chunk) async for chunk in response.content.iter_any()]) > HUGE


async def measure(lens, urls, other_server):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def row(name, work):
            return [name, *await meanwhile(session, lens, other_server, work)]

        rows = [await row("Nothing", asyncio.sleep(2))]
        streams = [await session.get(urls["sse"]) for _ in range(STREAMS)]
        rows.append(await row(f"{STREAMS:,} open SSE streams", asyncio.sleep(6)))
        rows.append(await row("And a 100 MB JSON reply", download(session, urls["json"])))
        rows.append(await row("And a 100 MB SSE event", download(session, urls["sse"])))
        rows.append(await row("And 100 MB that the agent leaves unread for 3 s", download(session, urls["json"], 3)))
        for stream in streams:
            assert (await stream.content.readany()).count(b"data:") > 1
        return rows


def run(folder, options):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with (
        serving(folder, sys.executable, "upstream.py") as (_, upstream),
        serving(folder, sys.executable, "upstream.py") as (_, other),
        contextlib.closing(Tasklens(folder)) as lens,
    ):
        urls = {framing: gateway_url(lens, f"{upstream}/{framing}") for framing in ("json", "sse")}
        rows = asyncio.run(measure(lens, urls, gateway_url(lens, f"{other}/json")))
    table("Wide: other calls' latency in ms", ["Meanwhile", "Median", "p99", "Worst", "Peak memory, MB"], rows)
