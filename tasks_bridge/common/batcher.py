"""Hands items from an event loop to a thread that writes them in groups."""

import logging
import math
import threading
import time
from collections.abc import Callable

from tasks_bridge.common.threads import start_thread

logger = logging.getLogger(__name__)
RETRY_SECONDS = 0.5
USUAL_LINGER = 0.05


class Batcher[Item]:
    """Calls `write` with all the items that have gathered. If `write` raises, the same items are offered again."""

    def __init__(self, name: str, write: Callable[[list[Item]], None]) -> None:
        self.problem = ""
        self._write = write
        self._write_at = math.inf
        self._items: list[Item] = []
        self._stopping = False
        self._changed = threading.Condition(threading.Lock())
        self._name, self._thread = name, start_thread(name, self._run)

    def put(self, items: list[Item], linger: float = USUAL_LINGER) -> None:
        """The items may wait `linger` seconds for others to join them. They stay in order whatever it is."""
        with self._changed:
            self._items += items
            if (write_at := time.monotonic() + linger) < self._write_at:
                self._write_at = write_at
                self._changed.notify()

    def stop(self, timeout: float = 5) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(timeout)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                while not self._stopping and (left := self._write_at - time.monotonic()) > 0:
                    self._changed.wait(left if math.isfinite(left) else None)
                items, self._items, self._write_at, is_last = self._items, [], math.inf, self._stopping
            self._attempt(items)

    def _attempt(self, items: list[Item]) -> None:
        try:
            if items:
                self._write(items)
        except Exception as error:
            if not self.problem:
                logger.error("%s can't write, and will keep trying: %s", self._name, error)
            self.problem = str(error) or type(error).__name__
            with self._changed:
                self._items[:0], self._write_at = items, 0
                self._changed.wait_for(lambda: self._stopping, RETRY_SECONDS)
        else:
            self.problem = ""
