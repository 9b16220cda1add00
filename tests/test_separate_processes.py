"""`migrate`, `web`, `worker` and `beat` on PostgreSQL and Redis."""

import os
import signal
import subprocess

import pytest

from tests.support.agent import OLD, http_client
from tests.support.instance import COMMAND
from tests.support.processes import ROOT, Process, eventually
from tests.support.scripted import DONE
from tests.support.services import Postgres, Redis
from tests.support.users import new_user, socket_for


@pytest.fixture
def production(tmp_path):
    postgres, redis = Postgres(tmp_path), Redis(tmp_path)
    env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, "TASKLENS_SECRET_KEY": "s" * 40}
    env["TASKLENS_DATA_DIR"] = str(tmp_path / "workers")
    subprocess.run([*COMMAND, "migrate"], env={**os.environ, **env}, cwd=ROOT, check=True, capture_output=True)
    parts = [
        Process([*COMMAND, part], tmp_path / f"{part}{n}.log", env, cwd=ROOT)
        for n, part in enumerate(["worker", "worker", "beat"])
    ]
    del env["TASKLENS_DATA_DIR"]
    yield env, postgres, redis, parts
    for part in parts:
        part.stop()
    redis.stop()
    postgres.close()


def test_the_main_job_across_nodes_and_through_outages(production, start_tasklens, scripted):
    env, postgres, redis, parts = production
    first, second = (start_tasklens(command="web", env=env, name=name) for name in "ab")
    server = scripted()
    name = first.add_server(server.url)
    agent = first.agent(name, OLD)
    with socket_for(second, new_user(second, role="viewer")[1], "/tasks") as socket:
        task_id = agent.start("work", {"odd": "\0 \ud800"})
        eventually(lambda: "Working" in socket.recv(10))
    agent.url = agent.url.replace(first.url, second.url)
    assert agent.status(task_id) == "working"
    second.cancel(second.task(name, task_id, tool="work"))
    first.task(name, task_id, cancel="confirmed")
    assert len(server.ours("tasks/cancel")) == 1

    postgres.stop()
    redis.stop()
    during = [agent.start("during") for _ in range(5)]
    assert http_client().get(f"{first.url}/readyz").status_code == 503
    postgres.start()
    redis.start()
    for task_id in during:
        server.finish(task_id)
    eventually(lambda: http_client().get(f"{first.url}/readyz").is_success)
    for task_id in during:
        first.task(name, task_id, result=DONE, timeout=60)
    assert (len(first.tasks("")), first.get("/audit/verify")["intact"]) == (6, True)
    assert [part.stop(signal.SIGTERM) for part in parts] == [0, 0, 0]
