import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
PEERS_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mcp-peers"
# The tests start hundreds of processes, each of which would compile everything that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell ignores SIGINT for a job in the background, and so would every process that we start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Below those that the kernel gives to outgoing connections, and to whoever asks for port 0.
_PORTS = range(20_000, 32_000)
_CLAIMS_HELD = 50
_claims = []


def need(program):
    """The program's path. The test skips without it, which fails in CI."""
    return shutil.which(program) or pytest.skip(f"{program} isn't installed")


def output_of(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout.strip()


def free_port():
    """One that nobody else takes before its server starts, or while that restarts."""
    for _ in range(1000):
        port, claim = secrets.choice(_PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            # Holding the UDP port of that number keeps it from the suite's other processes.
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _CLAIMS_HELD:
            _claims.pop(0).close()
        return port
    raise RuntimeError("No port is free.")


def eventually(check, timeout=20, every=0.1):
    """The first true value of `check`. A failed assertion inside it counts as "not yet"."""
    deadline = (started := time.monotonic()) + timeout
    while True:
        try:
            value = check()
            assert value, f"still {value!r} after {timeout} s"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        # Asking often for long would be most of the suite's work.
        time.sleep(min(every + (time.monotonic() - started) / 5, 4 * every))


class Process:
    """A child in its own process group, with its output in a file."""

    def __init__(self, command, log, env=None, **options):
        self.log = log
        with log.open("ab") as output:
            self._start = output.tell()
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self.log.read_bytes()[self._start :].decode(errors="replace")

    @property
    def family(self):
        """The process, and all that it has started."""
        return [leader := psutil.Process(self.popen.pid), *leader.children(recursive=True)]

    def wait_for(self, check, timeout=60):
        def ready():
            if self.popen.poll() is not None:
                raise RuntimeError(f"{self.popen.args} exited:\n{self.output}")
            return check()

        return eventually(ready, timeout, every=0.05)

    def wait_for_port(self, port, timeout=60):
        # Only a TCP connection: an HTTP request would break the sdk1 peer.
        def is_open():
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                return True

        self.wait_for(is_open, timeout)

    def stop(self, how=signal.SIGKILL, timeout=20):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, how)
        return self.popen.wait(timeout)
