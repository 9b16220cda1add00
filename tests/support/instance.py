"""A real `tasklens up`, driven from outside."""

import contextlib
import hashlib
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import psycopg

from tests.support.agent import Agent, http_client
from tests.support.empty_stores import empty_sqlite
from tests.support.processes import ROOT, Process, eventually, free_port
from tests.support.services import Redis, new_database

# Set while the suite runs on PostgreSQL and Redis.
POSTGRES_URL = os.environ.get("TEST_POSTGRES_URL")
COMMAND = [sys.executable, "-m", "dashboard"]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


class Tasklens:
    def __init__(self, folder, *arguments, env=None, command="up", sibling=None, restarts=False):
        """A `sibling` is another node of the same installation. One that `restarts` needn't wait out its leases."""
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"TASKLENS_DATA_DIR": str(folder / "data"), **(env or {})}
        self.data = Path(self.env["TASKLENS_DATA_DIR"])
        self._redis = None
        if POSTGRES_URL and "DATABASE_URL" not in self.env:
            self._redis = None if restarts else Redis(folder)
            self.env |= {"DATABASE_URL": new_database(POSTGRES_URL), "REDIS_URL": "" if restarts else self._redis.url}
        elif arguments in ((), ("--demo",)) and not (self.env.get("DATABASE_URL") or self.data.exists()):
            self.data.mkdir(mode=0o700)
            (store := self.data / "demo" if arguments else self.data).mkdir(mode=0o700, exist_ok=True)
            Path(shutil.copy(empty_sqlite(), store)).chmod(0o600)
        self._command, self._arguments = command, arguments
        self.start()
        if sibling:
            self.token, self.agent_name, self.key = sibling.token, sibling.agent_name, sibling.key
            self.api = self.client(self.token)
            return
        if "--demo" in arguments:
            self.token = self.run("token", "create", "tests", "--role", "admin", "--demo").stdout.strip()
        else:
            self.token = self._plant_token()
        self.api = self.client(self.token)
        self.agent_name = unique("agent")
        self.key = self.post("/agents", name=self.agent_name)["key"]

    def _plant_token(self):
        """The command takes most of a second, and the suite starts very many of these."""
        token = unique("tl_token")
        values = f"'tests', 'admin', '', '{hashlib.sha256(token.encode()).hexdigest()}', '', CURRENT_TIMESTAMP"
        self.sql(
            f"INSERT INTO dashboard_token (name, role, servers, key_hash, key_ending, created_at) VALUES ({values})"
        )
        return token

    def start(self):
        command = [*COMMAND, self._command, "--port", self.port, *self._arguments]
        self.process = Process(command, self.folder / f"{self._command}-{self.port}.log", self.env, cwd=ROOT)
        self.link = self.process.wait_for(
            lambda: re.search(r'(?:    |: )(http[^\s"]+)["\n]', self.process.output), 300
        )[1]

    def part(self, name):
        """The running process of the gateway, the pages or the recorder."""

        def find():
            for process in self.process.family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    if process.name() == f"tl-{name}" and process.status() != psutil.STATUS_ZOMBIE:
                        return process
            return None

        return eventually(find)

    def close(self):
        self.process.stop()
        self.api.close()
        if self._redis:
            self._redis.stop()

    def run(self, *arguments, check=True, **options):
        env = {**os.environ, **self.env, **options.pop("env", {})}
        done = subprocess.run([*COMMAND, *arguments], env=env, cwd=ROOT, capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def sql(self, statement):
        url = self.env.get("DATABASE_URL")
        database = psycopg.connect(url) if url else sqlite3.connect(self.data / "tasklens.sqlite3", timeout=30)
        with contextlib.closing(database), database:
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def client(self, token):
        return http_client(base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {token}"})

    def get(self, path, **params):
        response = self.api.get(path, params=params)
        assert response.is_success, response.text
        return response.json()

    def post(self, path, **body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def add_server(self, url, *, is_known=True, **settings):
        """Most tests begin where Tasklens has already seen that the server keeps a result that has been read."""
        name = self.post("/servers", **{"name": unique("server"), "url": url, **settings})["name"]
        if is_known:
            self.sql(f"UPDATE tasks_bridge_server SET keeps_results = true WHERE name = '{name}'")
        return name

    def agent(self, server, version, **options):
        headers = {"Tasklens-Key": options.pop("key", self.key), **options.pop("headers", {})}
        return Agent(f"{self.url}/mcp/{server}", version, headers, **options)

    def tasks(self, query, **params):
        return self.get("/tasks", q=query, limit=500, **params)["items"]

    def task(self, server, task_id, /, timeout=20, **expected):
        """The newest task with that id, in full, once it has the expected values. An outcome must be final."""

        def find():
            found = [task for task in self.tasks(f"server:{server}") if task["task_id"] == task_id]
            assert found, f"task {task_id} hasn't appeared"
            task = self._in_full(found[0], expected)
            assert "outcome" not in expected or "note" in expected or task["note"] != "Result not read yet.", task
            return task

        return eventually(find, timeout)

    def call(self, server, query="", /, timeout=20, **expected):
        """The server's newest call that matches, in full, once it has the expected values."""

        def find():
            found = self.tasks(f"server:{server} kind:call {query}")
            assert found, "no call has appeared"
            return self._in_full(found[0], expected)

        return eventually(find, timeout, every=0.05)

    def _in_full(self, listed, expected):
        """Reading it in full takes twice the work of listing it, so that waits until the list's values are right."""
        assert all(listed[name] == expected[name] for name in expected.keys() & listed.keys()), (expected, listed)
        task = self.get(f"/tasks/{listed['id']}")
        assert {name: task[name] for name in expected} == expected, task
        return task

    def await_health_check(self, server):
        """Brings the server's next routine check forward, and returns its health after it."""
        table, where = "tasks_bridge_server", f"WHERE name = '{server}'"
        eventually(lambda: self.sql(f"SELECT 1 FROM {table} {where} AND survey_leased_until IS NULL"))
        self.sql(f"UPDATE {table} SET survey_at = '2020-01-01 00:00:00' {where}")
        eventually(lambda: self.sql(f"SELECT 1 FROM {table} {where} AND survey_at > '2021-01-01 00:00:00'"))
        return self.get(f"/servers/{server}")["health"]

    def cancel(self, task, reason="a test", **more):
        return self.post(f"/tasks/{task['id']}/cancel", reason=reason, **more)

    def audit(self, task):
        return [entry for entry in self.get("/audit", limit=500)["items"][::-1] if entry["task"] == task["id"]]
