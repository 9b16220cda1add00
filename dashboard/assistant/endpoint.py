"""Admits a token to the MCP server. It keeps no sessions, so any node can answer any request."""

import asyncio
import importlib
import io
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from ninja.errors import Throttled

from dashboard.api.base import NO_TOKEN, TOO_FAST, TokenAuth
from tasks_bridge.actions.authorisation import Actor
from tasks_bridge.capture.http.replies import Receive, Send, send_error
from tasks_bridge.gateway import origins
from tasks_bridge.storage.transactions import UNAVAILABLE, reconnect

PATH = "/api/mcp"


def _actor(request: ASGIRequest) -> Actor | None:
    try:
        actor: Actor | None = TokenAuth()(request)
        return actor
    finally:
        reconnect()


class Endpoint:
    def __init__(self) -> None:
        self._starting = asyncio.Lock()
        self._manager: Any = None
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        request = ASGIRequest(scope, io.BytesIO())
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not origins.is_our_host(host) or (origin is not None and not origins.is_our_origin(origin, host)):
            return await send_error(send, 403, "this host name or Origin isn't ours.")
        try:
            actor = await asyncio.to_thread(_actor, request)
        except Throttled:
            return await send_error(send, 429, TOO_FAST)
        except UNAVAILABLE:
            return await send_error(send, 503, "the database is unavailable.")
        if actor is None:
            return await send_error(send, 401, NO_TOKEN)
        await self._start()
        await self._manager.handle_request({**scope, "actor": actor}, receive, send)

    async def _start(self) -> None:
        async with self._starting:
            if self._running is None:
                # The SDK takes most of a second to import, which agents' calls mustn't wait for.
                server = (await asyncio.to_thread(importlib.import_module, "dashboard.assistant.tools")).server
                # We check Host and Origin ourselves, and the SDK does only if it is told of a loopback host.
                server.streamable_http_app(json_response=True, stateless_http=True, host="")
                self._manager, is_ready = server.session_manager, asyncio.Event()
                self._running = asyncio.create_task(self._run(is_ready))
                await is_ready.wait()

    async def _run(self, is_ready: asyncio.Event) -> None:
        async with self._manager.run():
            is_ready.set()
            await asyncio.Future()
