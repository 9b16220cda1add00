"""PostgreSQL and Redis of our own, on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.processes import Process, free_port, need


class Redis:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [
            need("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--save",
            "",
            "--dir",
            self._folder,
        ]
        self.process = Process(command, self._folder / "redis.log")
        self.process.wait_for_port(self.port)

    def stop(self):
        self.process.stop()


class Postgres:
    def __init__(self, folder):
        # Debian keeps the server's programs off the PATH.
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = (installed[-1] if installed else Path(need("initdb"))).parent
        # It refuses to run as root, and so can't use pytest's private folders.
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._data, self._log, self.port = Path(tempfile.mkdtemp()), folder / "postgres.log", free_port()
        if self._as:
            shutil.chown(self._data, "nobody")
        create = [self._programs / "initdb", "-U", "tasklens", "-A", "trust", "-E", "UTF8", "--no-sync", self._data]
        subprocess.run(create, check=True, capture_output=True, cwd="/", **self._as)
        self.url = f"postgres://tasklens@127.0.0.1:{self.port}/postgres"
        self.start()

    def start(self):
        command = [
            self._programs / "postgres",
            "-D",
            self._data,
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
            "-k",
            "",
            "-N",
            200,
        ]
        self.process = Process(command, self._log, cwd="/", **self._as)
        self.process.wait_for(lambda: "ready to accept connections" in self.process.output)

    def stop(self):
        self.process.popen.send_signal(signal.SIGQUIT)
        self.process.popen.wait(20)

    def close(self):
        self.stop()
        shutil.rmtree(self._data)

    def new_database(self, name):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f'CREATE DATABASE "{name}"')
        return self.url.removesuffix("postgres") + name
