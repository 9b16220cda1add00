"""The one policy for outbound HTTP, shared by the gateway and our own requests."""

import asyncio
import errno
import ipaddress
import os
import re
import socket
from typing import Any

import aiohttp
from yarl import URL

from tasks_bridge import limits
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.keeping import keep_text

CONNECT_TIMEOUT = 5
# Below any common server's idle timeout. Reusing a connection just as it closes would fail an agent's call.
_KEEP_ALIVE = 1.5
_CLOUD_METADATA_V6 = ipaddress.ip_address("fd00:ec2::254")
_LOOKS_RANDOM = re.compile(r"(?<=/)(?:(?=[^/]*\d)[^/]{16,}|[^/]{32,})")
NETWORK_ERRORS = (aiohttp.ClientError, OSError)


class AddressRefused(OSError):
    pass


def check_address(address: str) -> None:
    """Link-local addresses are where cloud machines hand out their own credentials."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_link_local or ip == _CLOUD_METADATA_V6:
        raise AddressRefused(errno.EACCES, f"{address} is a link-local address, which Tasklens never connects to")


def _checked_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    # Checking here, and not at resolution, checks the very address that is used.
    family, kind, protocol, _, address = address_info
    check_address(address[0])
    return socket.socket(family, kind, protocol)


def new_session(*, decompress: bool) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=_checked_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
        auto_decompress=decompress,
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        max_line_size=limits.HTTP_HEADER,
        max_field_size=limits.HTTP_HEADER,
    )
    # aiohttp would repeat a GET or DELETE after a dropped connection, and has no public switch for it.
    session._retry_connection = False
    return session


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def network_failure(error: BaseException) -> Failure:
    """In words that hold no URL, which may carry a secret."""
    cause: Any = getattr(error, "os_error", error)
    if isinstance(error, TimeoutError):
        words = "The server didn't answer in time"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        words = "The server's host name doesn't resolve"
    elif isinstance(error, aiohttp.ClientSSLError):
        words = f"TLS failed: {getattr(cause, 'verify_message', None) or getattr(cause, 'reason', 'no handshake')}"
    elif isinstance(cause, AddressRefused):
        words = str(cause.strerror)
    elif isinstance(error, aiohttp.ClientConnectorError):
        words = f"Can't connect: {os.strerror(cause.errno).lower() if cause.errno else 'no address answered'}"
    elif isinstance(error, aiohttp.ClientResponseError):
        words = "The server's reply isn't valid HTTP"
    else:
        words = "The server closed the connection before it had answered"
    never_connected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return Failure(Trouble.DOWN, words, may_have_arrived=not never_connected)


def redirect_failure(target: str) -> Failure:
    return Failure(
        Trouble.REDIRECTED, f"The server redirects to {masked_url(target)}; set that as its URL if it is right"
    )


def masked_url(url: str) -> str:
    """Hosted servers put keys in the query or the path, under any name."""
    try:
        parsed = URL(url)
        shown = (parsed.with_user(None) if parsed.absolute else parsed).with_query(None).with_fragment(None)
    except ValueError:
        return "an invalid URL"
    origin, path = str(shown.origin()) if shown.absolute else "", _LOOKS_RANDOM.sub("…", shown.raw_path)
    query = "&".join(f"{name}=…" if value else "…" for name, value in parsed.query.items())
    return keep_text(origin + path + "?" * bool(query) + query, 500)
