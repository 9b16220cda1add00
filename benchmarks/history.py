"""Pages, API and commands on a small and a large history, beside Flower's task table."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

from benchmarks.measuring import median_ms, python_with, serving, table
from tests.support.agent import http_client
from tests.support.instance import Tasklens, unique
from tests.support.processes import ROOT, eventually, free_port
from tests.support.users import new_user

SMALL = 1000
# Our query, and Flower's.
SEARCHES = {
    "List": ("", ""),
    "Filter": ("outcome:failed", "state:FAILURE"),
    "Search, common word": ("order-", "order-"),
    "Search, rare word": ("order-777", "order-777"),
    "Search, no match": ("nothing-has-this", "nothing-has-this"),
}
OTHERS = [
    "/?period=30d",
    "/tasks/500",
    "/tasks?sort=longest",
    "/tasks?q=args.order:order-777",
    "/tasks/suggestions?typed=tool:",
    "/servers",
    "/audit",
]


def seed(lens, first, last, options):
    """Returns the changes recorded a second."""
    env = {**os.environ, **lens.env, "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    command = [sys.executable, "-m", "benchmarks.seeding", str(first), str(last), str(options.seed)]
    return float(subprocess.run(command, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def measure(lens, browser):
    figures = {}
    for name, (query, _) in SEARCHES.items():
        figures[f"{name}: API"] = median_ms(
            lambda query=query: lens.api.get("/tasks", params={"q": query}).raise_for_status()
        )
        figures[f"{name}: page, with counts"] = median_ms(
            lambda query=query: browser.get("/tasks", params={"q": query}).raise_for_status()
        )
    for path in OTHERS:
        figures[f"`{path}`"] = median_ms(lambda path=path: browser.get(path).raise_for_status())

    def export(**params):
        with lens.api.stream("GET", "/tasks/export", params=params) as response:
            assert sum(map(len, response.iter_raw())) > SMALL

    figures["Export, JSON Lines"] = median_ms(export, 1)
    figures["Export, CSV"] = median_ms(lambda: export(format="csv"), 1)
    figures["`tasklens audit verify`"] = median_ms(lambda: lens.run("audit", "verify"), 1)
    return figures


def flower_figures(folder, count):
    with serving(folder, python_with("flower", "flower==2.2.*"), "flower_with_tasks.py", count) as (process, url):
        asked = {
            "draw": 1,
            "start": 0,
            "length": 50,
            "order[0][column]": 0,
            "columns[0][data]": "received",
            "order[0][dir]": "desc",
        }
        client = http_client(base_url=url)
        figures = {
            name: median_ms(
                lambda text=text: client.get(
                    "/tasks/datatable", params={**asked, "search[value]": text}
                ).raise_for_status(),
                5,
            )
            for name, (_, text) in SEARCHES.items()
        }
        return figures, psutil.Process(process.popen.pid).memory_info().rss / 1e6


def run(folder, options):
    with contextlib.closing(Tasklens(folder)) as lens:
        for _ in range(5):
            lens.add_server(f"http://127.0.0.1:{free_port()}/mcp")
            lens.post("/agents", name=unique("agent"))
        _, browser = new_user(lens, role="operator")
        seed(lens, 0, SMALL, options)
        small = measure(lens, browser)
        rate = seed(lens, SMALL, options.tasks, options)
        large = measure(lens, browser)
        memory = psutil.Process(lens.process.popen.pid).memory_info().rss / 1e6
        theirs, their_memory = flower_figures(folder, options.tasks)

        rows = []
        for name, ms in large.items():
            flower = theirs.get(name.partition(":")[0])
            rows.append([name, small[name], ms, flower or "", f"{flower / ms:.1f}×" if flower else ""])
        table("History: milliseconds", ["Work", f"{SMALL:,} tasks", f"{options.tasks:,}", "Flower", "Ratio"], rows)
        disk, started = lens.get("/storage")["bytes"]["database"] / 1e6, time.perf_counter()
        lens.api.put("/storage/retention", json={"task_days": 26})
        eventually(lambda: not lens.tasks("ended:>26d1h"), 600, every=0.5)
        pruned = (options.tasks - sum(lens.get("/facets")["is"]["counts"].values())) / (time.perf_counter() - started)
        header = ["Changes recorded a second", "Tasks pruned a second", "Disk, MB", "Memory, MB", "Flower's memory, MB"]
        table(f"At {options.tasks:,} tasks", header, [[rate, pruned, disk, memory, their_memory]])
