"""Installs ahead of time what the tests would install on first use: `python -m tests.support.fill_cache`."""

import os
import subprocess

from tests.support import clients, image_parts, strands
from tests.support.peers import PATH, PEERS, QUICK_START
from tests.support.stdio import peer_command


def _run(command):
    """A first run compiles what it imports. A server then ends with its input, and a client for want of arguments."""
    env = {**os.environ, "PATH": PATH, **QUICK_START, **clients.NO_TELEMETRY}
    subprocess.run(command, input=b"", capture_output=True, env=env, timeout=600)


def main():
    # The quick suite needs these two.
    for name in (first := ("ts1", "ts2")):
        _run(peer_command(name))
    image_parts.debian(), image_parts.python_for_usr_local(), image_parts.wheels()
    for name in PEERS:
        if name not in first:
            _run(peer_command(name))
    for name in clients.PYTHON_CLIENTS:
        _run(clients.python_command(name))
    _run(strands.agent_command("1.30.0"))


if __name__ == "__main__":
    main()
