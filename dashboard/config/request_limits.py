"""Limits on what one request to Django can hold on to."""

import asyncio
from typing import Any

from tasks_bridge import limits
from tasks_bridge.capture.http.replies import send_json

_DISCONNECT = {"type": "http.disconnect"}


def with_limits(application: Any) -> Any:
    async def limited(scope: Any, receive: Any, send: Any) -> None:
        size, listening = 0, asyncio.Timeout(None)

        async def receiving() -> Any:
            """Django writes a request's whole body to disk before it looks at who sent it."""
            nonlocal size, listening
            try:
                async with asyncio.timeout(None) as listening:
                    message = await receive()
            except TimeoutError:
                return _DISCONNECT
            size += len(message.get("body", b""))
            if size <= limits.REQUEST_BODY:
                return message
            detail = f"A request can be {limits.REQUEST_BODY // limits.MIB} MiB at most."
            await send_json(send, 413, {"detail": detail})
            return _DISCONNECT

        async def sending(message: Any) -> None:
            """A download that nobody reads would keep its thread, its rows and its database connection for ever."""
            stalled = asyncio.get_running_loop().call_later(limits.STALLED_DOWNLOAD, lambda: listening.reschedule(0))
            try:
                await send(message)
            finally:
                stalled.cancel()

        await application(scope, receiving, sending)

    return limited
