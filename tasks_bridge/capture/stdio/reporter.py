"""Reads the relay's copies, keeps what they show, and hands it to Tasklens, even after the relay has gone."""

import contextlib
import hashlib
import os
import signal
import threading
import time
from collections.abc import Iterable
from functools import cache
from typing import IO

from tasks_bridge import DEFAULT_URL
from tasks_bridge.capture.stdio import pipe, wire
from tasks_bridge.capture.stdio.observer import StdioObserver
from tasks_bridge.capture.stdio.spool import YOUNG, Spool
from tasks_bridge.capture.stdio.uplink import Uplink
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.common.paths import data_folder
from tasks_bridge.common.threads import PeriodicThread, start_thread
from tasks_bridge.protocol import facts, jsontext, requests
from tasks_bridge.protocol.conversation import ABOUT_ONE_TASK
from tasks_bridge.protocol.snapshots import task_id_in

# For this many seconds after the server's end, it goes on trying. Then the next `wrap` for that server takes over.
LINGER = 600
_REMIND_EVERY, _ADOPT_EVERY = 10, 60
_KILLED = "The server's “tasklens wrap” was killed."
_FOUND_DEAD = "The server's process is gone: its machine or container stopped, or it was killed."
_OVERFLOWED = "“tasklens wrap” couldn't reach Tasklens, and its file of waiting observations was full."


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Reporter:
    def __init__(self, server: str, pid: int, relay: IO[bytes]) -> None:
        self._server, self._pid = server, pid
        # By the id that the server was given: the id that Tasklens gave.
        self._asked: BoundedCache[str] = BoundedCache()
        self._asking = threading.Lock()
        self._relay, self._telling = relay, threading.Lock()
        self._url = os.environ.get("TASKLENS_URL", "").strip() or DEFAULT_URL
        self._key = os.environ.get("TASKLENS_KEY", "").strip()
        data = data_folder(os.environ.get("TASKLENS_DATA_DIR", "").strip())
        folder = data / "wrap" / _digest(f"{self._url.rstrip('/')} {server}")
        self._spool = Spool(folder / f"{_digest(self._key)}-{os.urandom(16).hex()}.sqlite3")
        self._observer, self._observing = StdioObserver(), threading.Lock()
        self._adopting = threading.Lock()
        self._dropped, self._has_tasks = 0, False
        self._complain = cache(lambda words: self._tell(pipe.COMPLAINT, f"{words} Tasks aren't reported.".encode()))

    def run(self, copies: IO[bytes]) -> None:
        if not self._key:
            return self._complain("TASKLENS_KEY isn't set. Make a key on Tasklens's Agents page.")
        # It may outlast the folder that the client started it in.
        os.chdir(self._spool.path.anchor)
        self._spool.open()
        uplink = Uplink(self._url, self._key, self._server, self._pass_on, self._complain)
        sending = start_thread("sending", lambda: uplink.run(self._spool))
        PeriodicThread("adopting", lambda: self._adopt_once_connected(uplink), _ADOPT_EVERY).start()
        (
            reminding := PeriodicThread("reminding", lambda: self._keep(self._observer.still_waiting()), _REMIND_EVERY)
        ).start()
        self._keep([self._observer.entry(facts.Contacted())])
        cause = self._observe(copies, uplink)
        reminding.stop()
        with self._observing, self._spool.changed:
            self._note_dropped()
            self._spool.add(self._observer.entry(facts.ProcessEnded(cause)))
            uplink.is_complete = True
        while sending.is_alive() and not uplink.has_failed.is_set():
            sending.join(0.02)
        # The relay exits when this closes.
        with self._telling, contextlib.suppress(OSError):
            self._relay.close()
        if sending.is_alive() and self._has_tasks and not uplink.is_refused and self._spool.is_first_to_linger():
            sending.join(LINGER)
            time.sleep(YOUNG)
        if not sending.is_alive():
            self._adopt()
        with self._spool.changed:
            self._spool.close(is_needed=self._has_tasks and sending.is_alive())

    def _observe(self, copies: IO[bytes], uplink: Uplink) -> str:
        """Returns why the server ended."""
        for tag, line, whole in pipe.unpacked(copies):
            if tag == pipe.ENDED:
                return line.decode()
            if tag == pipe.REPLY:
                number, _, reply = line.partition(b" ")
                with self._asking:
                    request_id = self._asked.take(number)
                if request_id:
                    uplink.reply(wire.Reply(request_id, reply, whole))
            else:
                self._keep(
                    (self._observer.from_client if tag == pipe.FROM_CLIENT else self._observer.from_server)(line, whole)
                )
        if os.name == "posix":
            # That is what the signal would have done without us.
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        return _KILLED

    def _keep(self, entries: Iterable[wire.Entry]) -> None:
        with self._observing:
            try:
                found = list(entries)
            except Exception:
                found = [self._observer.entry(facts.Unobserved(facts.UNREADABLE))]
            for entry in found:
                self._has_tasks |= isinstance(entry.fact, facts.TaskFact) and bool(entry.fact.wire_id)
                if self._spool.is_full:
                    self._dropped += 1
                else:
                    self._note_dropped()
                    self._spool.add(entry)

    def _note_dropped(self) -> None:
        if self._dropped:
            self._spool.add(self._observer.entry(facts.Unobserved(_OVERFLOWED, self._dropped)))
            self._dropped = 0

    def _pass_on(self, body: bytes) -> None:
        """Whoever runs Tasklens must not thereby get to run this machine's tools."""
        for message in jsontext.parse_messages(body) or ():
            if str(message.get("method")) in ABOUT_ONE_TASK and isinstance(message.get("id"), str):
                number, params = requests.new_request_id(), jsontext.member(message, "params")
                with self._asking:
                    self._asked.remember(b"%d" % number, message["id"])
                if meta := self._observer.meta_of(task_id_in(params)):
                    params = {**params, "_meta": {**meta, **jsontext.member(params, "_meta")}}
                request = {"jsonrpc": "2.0", "id": number, "method": message["method"], "params": params}
                self._tell(pipe.REQUEST, jsontext.dump(request).encode())

    def _tell(self, tag: bytes, data: bytes) -> None:
        with self._telling, contextlib.suppress(OSError, ValueError):
            self._relay.write(pipe.packed(tag, data))
            self._relay.flush()

    def _adopt_once_connected(self, own: Uplink) -> None:
        own.has_connected.wait()
        self._adopt()

    def _adopt(self) -> None:
        with self._adopting:
            for spool in self._spool.left_behind():
                # If its owner did say how it ended, this finds no task that is still live.
                spool.add(StdioObserver().entry(facts.ProcessEnded(_FOUND_DEAD)))
                uplink = Uplink(self._url, self._key, self._server, lambda body: None, lambda words: None)
                uplink.is_complete = True
                spool.close(is_needed=not uplink.attempt(spool))
