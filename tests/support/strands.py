"""The real Strands client, in an environment of its own for each version of `mcp`."""

import fcntl
import json
import subprocess
import sys

from tests.support.processes import PEERS_CACHE, ROOT

STRANDS = "strands-agents==1.72.0"


def _python_with(mcp_version):
    folder = PEERS_CACHE / f"strands-{mcp_version}"
    folder.mkdir(parents=True, exist_ok=True)
    python, uv = folder / "venv/bin/python", [sys.executable, "-m", "uv", "--quiet"]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(
            [*uv, "venv", "--no-project", "--allow-existing", "-p", sys.executable, folder / "venv"], check=True
        )
        subprocess.run([*uv, "pip", "install", "-p", python, STRANDS, f"mcp=={mcp_version}"], check=True, cwd=folder)
    return python


def call_with_strands(mcp_version, lens, server, tool, arguments, *poll_timeout):
    script = [_python_with(mcp_version), ROOT / "tests/peers/strands_agent.py"]
    given = [f"{lens.url}/mcp/{server}", lens.key, tool, json.dumps(arguments), *map(str, poll_timeout)]
    done = subprocess.run([*script, *given], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
