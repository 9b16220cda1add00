"""Holds the one policy for outbound HTTP, shared by the gateway and our own requests."""

import asyncio
import contextlib
import errno
import math
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import http_writer
from yarl import URL

from tasks_bridge import limits
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.network import settings
from tasks_bridge.network.keepalive import keep_alive
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.sanitising import sanitise_text

CONNECT_TIMEOUT = 5
# This is below any common server's idle timeout. Reusing a connection just as it closes would fail an agent's call.
_KEEP_ALIVE = 1.5
# These begin the messages of failures that have a fix of their own.
UNTRUSTED, NO_PROXY, NO_CONNECTION = "TLS failed: the certificate", "The proxy", "Can't connect"
# This ends the message of a refusal that nothing shows to be the server's.
MAY_BE_PROXY = "The proxy may have sent this, and not the server"
_LOOK_UP_TIMEOUT, _LOOK_UP_EVERY = 0.5, 60
_is_to_proxy = ContextVar("is_to_proxy", default=False)
MASK = "…"
_LOOKS_RANDOM = re.compile(r"(?<=/)(?:(?=[^/]*\d)[^/]{16,}|[^/]{32,})")
NETWORK_ERRORS = (aiohttp.ClientError, OSError)
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
REDIRECTS = frozenset({301, 302, 303, 307, 308})
_corrected: BoundedCache[URL] = BoundedCache()
_looked_up: BoundedCache[tuple[list[str], float]] = BoundedCache()
_serialize_as_utf8 = http_writer._serialize_headers


def _serialize_headers(status_line: str, headers: Any) -> bytes:
    """aiohttp reads a byte that isn't UTF-8 as a surrogate escape, but drops that escape when it writes a header."""
    checked = _serialize_as_utf8(status_line, headers)
    if "".join(headers.values()).isascii():
        return checked
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="surrogateescape")


# aiohttp has no public way to send a header's bytes as they are.
http_writer._serialize_headers = _serialize_headers


class AddressRefused(OSError):
    pass


def check_address(address: str, *, only_public: bool = False) -> None:
    """Raises AddressRefused for a link-local address, where cloud machines hand out their own credentials.

    With `only_public`, it refuses a private address too.
    """
    ip = settings.address_in(address)
    assert ip
    if settings.is_barred(ip):
        why = "Tasklens never connects to" if settings.is_metadata(ip) else "isn't in TASKLENS_ALLOWED_LINK_LOCAL"
        raise AddressRefused(errno.EACCES, f"{address} is a link-local address that {why}")
    if only_public and not ip.is_global:
        raise AddressRefused(errno.EACCES, f"{address} is a private address, which a public server can't send us to")


def _checked_socket(only_public: bool, address_info: aiohttp.AddrInfoType) -> socket.socket:
    # Checking here, and not at resolution, checks the very address that is used.
    family, kind, protocol, _, address = address_info
    check_address(address[0], only_public=only_public and not _is_to_proxy.get())
    return keep_alive(socket.socket(family, kind, protocol))


async def _addresses_of(host: str) -> list[str]:
    """Behind a proxy, outside names often resolve slowly or not at all, and only the proxy can check them."""
    if settings.address_in(host):
        return [host]
    addresses, looked_up_at = _looked_up.get(host) or ([], -math.inf)
    if time.monotonic() - looked_up_at > _LOOK_UP_EVERY:
        with contextlib.suppress(OSError, UnicodeError):
            found = await asyncio.wait_for(asyncio.get_running_loop().getaddrinfo(host, None), _LOOK_UP_TIMEOUT)
            addresses = [str(address[0]) for *_, address in found]
        _looked_up.remember(host, (addresses, time.monotonic()))
    return addresses


async def _by_proxy(
    only_public: bool, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp's own reading of the environment would cost a thread's turn for each request, and use .netrc too."""
    host = request.url.raw_host or ""
    if proxy := settings.proxy_for(request.url.scheme, host, request.url.port):
        for address in await _addresses_of(host):
            check_address(address, only_public=only_public)
        request.update_proxy(proxy, None, None)
    _is_to_proxy.set(bool(proxy))
    response = await send(request)
    if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED and may_be_from_proxy(response):
        response.close()
        raise aiohttp.ClientHttpProxyError(response.request_info, (), status=response.status)
    return response


def may_be_from_proxy(response: aiohttp.ClientResponse) -> bool:
    """Without TLS there is no tunnel to refuse, so a proxy refuses with a reply. Give it the task's latest response."""
    return _is_to_proxy.get() and response.url.scheme == "http"


def new_session(*, decompress: bool, only_public: bool = False, by_proxy: bool = True) -> aiohttp.ClientSession:
    new_socket = partial(_checked_socket, only_public)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=new_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
        auto_decompress=decompress,
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        middlewares=[partial(_by_proxy, only_public)] if by_proxy and settings.proxies() else [],
        max_line_size=limits.HTTP_HEADER,
        max_field_size=limits.HTTP_HEADER,
        max_headers=limits.HTTP_HEADERS,
    )
    # aiohttp would repeat a GET or DELETE after a dropped connection, and has no public switch for it.
    session._retry_connection = False
    return session


async def request(
    session: aiohttp.ClientSession,
    method: str,
    url: URL,
    headers: Mapping[str, str] | Iterable[tuple[str, str]],
    body: bytes | AsyncIterator[bytes] | None = None,
) -> aiohttp.ClientResponse:
    """Follows no redirect but one that only adds or removes a final slash, which can't lead a credential astray."""
    if isinstance(body, AsyncIterator):
        # A stream can't be sent twice, so it goes where the last small request ended up.
        return await session.request(
            method, _corrected.get(url, url), data=body, headers=headers, allow_redirects=False
        )
    response = await session.request(method, url, data=body, headers=headers, allow_redirects=False)
    if _corrected and response.ok:
        _corrected.take(url)
    if response.status in REDIRECTS:
        target = redirect_target(response)
        # A server behind a proxy often names its own inner address, with http.
        is_here = target.host == url.host or target.scheme == "http"
        if is_here and target.raw_path != url.raw_path and target.raw_path.rstrip("/") == url.raw_path.rstrip("/"):
            response.release()
            corrected = url.with_path(target.raw_path, encoded=True, keep_query=True)
            _corrected.remember(url, corrected)
            response = await session.request(method, corrected, data=body, headers=headers, allow_redirects=False)
    return response


def redirect_target(response: aiohttp.ClientResponse) -> URL:
    """A server behind a TLS proxy doesn't know that it is, so its own host keeps https."""
    asked = response.url
    try:
        target = asked.join(URL(response.headers.get("location", "")))
    except ValueError:
        return asked
    if (asked.scheme, target.scheme, target.host) == ("https", "http", asked.host):
        return target.with_scheme("https").with_port(asked.explicit_port)
    return target


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def network_failure(error: BaseException) -> Failure:
    """Describes a network error without its URL, which may carry a secret."""
    cause: Any = getattr(error, "os_error", error)
    if isinstance(error, TimeoutError):
        message = "The server didn't answer in time"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"{NO_PROXY} refused the connection: HTTP {error.status}"
    elif isinstance(error, aiohttp.ClientProxyConnectionError):
        message = f"{NO_PROXY} can't be reached"
    elif isinstance(error, aiohttp.ClientConnectorCertificateError):
        message = f"{UNTRUSTED} can't be verified: {getattr(error.certificate_error, 'verify_message', '').rstrip('.')}"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        message = "The server's host name doesn't resolve"
    elif isinstance(error, aiohttp.ClientSSLError):
        message = f"TLS failed: {getattr(cause, 'reason', 'no handshake')}"
    elif isinstance(cause, AddressRefused):
        message = str(cause.strerror)
    elif isinstance(error, aiohttp.ClientConnectorError):
        message = f"{NO_CONNECTION}: {os.strerror(cause.errno).lower() if cause.errno else 'no address answered'}"
    elif isinstance(error, aiohttp.ClientResponseError):
        message = "The server's reply isn't valid HTTP"
    else:
        message = "The server closed the connection before it had answered"
    never_connected = isinstance(error, (*_NEVER_CONNECTED, AddressRefused))
    return Failure(Trouble.DOWN, message, may_have_arrived=not never_connected)


def redirect_failure(response: aiohttp.ClientResponse) -> Failure:
    target = masked_url(str(redirect_target(response)))
    return Failure(Trouble.REDIRECTED, f"The server redirects to {target}; set that as its URL if it is right")


def masked_url(url: str) -> str:
    """Returns a URL that is safe to show. Hosted servers put keys in the query or the path, under any name."""
    try:
        parsed = URL(url)
        shown = (parsed.with_user(None) if parsed.absolute else parsed).with_query(None).with_fragment(None)
    except ValueError:
        return "an invalid URL"
    origin, path = str(shown.origin()) if shown.absolute else "", _LOOKS_RANDOM.sub(MASK, shown.raw_path)
    query = "&".join(map(_masked_parameter, parsed.raw_query_string.split("&"))) if parsed.raw_query_string else ""
    return sanitise_text(origin + path + "?" * bool(query) + query, 500)


def _masked_parameter(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    return f"{name}={MASK}" if value else MASK


def hidden_parts(url: str) -> dict[str, list[str]]:
    """Maps each masked segment or parameter of the URL to the real ones that look like it, in order."""
    parsed, parts = URL(url, encoded=True), defaultdict(list)
    for segment in _LOOKS_RANDOM.findall(parsed.raw_path):
        parts[MASK].append(segment)
    for parameter in parsed.raw_query_string.split("&") if parsed.raw_query_string else ():
        parts[_masked_parameter(parameter)].append(parameter)
    return parts
