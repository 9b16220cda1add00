"""The real Strands client, in an environment of its own for each version of `mcp`."""

import json
import os
import subprocess

from tests.support.peers import QUICK_START, python_with
from tests.support.processes import ROOT

STRANDS = "strands-agents==1.72.0"


def agent_command(mcp_version):
    python = python_with(f"strands-{mcp_version}", STRANDS, f"mcp=={mcp_version}")
    return [python, ROOT / "tests/peers/strands_agent.py"]


def call_with_strands(mcp_version, lens, server, tool, arguments, *poll_timeout):
    given = [f"{lens.url}/mcp/{server}", lens.key, tool, json.dumps(arguments), *map(str, poll_timeout)]
    command = [*agent_command(mcp_version), *given]
    done = subprocess.run(command, env=os.environ | QUICK_START, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
