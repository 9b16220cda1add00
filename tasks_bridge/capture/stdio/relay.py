"""Stands between a client and its stdio server. It imports little, because every start of the server waits for it."""

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, NoReturn

from tasks_bridge import limits
from tasks_bridge.capture.stdio import lines, pipe
from tasks_bridge.common.threads import start_thread

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1
# The most seconds that the client waits for the reporter, over a task's handle or at the end.
_PATIENCE = 1.0
_LAST_OUTPUT = 0.2
_AFTER_INPUT = 3.0
_CHUNK = 256 * limits.KIB
# By then, Tasklens has given up on the request.
_LONGEST_TURN = 10.0


def _complain(words: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"tasklens wrap: {words}\n".encode())


class Copies:
    """The way to the reporter. If that falls far behind or dies, copies are dropped and the client never waits."""

    def __init__(self, reporter: IO[bytes]) -> None:
        self._reporter, self._changed = reporter, threading.Condition()
        self._waiting: deque[bytes] = deque()
        self._size, self._is_stuck = 0, False
        start_thread("relay", self._write)

    def put(self, tag: bytes, line: bytes) -> None:
        whole = len(line) <= (limits.POLLED_MESSAGE if tag == pipe.REPLY else limits.OBSERVED_MESSAGE)
        with self._changed:
            if self._size > limits.JOURNAL_BUFFER:
                # An empty line that isn't whole stands for one that was dropped.
                line, whole = b"", False
            self._waiting.append(copy := pipe.packed(tag, line if whole else line[: limits.MESSAGE_HEAD], whole))
            self._size += len(copy)
            self._changed.notify_all()

    def flush(self) -> None:
        """What is in the pipe is reported even if this process is killed."""
        with self._changed:
            self._is_stuck = self._is_stuck or not self._changed.wait_for(lambda: not self._waiting, _PATIENCE)

    def _write(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            with contextlib.suppress(OSError):
                self._reporter.write(self._waiting[0])
                self._reporter.flush()
            with self._changed:
                self._size -= len(self._waiting.popleft())
                self._is_stuck &= bool(self._waiting)
                self._changed.notify_all()


class Relay:
    def __init__(self, child: subprocess.Popen[bytes], server: str) -> None:
        assert child.stdin and child.stdout
        self._child, self._to_server, self._from_server = child, child.stdin, child.stdout
        # A request of ours waits for the end of the client's line, so that it never lands inside one.
        self._turn, self._client_is_mid_line = threading.Condition(), False
        self._ours = lines.OwnRequests()
        self._output = lines.ServerOutput(self._ours, self._tell_client, self._tell_reporter)
        self._awaits_client = self._was_signalled = self._has_answered = False
        for name in filter(vars(signal).__contains__, _PASSED_ON):
            signal.signal(getattr(signal, name), self._pass_on)
        python = [sys.executable, "-P", *["-E"] * sys.flags.ignore_environment]
        command, pipes = [*python, "-m", "tasks_bridge.capture.stdio", server, str(child.pid)], subprocess.PIPE
        # In a session of its own, it survives the signal with which a client ends its server's whole group.
        self._reporter = subprocess.Popen(
            command, stdin=pipes, stdout=pipes, stderr=subprocess.DEVNULL, start_new_session=True
        )
        assert self._reporter.stdin
        self._copies = Copies(self._reporter.stdin)

    def run(self) -> int:
        start_thread("relay", self._carry_input)
        output, reporting = start_thread("relay", self._carry_output), start_thread("relay", self._hear_reporter)
        # Python handles a signal only between two steps of this thread, so it mustn't block for good.
        waiting = start_thread("relay", self._child.wait)
        while waiting.is_alive():
            waiting.join(0.25)
        code = self._child.returncode
        if code == 0 and not self._has_answered and self._is_input_held():
            self._outlast_launcher(output)
        output.join(_LAST_OUTPUT)
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        self._copies.put(pipe.ENDED, f"The server's process {how}.".encode())
        self._copies.flush()
        # Only a slow client is waited for. A process that the server left behind may keep its output open for ever.
        left = _LAST_OUTPUT
        while output.is_alive() and left > 0:
            output.join(0.02)
            left -= 0.02 * (self._was_signalled or not self._awaits_client)
        if output.is_alive() and not self._awaits_client:
            start_thread("relay", self._output.end).join(_LAST_OUTPUT)
        # In a container, the reporter ends with us.
        reporting.join(_PATIENCE)
        return code

    def _outlast_launcher(self, output: threading.Thread) -> None:
        """The command has left its server running. That gets a little time to finish once its input has ended."""
        left = _AFTER_INPUT
        while output.is_alive() and left > 0 and not self._was_signalled:
            output.join(0.25)
            left -= 0.25 * (not self._is_input_held())

    def _is_input_held(self) -> bool:
        if os.name != "posix":
            return False
        # A pipe that nobody can read reports an error, and one that the client has closed raises.
        with contextlib.suppress(ValueError):
            (trouble := select.poll()).register(self._to_server, 0)
            return not trouble.poll(0)
        return False

    def _pass_on(self, number: int, frame: object) -> None:
        self._was_signalled |= number in (signal.SIGINT, signal.SIGTERM) or self._child.returncode is not None
        with contextlib.suppress(OSError):
            os.killpg(self._child.pid, number) if os.name == "posix" else self._child.terminate()

    def _tell_server(self, data: bytes) -> bool:
        with self._turn, contextlib.suppress(OSError, ValueError):
            self._to_server.write(data)
            self._to_server.flush()
            self._client_is_mid_line = not data.endswith(b"\n")
            self._turn.notify_all()
            return True
        return False

    def _carry_input(self) -> None:
        line = lines.Line()
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _CHUNK):
                for piece in lines.pieces(chunk):
                    line.add(piece)
                    if piece.endswith(b"\n"):
                        self._copies.put(pipe.FROM_CLIENT, line.take())
                if not self._tell_server(chunk):
                    break
        if line:
            self._copies.put(pipe.FROM_CLIENT, line.take())
        # Closing one end passes on that the other has been closed, both here and for the output.
        with contextlib.suppress(OSError):
            os.close(0)
        with self._turn, contextlib.suppress(OSError):
            self._to_server.close()

    def _carry_output(self) -> None:
        with contextlib.suppress(OSError), self._from_server:
            while chunk := os.read(self._from_server.fileno(), _CHUNK):
                self._output.feed(chunk)
            self._output.end()
        os.close(1)

    def _tell_client(self, piece: bytes, finished_line: bytes) -> None:
        self._awaits_client = True
        if finished_line:
            self._copies.put(pipe.TO_CLIENT, finished_line)
            self._has_answered |= b'"result"' in finished_line
            if b"taskId" in finished_line:
                self._copies.flush()
        unwritten = memoryview(piece)
        while unwritten:
            unwritten = unwritten[os.write(1, unwritten) :]
        self._awaits_client = False

    def _tell_reporter(self, request_id: bytes, reply: bytes) -> None:
        self._copies.put(pipe.REPLY, b"%s %s" % (request_id, reply))

    def _hear_reporter(self) -> None:
        assert self._reporter.stdout
        is_stuck = False
        for tag, data, _ in pipe.unpacked(self._reporter.stdout):
            if tag != pipe.REQUEST:
                _complain(data.decode())
                continue
            with self._turn:
                is_stuck = not self._turn.wait_for(lambda: not self._client_is_mid_line, _LONGEST_TURN * (not is_stuck))
                if not is_stuck:
                    self._ours.add(data)
                    self._tell_server(data + b"\n")


def _dying_with_us() -> Callable[[], object] | None:
    """SIGKILL can't be passed on."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _as_clients_read(command: Sequence[str]) -> list[str]:
    """Cursor takes `~`, and a whole command line, where other clients take only a program."""
    first = os.path.expanduser(command[0])  # noqa: PTH111 - pathlib would drop a leading ./
    with contextlib.suppress(ValueError):
        if not shutil.which(first) and (words := shlex.split(first, posix=os.name == "posix")):
            return [*words, *command[1:]]
    return [first, *command[1:]]


def wrap(server: str, command: Sequence[str]) -> NoReturn:
    env = {name: value for name, value in os.environ.items() if name != "TASKLENS_KEY"}
    command, pipes = _as_clients_read(command), subprocess.PIPE
    try:
        child = subprocess.Popen(
            command,
            # On Windows, `npx` is `npx.cmd`.
            executable=shutil.which(command[0]),
            stdin=pipes,
            stdout=pipes,
            env=env,
            # In our group, it would get a signal to the group twice, and the second would cut its clean-up short.
            process_group=0 if os.name == "posix" else None,
            preexec_fn=_dying_with_us(),
        )
    except OSError as error:
        _complain(f"can't run {command[0]}: {error.strerror}.")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    code = Relay(child, server).run()
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    # A thread is still reading our input, and would trip an orderly exit.
    os._exit(code)
