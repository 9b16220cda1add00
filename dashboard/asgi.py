"""Routes a request to the part that serves it. The gateway skips Django, for speed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from django.conf import settings

from tasks_bridge.capture.http.replies import Receive, Send, send_text
from tasks_bridge.capture.reporting import wire
from tasks_bridge.client import routing
from tasks_bridge.common.node import Part, node
from tasks_bridge.gateway.app import PREFIXES, Gateway
from tasks_bridge.gateway.report_socket import ReportSockets
from tasks_bridge.ingest import gateway_journal
lazy from dashboard.assistant import endpoint
lazy from dashboard.config.request_handler import RequestHandler
lazy from dashboard.config.request_limits import with_limits
lazy from dashboard.config.static_files import with_static_files
lazy from dashboard.live.consumer import socket_application

logger = logging.getLogger(__name__)
Scope = dict[str, Any]
_PROBES = _ALIVE, _READY = "/healthz", "/readyz"
_METRICS = "/metrics"
_HAND_OVER_TIMEOUT = 10


def part_for(path: str) -> Part:
    if path.startswith(PREFIXES) or path in _PROBES:
        return Part.GATEWAY
    return Part.RECORDER if path.startswith(wire.PREFIX) else Part.PAGES


def _pages() -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    """Only the process that serves the pages imports them."""
    django, assistant = with_limits(with_static_files(RequestHandler())), endpoint.Endpoint()

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await socket_application(scope, receive, send)
        elif scope["path"] == _METRICS:
            await django(_with_our_host(scope), receive, send)
        else:
            await (assistant if scope["path"].rstrip("/") == endpoint.PATH else django)(scope, receive, send)

    return serve


def _with_our_host(scope: Scope) -> Scope:
    """A scraper names a pod's address as its host.

    The check of the host guards against DNS rebinding, which gains nothing where only a token is accepted.
    """
    others = [(name, value) for name, value in scope["headers"] if name != b"host"]
    return {**scope, "headers": [(b"host", settings.ALLOWED_HOSTS[0].encode()), *others]}


class Application:
    """Runs the given parts, from the start of its lifespan to the end."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.gateway: Gateway | None = None
        self._drainer: gateway_journal.Drainer | None = None
        self._report_sockets: ReportSockets | None = None
        self._pages = _pages() if Part.PAGES in parts else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        path, is_http = scope["path"], scope["type"] == "http"
        part = part_for(path)
        if part is Part.GATEWAY and self.gateway and is_http:
            await (_probe(self.gateway, path, send) if path in _PROBES else self.gateway(scope, receive, send))
        elif part is Part.PAGES and self._pages:
            await self._pages(scope, receive, send)
        elif part is Part.RECORDER and self._report_sockets and not is_http:
            await self._report_sockets(scope, receive, send)
        elif not is_http:
            await send({"type": "websocket.close"})
        elif part in self.parts:
            await send_text(send, 404, "This address is for the WebSocket of `tasklens wrap` or `tasklens sidecar`.")
        elif part in node.connections:
            await send_text(send, 421, "Send this request again, once the one before it has been answered.")
        else:
            await send_text(send, 404, "This node is only a gateway. `tasklens web` serves the pages and the API.")

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        if Part.GATEWAY in self.parts:
            self.gateway = Gateway(settings.JOURNAL_PATH)
        if Part.RECORDER in self.parts:
            self._drainer, self._report_sockets = gateway_journal.Drainer(settings.JOURNAL_PATH), ReportSockets()
        stop_answering = []
        for part, handle in ((Part.GATEWAY, routing.answer_from_mailbox), (Part.RECORDER, self._take_unwritten)):
            if part in self.parts and part in node.requests:
                stop_answering.append(node.requests[part].listen(handle))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        if self.gateway and (unwritten := await self.gateway.close()):
            await self._hand_over(unwritten)
        for stop in stop_answering:
            stop()
        if self._drainer:
            await asyncio.to_thread(self._drainer.stop)
        await send({"type": "lifespan.shutdown.complete"})

    async def _hand_over(self, unwritten: list[bytes]) -> None:
        """Gives the recorder the entries that the journal wouldn't take."""
        ask = self._take_unwritten if self._drainer else node.requests[Part.RECORDER].ask
        try:
            await asyncio.wait_for(ask(msgspec.msgpack.encode(unwritten), None), _HAND_OVER_TIMEOUT)
        except OSError:
            logger.error(gateway_journal.LOST, len(unwritten))

    async def _take_unwritten(self, message: bytes, _: object) -> bytes:
        assert self._drainer
        self._drainer.unwritten += msgspec.msgpack.decode(message, type=list[bytes])
        return b""


async def _probe(gateway: Gateway, path: str, send: Send) -> None:
    """A probe needs no sign-in, and may name a pod's address as its host."""
    is_well = path == _ALIVE or await gateway.can_read_database()
    await send_text(send, 200 if is_well else 503, "ok" if is_well else "unavailable")
