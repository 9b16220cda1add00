"""Starts background threads, which never keep their process alive."""

import threading
from collections.abc import Callable
from typing import Protocol


class Event(Protocol):
    def set(self) -> None: ...

    def clear(self) -> None: ...

    def wait(self, timeout: float | None = None) -> bool: ...


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=work, name=name, daemon=True)).start()
    return thread


class PeriodicThread:
    """Takes a step, and then the next after `every` seconds or as soon as `wake` is set. A step must not raise."""

    def __init__(self, name: str, step: Callable[[], object], every: float, wake: Event | None = None) -> None:
        self.wake = wake or threading.Event()
        self._step, self._every = step, every
        self._is_stopping = False
        self._last_step: Callable[[], object] | None = None
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, last_step: Callable[[], object] | None = None, timeout: float = 0) -> None:
        """The thread takes `last_step` before it ends, and the caller waits up to `timeout` seconds for that."""
        self._last_step, self._is_stopping = last_step, True
        self.wake.set()
        self._thread.join(timeout)

    def _run(self) -> None:
        while not self._is_stopping:
            self._step()
            # A step may have cleared the event that `stop` set.
            self.wake.wait(0 if self._is_stopping else self._every)
            self.wake.clear()
        if self._last_step:
            self._last_step()


def on_each(event: Event, name: str, react: Callable[[], object]) -> threading.Thread:
    """Calls `react`, on a thread of its own, whenever the event has been set."""

    def run() -> None:
        while event.wait():
            event.clear()
            react()

    return start_thread(name, run)
