"""The real servers in tests/peers. Each is installed into its own cached environment on first use."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from tests.support.agent import NEW, OLD
from tests.support.processes import PEERS_CACHE, ROOT, Process, free_port, need

PEERS = ["sdk1", "sdk1-old", "fastmcp2-old", "fastmcp2", "fastmcp3", "fastmcp4", "ts1", "ts1-old", "everything", "ts2"]
# The test extra installs uv beside Python; the peers' script is much faster with it.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
QUICK_START = {"PYTHONPATH": str(ROOT / "tests/peers/startup")}


def python_with(name, *packages):
    """A cached environment of that name."""
    folder, uv = PEERS_CACHE / name, [sys.executable, "-m", "uv", "--quiet"]
    folder.mkdir(parents=True, exist_ok=True)
    python = folder / "venv/bin/python"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            [*uv, "venv", "--no-project", "--allow-existing", "-p", sys.executable, folder / "venv"], check=True
        )
        subprocess.run([*uv, "pip", "install", "-p", python, *packages], check=True, cwd=folder)
    return python


class Peer:
    def __init__(self, name, folder, **env):
        if name.startswith("ts") or name == "everything":
            need("node"), need("npm")
        self.name, self.port = name, free_port()
        self.version = NEW if name in ("fastmcp4", "ts2") else OLD
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._log, self._env = folder / f"{name}-{self.port}.log", {"PATH": PATH, **env}
        self.start()

    def start(self):
        self.process = Process([need("bash"), ROOT / "tests/peers/run", self.name, self.port], self._log, self._env)
        self.process.wait_for_port(self.port, timeout=240)

    def stop(self):
        self.process.stop()

    def finishing(self):
        """A tool, its arguments, and text that its result has."""
        if self.name == "everything":
            return "simulate-research-query", {"topic": "otters"}, "otters"
        return "sleep", {"seconds": 1}, "slept 1"

    def lasting(self):
        return ("simulate-research-query", {"topic": "kelp"}) if self.name == "everything" else ("hang", {})
