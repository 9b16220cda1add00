"""Runs long Python work on other threads, so that the gateway's loop goes on serving agents."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# The loop waits for the GIL several times in each call. A short interval slows all else down, so it doesn't last.
_USUAL_INTERVAL, _SHORT_INTERVAL = sys.getswitchinterval(), 0.0005
_THREADS = 4
_threads = ThreadPoolExecutor(_THREADS, "offloading")
_running: set[object] = set()


def has_spare_thread() -> bool:
    return len(_running) < _THREADS


async def offload[Result](work: Callable[[], Result]) -> Result:
    _running.add(work)
    sys.setswitchinterval(_SHORT_INTERVAL)
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, work)
    finally:
        _running.discard(work)
        if not _running:
            sys.setswitchinterval(_USUAL_INTERVAL)
