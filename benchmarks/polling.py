"""Start-up, idling, polling a fleet and cancelling it, beside a bare `mcp` client."""

import asyncio
import contextlib
import random
import signal
import statistics
import sys
import time
from functools import partial

import aiohttp
import uvloop
from mcp import Client, Method
from mcp.client.extension import advertise
from pydantic import BaseModel

from benchmarks.calls import call, polls_of, send_steadily, start_tasks
from benchmarks.measuring import cpu_seconds, gateway_url, median_ms, percentile, ratio, serving, table
from tests.support.agent import http_client
from tests.support.instance import Tasklens
from tests.support.processes import eventually

SERVERS, HANGING, TASKS = 50, 5, 10_000
# One reading in twenty has a new message.
WORKING = {"hint": 5000, "changes": 0.05}
# A real server, or a network, takes some time.
DELAY = 0.01
WINDOW = 30


class Raw(BaseModel, extra="allow"):
    pass


def with_bare_client(url, method, task_ids):
    """Requests for each CPU-second, and for each second."""

    async def in_turn():
        async with Client(url, extensions=[advertise("io.modelcontextprotocol/tasks")]) as client:
            cpu, started = time.process_time(), time.perf_counter()
            for task_id in task_ids:
                await client.request(Method(method, Raw, Raw, name_param="taskId"), Raw(taskId=task_id))
            return len(task_ids) / (time.process_time() - cpu), len(task_ids) / (time.perf_counter() - started)

    return [*map(statistics.median, zip(*(asyncio.run(in_turn()) for _ in range(3)), strict=True))]


def idling(lens):
    starts = []
    for _ in range(3):
        lens.process.stop(signal.SIGTERM)
        starts.append(median_ms(lens.start, 1))
    time.sleep(3)
    before = cpu_seconds(lens.process)
    time.sleep(20)
    idle = 5 * (cpu_seconds(lens.process) - before)
    table("`tasklens up`", ["Start-up, ms", "Idle, % of a core"], [[statistics.median(starts), idle]])


def polling(lens, upstream, meanwhile):
    """Returns our polls for each CPU-second, and a row with their lateness and the load."""
    counter = http_client(base_url=upstream)
    counter.get("/polls")
    cpu, started = cpu_seconds(lens.process), time.monotonic()
    agents_polls = meanwhile(WINDOW) or 0
    cpu, took, seen = cpu_seconds(lens.process) - cpu, time.monotonic() - started, counter.get("/polls").json()
    late = [1000 * percentile(seen["lateness"], share) for share in (0.5, 0.95, 1)]
    return seen["count"] / cpu, [seen["count"] / took, float(agents_polls), 100 * cpu / took, *late]


def as_agents(polls, seconds):
    async def poll():
        async with aiohttp.ClientSession() as session:
            return await send_steadily(session, polls, TASKS * 1000 // WORKING["hint"], seconds)

    return uvloop.run(poll())


def cancels_a_second(lens, query):
    eventually(lambda: lens.get("/facets", q=query)["total"]["counts"]["all"] == TASKS)
    started, bulk = time.perf_counter(), lens.post("/tasks/cancel", q=query, reason="benchmark")
    eventually(lambda: lens.get(f"/cancels/{bulk['id']}")["states"] == {"confirmed": TASKS}, 300, every=0.25)
    return TASKS / (time.perf_counter() - started)


def run(folder, options):
    with (
        serving(folder, sys.executable, "upstream.py", SERVERS + HANGING) as (_, upstream),
        contextlib.closing(Tasklens(folder)) as lens,
    ):
        direct = f"{upstream}/json"
        gateway_url(lens, direct)
        idling(lens)
        urls = [gateway_url(lens, direct.replace("0.0.1", f"0.0.{n + 1}")) for n in range(SERVERS + HANGING)]
        rows = []
        for delay in (0, DELAY):
            start_tasks(urls[0], [call(f"batch_{delay}", delay=delay)] * TASKS)
            ours = cancels_a_second(lens, f"tool:batch_{delay}")
            theirs = with_bare_client(direct, "tasks/cancel", start_tasks(direct, [call("job", delay=delay)] * 300))[1]
            rows.append(
                [f"Cancels a second, from a server that takes {1000 * delay:g} ms", ours, theirs, ratio(ours, theirs)]
            )

        for number, url in [*enumerate(urls)] * 10:
            start_tasks(url, [call("job", **WORKING, delay=3600 * (number < HANGING))] * (TASKS // SERVERS // 10))
        # By then every task is read at the longest pause, and has had the reading that finds it abandoned.
        time.sleep(130)
        ours, alone = polling(lens, upstream, time.sleep)
        calls = [call("job", **WORKING, by_agent=True)] * (TASKS // SERVERS)
        polls = [poll for url in urls[HANGING:] for poll in polls_of(url, start_tasks(url, calls))]
        random.Random(options.seed).shuffle(polls)
        as_agents(polls, 15)
        _, together = polling(lens, upstream, partial(as_agents, polls))
        lens.process.stop()
        theirs = with_bare_client(direct, "tasks/get", start_tasks(direct, [call("job")] * 1000))[0]
        rows.append(["Polls a CPU-second, recorded", ours, theirs, ratio(ours, theirs)])
        table(f"With {TASKS:,} live tasks", ["Work", "Tasklens", "Bare mcp client", "Ratio"], rows)
        header = ["Live tasks", "Our polls a second", "Agents'", "% of a core", "Median lateness, ms", "p95", "Worst"]
        rows = [[f"{TASKS:,} that no agent polls", *alone], ["And as many that their agents poll", *together]]
        table("Polling a fleet", header, rows)
