"""Makes the archive that test_upgrading.py opens: what one release stored, in every place that it stores things.

Run it from a checkout of that release: `PYTHONPATH=. python path/to/make.py ARCHIVE`.
"""

import contextlib
import json
import signal
import sqlite3
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.agent import NEW
from tests.support.instance import Tasklens
from tests.support.processes import eventually
from tests.support.scripted import Scripted
from tests.support.stdio import StdioAgent, peer_command

SECRET = "Zq7Pl4nt3d{}x9Kw"


def fill(lens, server, name):
    """Tasks with secrets that format 1's redaction misses, in every part of a task."""
    agent, cases = (
        lens.agent(name, NEW),
        json.loads((Path(__file__).parents[1] / "data/secrets/samples.json").read_text()),
    )
    for number, case in enumerate(cases["hidden"].values()):
        planted = json.loads(json.dumps(case).replace("$SECRET", SECRET.format(number)))
        task_id = agent.start("hidden", planted)
        server.tasks[task_id]["statusMessage"] = f"Running curl -u bob:{SECRET.format(number)} https://example.com"
        agent.status(task_id)
        server.finish(task_id, {"content": [{"type": "text", "text": json.dumps(planted)}]})
        lens.task(name, task_id, outcome="succeeded")
    server.finish(task_id := agent.start("kept", {"rows": 12345678901234567890, "note": "é ✓"}))
    lens.task(name, task_id, outcome="succeeded")
    uri = f"https://files.example.com/a?sig={SECRET.format('uri')}"
    server.finish(task_id := agent.request("resources/read", {"uri": uri})["result"]["taskId"])
    lens.task(name, task_id, outcome="succeeded")
    lens.cancel(lens.task(name, task_id := agent.start("cancelled")))
    lens.task(name, task_id, cancel="confirmed")
    server.on["tools/call"] = lambda *_: {"result": {"creds": SECRET.format("result")}}
    run = lens.post("/runs", server=name, tool="inline", arguments={"creds": SECRET.format("run")})
    eventually(lambda: lens.get(f"/runs/{run['id']}")["result"])
    del server.on["tools/call"]
    return agent


with tempfile.TemporaryDirectory() as made:
    folder, server = Path(made), Scripted(NEW)
    # Nothing listens at the discard port when the archive is opened.
    server.stop()
    server.port, server.tools = 9, [{"name": "inline", "inputSchema": {"type": "object"}}]
    server.start()
    lens = Tasklens(folder)
    agent = fill(lens, server, name := lens.add_server("http://127.0.0.1:9/mcp"))
    wrapped = StdioAgent(folder / "client", lens, "stdio", peer_command("ts1"), "2025-11-25")
    lens.task("stdio", wrapped.start("hang"))
    ended = [lens.get(f"/tasks/{task['id']}") for task in lens.tasks(f"server:{name}")]
    (folder / "expected.json").write_text(json.dumps({"key": lens.key, "token": lens.token, "tasks": ended}))
    with contextlib.closing(sqlite3.connect(lens.data / "tasklens.sqlite3", isolation_level=None)) as database:
        # While the database is locked, what follows stays in the journal.
        database.execute("BEGIN IMMEDIATE")
        server.finish(task_id := agent.start("journalled", {"creds": SECRET.format("journal")}))
        agent.status(task_id)
        lens.process.stop(signal.SIGKILL)
        database.execute("UPDATE tasks_bridge_pulse SET node = 'node'")
        database.execute("COMMIT")
    wrapped.start("sleep", {"seconds": 600})
    time.sleep(2)
    wrap = psutil.Process(wrapped.process.pid)
    for process in [*wrap.children(recursive=True), wrap]:
        process.kill()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        for part in ("data", "client", "expected.json"):
            archive.add(
                folder / part, part, filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
            )
