"""Runs one event loop per process, for work that synchronous code starts and doesn't wait for."""

import asyncio
import threading

from uvicorn.loops.auto import auto_loop_factory

from tasks_bridge.common.threads import start_thread

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = auto_loop_factory()()
            start_thread("background loop", _loop.run_forever)
        return _loop
