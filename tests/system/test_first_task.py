import contextlib
import os
import re
import subprocess

import pytest

from tests.support.peers import PATH
from tests.support.processes import PEERS_CACHE, ROOT, Process, eventually, free_port
from tests.support.stdio import peer_command


@pytest.mark.one_store
def test_the_manuals_first_task_works_as_written(lens, tmp_path):
    # It installs FastMCP, and ends with its input.
    subprocess.run(peer_command("fastmcp4"), input=b"", capture_output=True, env={**os.environ, "PATH": PATH})
    page, port = (ROOT / "docs/first-task.md").read_text(), free_port()
    page = page.replace("port=9000", f"port={port}").replace("http://127.0.0.1:8000", lens.url)
    python, env = PEERS_CACHE / "fastmcp4/venv/bin/python", {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    serve, call = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with contextlib.ExitStack() as running:
        running.callback((server := Process([python, "-c", serve], tmp_path / "server.log", env)).stop)
        server.wait_for_port(port)
        lens.add_server(f"http://127.0.0.1:{port}/mcp", name="reports", silent_after=3)
        running.callback((agent := Process([python, "-uc", call, lens.key], tmp_path / "agent.log", env)).stop)
        (stuck,) = eventually(lambda: lens.tasks("server:reports is:stuck args.seconds:3600"), 90)
        lens.cancel(stuck)
        lens.task("reports", stuck["task_id"], outcome="cancelled")
        assert ("ready" in agent.output, len(lens.tasks("server:reports outcome:succeeded"))) == (True, 1)
