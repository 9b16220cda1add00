"""Counts each token's calls for the rate limit. Each web process counts by itself, which costs no query."""

import threading
import time
from collections import Counter

_WINDOW = 60


class CallCounter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._since = time.monotonic()

    def count(self, key: str) -> tuple[int, int]:
        """Counts a call. Returns the number of calls so far this minute, and the seconds left in the minute."""
        with self._lock:
            now = time.monotonic()
            if now - self._since >= _WINDOW:
                self._calls, self._since = Counter(), now
            self._calls[key] += 1
            return self._calls[key], int(self._since + _WINDOW - now) + 1


calls = CallCounter()
