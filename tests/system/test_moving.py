"""From the embedded store to PostgreSQL."""

import contextlib
import json
import signal
import sqlite3

import pytest

from tests.support.agent import NEW, OLD
from tests.support.processes import eventually
from tests.support.scripted import DONE
from tests.support.services import Postgres, new_database
from tests.support.users import new_user

pytestmark = pytest.mark.one_store
ODD = {"text": "\0 \ud800 \\ \t \n 🦦", "big": 2**70, "z": 1, "a": None}


@pytest.fixture
def postgres():
    with contextlib.closing(Postgres()) as started:
        yield started


def everything(lens):
    tasks = lens.api.get("/tasks/export", params={"events": True, "q": "is:ended"}).text
    reads = ("/users", "/tokens", "/views", "/agents", "/facets", "/tasks?q=oslo", "/tasks?q=args.city:Oslo")
    runs = lens.get("/statistics", period="24h")["tools"]
    return [tasks, runs, *(lens.api.get(path).raise_for_status().json() for path in reads)]


def test_the_whole_history_moves_and_work_carries_on(start_tasklens, scripted, postgres, tmp_path):
    lens, old, new = start_tasklens(), scripted(OLD), scripted(NEW)
    name, other = lens.add_server(old.url, headers={"X-Api-Key": "stored"}), lens.add_server(new.url)
    agent = lens.agent(name, OLD, token="alice")
    old.finish(agent.start("odd \0", {**ODD, "city": "Oslo"}), {"content": [ODD]})
    lens.task(name, "task-1", outcome="succeeded")
    lens.cancel(lens.task(other, lens.agent(other, NEW).start("hang")), "a\0reason")
    lens.task(other, "task-1", cancel="confirmed")
    lens.post("/views", name="mine", q="is:live")
    live, (_, browser) = lens.task(name, agent.start("still_running")), new_user(lens, role="viewer")
    target = {"DATABASE_URL": new_database(postgres.url, "template1")}

    def move(**env):
        return lens.run("move-to-postgres", env=target | env, check=False)

    assert "Set DATABASE_URL" in move(DATABASE_URL="").stderr
    assert "is running" in move().stderr
    before, head = everything(lens), lens.get("/audit/verify")["head"]
    # With its database locked, the process leaves a task in its journal.
    with contextlib.closing(sqlite3.connect(lens.data / "tasklens.sqlite3", timeout=20)) as database:
        database.execute("BEGIN IMMEDIATE")
        journalled = agent.start("journalled")
        lens.process.stop(signal.SIGKILL)
    lens.sql("UPDATE sqlite_sequence SET seq = 50 WHERE name = 'tasks_bridge_task'")
    assert "Set TASKLENS_SECRET_KEY to the line in" in move(TASKLENS_SECRET_KEY="w" * 40).stderr
    assert "4 tasks are now in PostgreSQL. The chain is intact" in move().stdout
    assert "has a history already" in move().stderr
    assert lens.sql("SELECT count(*) FROM tasks_bridge_task") == [(3,)]

    lens.env |= target
    lens.start()
    assert lens.task(name, journalled, tool="journalled")["id"] == 51
    after = everything(lens)
    assert after[:5] + after[7:] == before[:5] + before[7:]
    assert json.loads(after[0].splitlines()[0])["result"] == {"content": [ODD]}
    assert lens.get("/audit/verify", head=head)["intact"] and browser.get("/tasks").status_code == 200
    old.finish(live["task_id"])
    lens.task(name, live["task_id"], result=DONE, timeout=45)
    assert old.ours("tasks/result")[-1].headers["authorization"] == "Bearer alice"
    agent.start("after")
    eventually(lambda: sum(lens.get("/facets")["is"]["counts"].values()) == len(lens.tasks("")) == 5)
    eventually(lambda: lens.get("/system")["warnings"] == [])
