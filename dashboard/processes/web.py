"""The ASGI server."""

import asyncio
import ipaddress
import os
import signal
import socket
from types import FrameType

import click
import uvicorn
from django.conf import settings

from dashboard.accounts import links
from dashboard.asgi import application

# How long calls in flight may take to finish when we stop.
DRAIN_SECONDS = 5


class Server(uvicorn.Server):
    greeting = ""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        click.echo(self.greeting)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's second Ctrl-C would skip the flush of the journal. Stopping takes seconds at most anyway.
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        application.gateway.hang_up(everyone=False)
        asyncio.get_running_loop().call_later(DRAIN_SECONDS, lambda: application.gateway.hang_up(everyone=True))
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        why = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such host"
        raise click.ClickException(
            f"Can't listen on {host} port {port}: {why}. Try another --port or --host."
        ) from None


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"


def serve(listener: socket.socket) -> None:
    server = Server(
        uvicorn.Config(
            application,
            interface="asgi3",
            lifespan="on",
            log_config=None,
            # Otherwise any caller could choose the address that the audit log records.
            proxy_headers=bool(settings.TRUSTED_PROXIES),
            forwarded_allow_ips=settings.TRUSTED_PROXIES,
            # A URL may hold an agent's key.
            access_log=False,
            # The gateway passes on the server's own.
            server_header=False,
            date_header=False,
            # Longer than any common client's, so that we never close a connection as an agent reuses it.
            timeout_keep_alive=620,
            timeout_graceful_shutdown=DRAIN_SECONDS + 1,
            ws_max_size=64 * 1024,
            ws_per_message_deflate=False,
        )
    )
    server.greeting = _greeting(settings.PUBLIC_URL or local_url(listener))
    # uvicorn puts these back when it is done, so a later signal can't cut the rest of our shutdown short.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, server.handle_exit)
    server.run([listener])


def _greeting(url: str) -> str:
    admin = links.admin_without_a_way_in()
    what = "The Tasklens demo" if settings.DEMO else "Tasklens"
    how, path = ("This link signs you in, once:", links.link_path(admin)) if admin else ("Sign in at:", "/")
    return f"\n{what} is running. {how}\n\n    {url}{path}\n\nIts data is in {settings.DATA_DIR}. Ctrl-C stops it.\n"
