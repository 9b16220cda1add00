"""The ASGI server."""

import asyncio
import contextlib
import logging
import multiprocessing
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import click
import uvicorn
from django.conf import settings
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from dashboard.accounts import links
from dashboard.asgi import application
from dashboard.processes.http_protocol import HttpProtocol
from dashboard.processes.listening import BACKLOG, begin_no_more_handshakes, local_url
from tasks_bridge import limits
from tasks_bridge.capture.stdio import wire
from tasks_bridge.storage.transactions import reconnect, surviving_outages

logger = logging.getLogger(__name__)

# Closing an idle connection races with its next request. So for this many seconds, longer than most clients keep one
# idle, a node that is stopping still answers, and says in the reply that the connection is closing.
_LAME_DUCK_SECONDS = 6
_LAST_HANDSHAKES = 0.5


class _Socket(WebSocketsSansIOProtocol):
    """uvicorn has one limit for all sockets, but only `tasklens wrap` passes up large replies."""

    def data_received(self, data: bytes) -> None:
        # The handshake comes here whole, and the limit must be set before it is read.
        if not self.handshake_initiated and data.startswith(f"GET {wire.PREFIX}".encode()):
            self.conn.max_message_size = limits.POLLED_MESSAGE + limits.MIB
        super().data_received(data)


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_ready: Callable[[], object]) -> None:
        super().__init__(config)
        self._on_ready = on_ready
        self._interrupts = 0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        # Left running, a killed supervisor's processes would keep its port from the next start.
        supervisor = multiprocessing.parent_process()
        return await super().on_tick(counter) or bool(supervisor and not supervisor.is_alive())

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own second Ctrl-C would skip the flush of the journal.
        self._interrupts += sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.config.timeout_lame_duck:
            await self._stop_accepting(*sockets or ())
        hanging_up = asyncio.create_task(self._hang_up())
        await super().shutdown(sockets)
        hanging_up.cancel()

    async def _stop_accepting(self, listener: socket.socket) -> None:
        """uvicorn would accept all through its lame duck, and then reset the connections that wait in the queue."""
        if not ((supervisor := multiprocessing.parent_process()) and supervisor.is_alive()):
            begin_no_more_handshakes(listener)
        await asyncio.sleep(_LAST_HANDSHAKES)
        for server in self.servers:
            server.close()
        listener.close()

    async def _hang_up(self) -> None:
        started, has_warned = time.monotonic(), False
        while True:
            waited = time.monotonic() - started
            calls = application.gateway.hang_up(everyone=self._interrupts > 1 or waited > settings.DRAIN_SECONDS)
            if calls and waited > 2 and not has_warned:
                has_warned = True
                message = "Waiting up to %d s for calls in flight: %d. Ctrl-C again cuts them."
                logger.warning(message, settings.DRAIN_SECONDS, calls)
            await asyncio.sleep(0.1)


def serve(listener: socket.socket, on_ready: Callable[[], object], *, has_siblings: bool) -> None:
    config = uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="on",
        backlog=BACKLOG,
        log_config=None,
        # Otherwise any caller could choose the address that the audit log records.
        proxy_headers=bool(settings.TRUSTED_PROXIES),
        forwarded_allow_ips=settings.TRUSTED_PROXIES,
        # A URL may hold an agent's key.
        access_log=False,
        # The gateway passes on the MCP server's own Server and Date headers.
        server_header=False,
        date_header=False,
        # This is longer than any common client's, so that we never close a connection as an agent reuses it.
        timeout_keep_alive=620,
        timeout_lame_duck=_LAME_DUCK_SECONDS * has_siblings,
        timeout_graceful_shutdown=settings.DRAIN_SECONDS + 1,
        http=HttpProtocol,
        ws=_Socket,
        ws_max_size=limits.PAGE_MESSAGE,
        ws_per_message_deflate=False,
    )
    server = Server(config, on_ready)
    # uvicorn restores these handlers when it is done, so a later signal can't cut the rest of our shutdown short.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])


def greeter(listener: socket.socket, *, has_database: bool = True) -> Callable[[], None]:
    how, path = "Sign in at:", "/"
    with surviving_outages():
        if has_database and (admin := links.admin_without_a_way_in()):
            how, path = "This link signs you in, once:", links.link_path(admin)
    reconnect()
    what, url = "The Tasklens demo" if settings.DEMO else "Tasklens", settings.PUBLIC_URL or local_url(listener)
    with contextlib.suppress(OSError):
        settings.ADDRESS_PATH.write_text(url)
    if settings.LOG_FORMAT == "json":
        return lambda: logger.info("%s is running. %s %s%s", what, how, url, path)
    data = f"Its data is in {settings.DATA_DIR}. Ctrl-C stops it."
    return lambda: click.echo(f"\n{what} is running. {how}\n\n    {url}{path}\n\n{data}\n")
