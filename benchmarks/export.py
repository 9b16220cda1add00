"""Exports of a million rows over HTTP, with the server's memory watched."""

import contextlib
import sqlite3
import time

import psutil

from benchmarks.history import SMALL, seed
from benchmarks.measuring import table
from tests.support.instance import Tasklens
from tests.support.processes import free_port

ROWS = 1_000_000


def copy_rows(database, model, copies, **shifted):
    """Recording a million tasks takes too long, so the seeded ones are copied, with their ids moved along."""
    name = f"tasks_bridge_{model}"
    columns = [column for _, column, *_ in database.execute(f"PRAGMA table_info({name})")]
    values = ", ".join(f'"{each}" + copy * {shifted[each]}' if each in shifted else f'"{each}"' for each in columns)
    database.execute(f"CREATE TEMP TABLE originals AS SELECT * FROM {name}")
    database.execute(
        f"""WITH RECURSIVE copies(copy) AS (SELECT 1 UNION ALL SELECT copy + 1 FROM copies WHERE copy < {copies - 1})
        INSERT INTO {name} SELECT {values} FROM copies CROSS JOIN originals"""
    )
    database.execute("DROP TABLE originals")


def fill(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-500000")
        copies = ROWS // SMALL
        copy_rows(database, "task", copies, id=SMALL, id_key=1)
        copy_rows(database, "payload", copies, task_id=SMALL)
        copy_rows(database, "taskevent", copies // 4, id=10 * SMALL, task_id=SMALL)
        copy_rows(database, "auditentry", copies, id=2 * SMALL)
        database.commit()


def watch(lens, path, **params):
    process, lines, started = psutil.Process(lens.process.popen.pid), 0, time.perf_counter()
    memory = []
    with lens.api.stream("GET", path, params=params) as response:
        for chunk in response.raise_for_status().iter_raw(1 << 20):
            lines += chunk.count(b"\n")
            info = process.memory_info()
            memory.append((info.rss - info.shared) / 1e6)
    return [f"{lines:,}", lines / (time.perf_counter() - started), max(memory[: len(memory) // 10]), max(memory)]


def run(folder, options):
    with contextlib.closing(Tasklens(folder)) as lens:
        lens.add_server(f"http://127.0.0.1:{free_port()}/mcp")
        seed(lens, 0, SMALL, options)
        lens.process.stop()
        fill(next(folder.rglob("tasklens.sqlite3")))
        lens.start()
        rows = [
            ["Tasks, JSON Lines", *watch(lens, "/tasks/export")],
            ["Tasks with events, CSV", *watch(lens, "/tasks/export", format="csv", events="true")],
            ["Audit log, CSV", *watch(lens, "/audit/export", format="csv")],
        ]
        table("Export", ["What", "Lines", "Lines a second", "Peak MB in the first tenth", "Peak MB"], rows)
