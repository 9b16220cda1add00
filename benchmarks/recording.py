"""The disk that a call takes, and a flood of progress beside another server's task."""

import contextlib
import random
import signal
import sys
import time

from benchmarks.calls import call, manual_excerpt, request, send_all, start_tasks
from benchmarks.measuring import cpu_seconds, gateway_url, serving, table
from tasks_bridge.common.threads import start_thread
from tests.support.agent import http_client
from tests.support.instance import Tasklens
from tests.support.processes import eventually

CALLS = NOTIFICATIONS = 20_000


def bytes_a_call(lens, url, calls):
    def size():
        lens.process.stop(signal.SIGTERM)
        ((pages,),) = lens.sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        lens.start()
        return pages

    before = size()
    send_all(url, calls)
    return (size() - before) / len(calls)


def flood(lens, upstreams, tasks):
    busy, calm = (gateway_url(lens, f"{upstream}/json") for upstream in upstreams)
    job = {"name": f"flooding_{tasks}", "arguments": {}}
    start_tasks(busy, [request("tools/call", job, progressToken=f"token-{number}") for number in range(tasks)])
    eventually(lambda: lens.get("/facets", q=f"tool:{job['name']}")["total"]["counts"]["all"] == tasks)
    events = f"""SELECT count(*), sum(folded) FROM tasks_bridge_taskevent
        WHERE kind = 'progress' AND task_id IN (SELECT id FROM tasks_bridge_task WHERE tool = '{job["name"]}')"""
    cpu, started, waits = cpu_seconds(lens.process), time.perf_counter(), []
    with http_client().stream("GET", busy, params={"progress": NOTIFICATIONS, "tokens": tasks}) as stream:
        reading = start_thread("agent", lambda: any(b'"hi"' in chunk for chunk in stream.iter_raw()))
        while not waits or sum(filter(None, lens.sql(events)[0])) < NOTIFICATIONS:
            asked = time.perf_counter()
            (task_id,) = start_tasks(calm, [call("job")])
            eventually(lambda task_id=task_id: lens.tasks(f"id:{task_id}"), 120, every=0.02)
            waits.append(1000 * (time.perf_counter() - asked))
        took, cpu = time.perf_counter() - started, cpu_seconds(lens.process) - cpu
        reading.join()
    return [f"{tasks:,}", took, 1e6 * cpu / NOTIFICATIONS, f"{lens.sql(events)[0][0]:,}", max(waits)]


def run(folder, options):
    chance = random.Random(options.seed)
    # The flood has a server of its own, so that only Tasklens can hold the other one's tasks up.
    with (
        serving(folder, sys.executable, "upstream.py") as (_, flooding),
        serving(folder, sys.executable, "upstream.py") as (_, upstream),
        contextlib.closing(Tasklens(folder)) as lens,
    ):
        url = gateway_url(lens, f"{upstream}/json")
        texts = {
            "An id of 14 characters": [f"order-{chance.randrange(10**8):08}" for _ in range(CALLS)],
            "100 bytes of words": [manual_excerpt(chance, 100) for _ in range(CALLS)],
        }
        rows = [[name, bytes_a_call(lens, url, [call("echo", text=t) for t in each])] for name, each in texts.items()]
        table("Disk for a call whose result repeats its argument", ["Argument", "Bytes"], rows)
        header = ["Tasks", "Seconds until stored", "CPU µs each", "Events kept", "Another server's slowest task, ms"]
        rows = [flood(lens, (flooding, upstream), tasks) for tasks in (1, 1000)]
        table(f"{NOTIFICATIONS:,} progress notifications that carry only a token", header, rows)
