"""One JSON-RPC request over Streamable HTTP or through `tasklens wrap`. It is safe on an agent's session."""

import asyncio
import contextlib
import email.utils
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime

import aiohttp
import msgspec
from yarl import URL

from tasks_bridge import VERSION, limits
from tasks_bridge.access import STDIO, Access
from tasks_bridge.client import http, switchboard
from tasks_bridge.protocol import requests
from tasks_bridge.protocol.credentials import SESSION_HEADER, hiding
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.failures import failure_in
from tasks_bridge.protocol.framing import Frame, framer_for
from tasks_bridge.protocol.jsontext import Json, member, parse_messages
from tasks_bridge.protocol.snapshots import number

TIMEOUT = 10.0
# Waiting this long for a stream to end after its reply lets the connection be reused.
_STREAM_END = 0.05


@dataclass(slots=True)
class Reply:
    asked_at: datetime
    at: datetime
    failure: Failure | None = None
    message: Json = field(default_factory=dict)
    whole: bool = True
    session: str = ""
    location: str = ""
    challenge: str = ""

    @property
    def result(self) -> Json:
        return member(self.message, "result")


async def call(
    session: aiohttp.ClientSession,
    access: Access,
    method: str,
    params: Json,
    *,
    patience: float = TIMEOUT,
    extra_headers: dict[str, str] | None = None,
) -> Reply:
    # Random, because reusing an id that the agent has in flight would take its reply.
    request_id = None if method.startswith("notifications/") else f"tasklens-{random.getrandbits(96):024x}"
    headers, body = requests.build(access.version, request_id, method, params, access.capabilities)
    headers = {"user-agent": f"tasklens/{VERSION}", **access.headers, **(extra_headers or {}), **headers}
    now = datetime.now(UTC)
    reply = Reply(now, now)
    if access.url.startswith(STDIO):
        return await _through_wrap(access.url.removeprefix(STDIO), str(request_id), body, patience, reply)
    try:
        async with (
            asyncio.timeout(patience),
            session.post(URL(access.url, encoded=True), data=body, headers=headers, allow_redirects=False) as response,
        ):
            await _read(response, reply, request_id, bool(access.session))
    except (*http.NETWORK_ERRORS, ValueError) as error:
        if not reply.message:
            reply.failure = http.network_failure(error)
    reply.at, reply.failure = datetime.now(UTC), reply.failure and hiding(reply.failure, access.headers)
    return reply


async def _through_wrap(link: str, request_id: str, body: bytes, patience: float, reply: Reply) -> Reply:
    try:
        async with asyncio.timeout(patience):
            line, reply.whole = await switchboard.ask(link, request_id, body)
    except switchboard.NotConnected:
        reply.failure = Failure(Trouble.DOWN, "Its “tasklens wrap” isn't connected: that machine may be asleep or off")
    except OSError as error:
        reply.failure = http.network_failure(error)
    else:
        reply.message = next(iter(parse_messages(line, whole=reply.whole) or ()), {})
        reply.failure = failure_in(200, reply.message, line)
    reply.at = datetime.now(UTC)
    return reply


async def end_session(session: aiohttp.ClientSession, access: Access) -> Failure | None:
    """Only ever for an agent that asked for it."""
    headers = {"user-agent": f"tasklens/{VERSION}", **access.headers, "mcp-protocol-version": access.version}
    try:
        async with (
            asyncio.timeout(TIMEOUT),
            session.delete(URL(access.url, encoded=True), headers=headers, allow_redirects=False) as response,
        ):
            return None if response.status < 300 else failure_in(response.status, None, in_session=True)
    except (*http.NETWORK_ERRORS, ValueError) as error:
        return http.network_failure(error)


async def read_reply(response: aiohttp.ClientResponse, request_id: object) -> Reply:
    """For a request that somebody else wrote."""
    reply = Reply(datetime.now(UTC), datetime.now(UTC))
    await _read(response, reply, request_id, in_session=False)
    return reply


async def _read(response: aiohttp.ClientResponse, reply: Reply, request_id: object, in_session: bool) -> None:
    reply.session = response.headers.get(SESSION_HEADER, "")
    reply.challenge = response.headers.get("www-authenticate", "")
    if 300 <= response.status < 400:
        reply.location = str(response.url.join(URL(response.headers.get("location", ""))))
        reply.failure = http.redirect_failure(reply.location)
        return
    if request_id is None and response.status < 300:
        return
    framer = framer_for(response.headers.get("content-type", ""), limits.POLLED_MESSAGE)
    frames: list[Frame] = []
    while not reply.message:
        chunk = await response.content.readany()
        frames = framer.feed(chunk) if chunk else framer.finish()
        _take_reply(frames, reply, request_id)
        if not chunk:
            break
    reply.failure = failure_in(
        response.status, reply.message, frames[-1].data if frames else b"", in_session=in_session
    )
    if reply.failure and (wait := _retry_after(response.headers.get("retry-after", ""))):
        reply.failure = msgspec.structs.replace(reply.failure, retry_after=wait)
    if not response.content.is_eof():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(response.content.wait_eof(), _STREAM_END)


def _take_reply(frames: list[Frame], reply: Reply, request_id: object) -> None:
    for frame in frames:
        for message in parse_messages(frame.data, whole=frame.whole) or ():
            # Errors often come with a null or made-up id, and a very large reply may have its id at the end.
            is_ours = message.get("id") in (request_id, None) or "error" in message
            if is_ours and ("result" in message or "error" in message):
                reply.message, reply.whole = message, frame.whole
                return


def _retry_after(value: str) -> float | None:
    seconds = number(value)
    if seconds is None:
        with contextlib.suppress(ValueError, TypeError):
            seconds = (email.utils.parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    return seconds if seconds and seconds > 0 else None
