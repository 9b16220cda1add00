"""This channel layer carries changes within one process, for installations without Redis."""

import asyncio
from typing import Any

from channels.layers import InMemoryChannelLayer


class ThreadSafeLayer(InMemoryChannelLayer):
    """The stock layer's queues belong to one event loop, but the embedded worker sends from another."""

    _listeners_loop: asyncio.AbstractEventLoop | None = None

    async def group_add(self, group: str, channel: str) -> None:
        self._listeners_loop = asyncio.get_running_loop()
        await super().group_add(group, channel)

    async def group_send(self, group: str, message: dict[str, Any]) -> None:
        if self.groups.get(group) and self._listeners_loop and not self._listeners_loop.is_closed():
            asyncio.run_coroutine_threadsafe(super().group_send(group, message), self._listeners_loop)
