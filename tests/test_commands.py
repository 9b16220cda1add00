import os
import signal
import subprocess
import sys

import pytest

from tests.support.agent import OLD
from tests.support.processes import ROOT
from tests.support.scripted import open_stream


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_stopping_is_clean_with_a_stream_open(start_tasklens, scripted, how):
    lens, server = start_tasklens(), scripted()

    async def endless(_, request):
        await open_stream(request)
        await server.loop.create_future()

    server.on["GET"] = endless
    agent = lens.agent(lens.add_server(server.url), OLD)
    with agent.http.stream("GET", agent.url):
        assert lens.process.stop(how) == 0
    assert lens.process.output.rstrip().endswith("Ctrl-C stops it.")
    assert {path.stat().st_mode & 0o077 for path in (lens.data, *lens.data.iterdir())} == {0}


def test_token_create_prints_only_the_token(lens):
    done = lens.run("token", "create", "script", "--role", "operator")
    assert (len(done.stdout.split()), done.stderr) == (1, "")
    operator = lens.client(done.stdout.strip())
    assert operator.get("/tasks").is_success
    assert operator.post("/agents", json={"name": "nope"}).status_code == 403


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "address already in use"),
        ({"TASKLENS_SECRET_KEY": "short"}, "TASKLENS_SECRET_KEY"),
        ({"TASKLENS_PUBLIC_URL": "example.com"}, "TASKLENS_PUBLIC_URL"),
        ({"DATABASE_URL": "mysql://localhost/x"}, "DATABASE_URL"),
        ({"REDIS_URL": "localhost"}, "REDIS_URL"),
    ],
)
def test_a_start_that_cannot_work_says_why_in_one_line(lens, env, words):
    done = lens.run("up", "--port", str(lens.port), env=env, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert words in done.stderr


def test_a_wrong_secret_key_is_refused_and_destroys_nothing(lens):
    done = lens.run("up", "--port", "0", env={"TASKLENS_SECRET_KEY": "x" * 40}, check=False, timeout=60)
    assert "another secret key" in done.stderr
    assert lens.run("token", "create", "after").stdout


def test_manage_py_works_and_migrations_are_complete(tmp_path):
    env = {**os.environ, "TASKLENS_DATA_DIR": str(tmp_path), "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    for command in ("check --fail-level WARNING", "migrate", "makemigrations --check --dry-run"):
        done = subprocess.run(
            [sys.executable, "manage.py", *command.split()], cwd=ROOT, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
