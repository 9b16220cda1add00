"""Polling, bulk cancel, start-up, idling and live updates, beside a bare `mcp` client where there is one."""

import asyncio
import contextlib
import statistics
import sys
import time

from mcp import Client, Method
from mcp.client.extension import advertise
from pydantic import BaseModel

from benchmarks.calls import request, send_all
from benchmarks.measuring import cpu_seconds, median_ms, serving, table
from tests.support.agent import NEW, http_client
from tests.support.instance import Tasklens
from tests.support.processes import eventually
from tests.support.users import new_user, socket_for

TASKS = 3000


class Raw(BaseModel, extra="allow"):
    pass


def with_bare_client(url, method, task_ids):
    """CPU seconds and elapsed seconds for each request."""

    async def in_turn():
        async with Client(url, extensions=[advertise("io.modelcontextprotocol/tasks")]) as client:
            cpu, started = time.process_time(), time.perf_counter()
            for task_id in task_ids:
                await client.request(Method(method, Raw, Raw, name_param="taskId"), Raw(taskId=task_id))
            return (time.process_time() - cpu) / len(task_ids), (time.perf_counter() - started) / len(task_ids)

    return asyncio.run(in_turn())


def milliseconds_to_show(lens, server):
    agent, taken = lens.agent(server, NEW), []
    with socket_for(lens, new_user(lens, role="operator")[1], "/tasks") as socket:
        for number in range(20):
            time.sleep(0.3)
            started = time.perf_counter()
            agent.start("job", {"mark": f"mark{number}x"})
            while f"mark{number}x" not in socket.recv(5):
                pass
            taken.append(1000 * (time.perf_counter() - started))
    return statistics.median(taken)


def run(folder, options):
    with serving(folder, sys.executable, "upstream.py") as (_, upstream), contextlib.closing(Tasklens(folder)) as lens:
        url, counter = f"{upstream}/json", http_client()
        server = lens.add_server(url)

        def restart():
            lens.process.stop()
            lens.start()

        start_up = median_ms(restart, 3)
        time.sleep(2)
        before = cpu_seconds(lens.process)
        time.sleep(10)
        idle = 10 * (cpu_seconds(lens.process) - before)
        shown = milliseconds_to_show(lens, server)
        table(
            "One process",
            ["Start-up, ms", "Idle, % of a core", "From an agent's call to its row on the socket, ms"],
            [[start_up, idle, shown]],
        )

        send_all(
            f"{lens.url}/mcp/{server}/{lens.key}",
            [request("tools/call", {"name": "job", "arguments": {"hint": 2000}})] * TASKS,
        )
        time.sleep(5)
        polls, cpu = counter.get(url).json()["counts"]["tasks/get"], cpu_seconds(lens.process)
        time.sleep(10)
        cpu, seen = cpu_seconds(lens.process) - cpu, counter.get(url).json()
        ours = (seen["counts"]["tasks/get"] - polls) / cpu

        started = time.perf_counter()
        bulk = lens.post("/tasks/cancel", q="is:live", reason="benchmark")
        eventually(lambda: lens.get(f"/cancels/{bulk['id']}")["settled"] == bulk["count"], 120, every=0.2)
        cancels = bulk["count"] / (time.perf_counter() - started)
        their_polls = 1 / with_bare_client(url, "tasks/get", seen["tasks"][:1000])[0]
        their_cancels = 1 / with_bare_client(url, "tasks/cancel", seen["tasks"][:1000])[1]
        rows = [
            ["Polls a CPU-second, recorded", ours, their_polls, f"{ours / their_polls:.1f}×"],
            ["Cancels a second, confirmed and audited", cancels, their_cancels, f"{cancels / their_cancels:.1f}×"],
        ]
        table(f"With {TASKS:,} live tasks", ["Work", "Tasklens", "Bare mcp client", "Ratio"], rows)
