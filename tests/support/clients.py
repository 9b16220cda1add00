"""The real clients in tests/peers/clients. Each is installed into its own cached environment on first use."""

import os
import subprocess

from tests.support.peers import PATH, QUICK_START, python_with
from tests.support.processes import PEERS_CACHE, ROOT, need
from tests.support.stdio import peer_command
from tests.support.strands import STRANDS

# The names have hyphens so that no script hides the package that it imports.
PYTHON_CLIENTS = {
    "openai-agents": ["openai-agents==0.30.0", "mcp==2.4.1"],
    "pydantic-ai": ["pydantic-ai-slim[mcp]==2.85.0", "fastmcp-slim==4.2.12", "mcp==2.4.1"],
    "langchain-mcp-adapters": ["langchain-mcp-adapters==0.3.2", "langchain-core==1.9.9", "mcp==1.30.0"],
    "strands-agents": [STRANDS, "mcp==2.3.0"],
    "fastmcp-client": ["fastmcp-slim[client]==4.2.12", "mcp==2.4.1"],
}
CLIENTS = [*PYTHON_CLIENTS, "typescript-sdk"]
_SCRIPTS = ROOT / "tests/peers/clients"
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


def python_command(name):
    # Strands shares its environment with the tests of its tasks.
    python = python_with("strands-2.3.0" if name == "strands-agents" else name, *PYTHON_CLIENTS[name])
    return [python, _SCRIPTS / f"{name}.py"]


def start_client(name, url, seconds=600):
    """The client calls `block` and then `quick`, and prints a line of JSON for each."""
    env = {**os.environ, "PATH": PATH, **QUICK_START, **NO_TELEMETRY}
    arguments, options = [url, str(seconds)], {"env": env, "stdout": subprocess.PIPE, "text": True}
    if name == "typescript-sdk":
        need("npm")
        command = [need("node"), "--input-type=module", "-", *arguments]
        # Running the peer installs the SDK, and it ends with its input.
        subprocess.run(peer_command("ts1"), stdin=subprocess.DEVNULL, env=env, check=True)
        # Node looks for packages in the working directory only if the script comes from its input.
        with (_SCRIPTS / f"{name}.mjs").open() as script:
            return subprocess.Popen(command, stdin=script, cwd=PEERS_CACHE / "ts1", **options)
    return subprocess.Popen([*python_command(name), *arguments], stdin=subprocess.DEVNULL, **options)
