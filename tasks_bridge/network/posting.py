"""Posts one JSON-RPC message over Streamable HTTP, and reads its reply. It is safe on an agent's session."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import aiohttp
import msgspec
from yarl import URL

from tasks_bridge import limits
from tasks_bridge.network import http
from tasks_bridge.protocol import versions
from tasks_bridge.protocol.credentials import SESSION_HEADER, combined, with_cookies
from tasks_bridge.protocol.facts import Failure, Trouble
from tasks_bridge.protocol.failures import failure_in, retry_after
from tasks_bridge.protocol.framing import Frame, SseFramer, framer_for
from tasks_bridge.protocol.jsontext import Json, member, parse_messages

TIMEOUT = 10.0
# Waiting this long for a stream to end after its reply lets the connection be reused.
_STREAM_END = 0.05
# We pause this long before resuming a stream, unless the server names a pause.
_RESUME_AFTER = 0.25
_NOT_FOR_RESUMING = ("accept", "content-type", "content-length", "last-event-id")


@dataclass(slots=True)
class Reply:
    asked_at: datetime
    at: datetime
    failure: Failure | None = None
    message: Json = field(default_factory=dict)
    whole: bool = True
    status: int = 0
    session: str = ""
    location: str = ""
    challenge: str = ""
    set_cookies: list[str] = field(default_factory=list)
    # This is the URL that answered, whose final slash may differ from the one that was asked.
    url: URL | None = None

    @property
    def result(self) -> Json:
        return member(self.message, "result")


@dataclass(slots=True)
class _Stream:
    """Holds what is needed to resume a reply's stream."""

    last_event_id: str = ""
    retry: float | None = None


async def post(
    session: aiohttp.ClientSession,
    url: URL,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    request_id: object,
    timeout_seconds: float = TIMEOUT,
) -> Reply:
    """Sends a message and reads the reply to it, which may come on a resumed stream."""
    sent, now = combined(headers), datetime.now(UTC)
    reply, stream = Reply(now, now), _Stream()
    try:
        async with asyncio.timeout(timeout_seconds):
            async with await http.request(session, "POST", url, sent, body) as response:
                reply.url, reply.status = response.url, response.status
                reply.session = response.headers.get(SESSION_HEADER, "")
                await _read(response, reply, stream, request_id, SESSION_HEADER in sent)
            if not versions.is_sessionless(sent.get("mcp-protocol-version", "")):
                await _resume(session, sent, reply, stream, request_id)
    except (*http.NETWORK_ERRORS, ValueError) as error:
        if not reply.message:
            reply.failure = http.network_failure(error)
    if reply.failure and stream.last_event_id and not reply.message:
        reply.failure = msgspec.structs.replace(reply.failure, may_have_arrived=True)
    reply.at = datetime.now(UTC)
    return reply


async def _resume(
    session: aiohttp.ClientSession, sent: dict[str, str], reply: Reply, stream: _Stream, request_id: object
) -> None:
    """2025-11-25, "Resumability and Redelivery": a server may send an event id, close the stream, and reply later."""
    while stream.last_event_id and not reply.message:
        assert reply.url
        await asyncio.sleep(max(stream.retry or 0, _RESUME_AFTER))
        headers = {name: value for name, value in sent.items() if name not in _NOT_FOR_RESUMING}
        headers |= {"accept": "text/event-stream", "last-event-id": stream.last_event_id}
        headers |= {SESSION_HEADER: reply.session} if reply.session else {}
        async with await http.request(session, "GET", reply.url, with_cookies(headers, reply.set_cookies)) as response:
            if response.status != 200:
                message = (
                    f"The server closed the stream before its reply, and refused to resume: HTTP {response.status}"
                )
                reply.failure = Failure(Trouble.GARBLED, message)
                return
            await _read(response, reply, stream, request_id, SESSION_HEADER in sent)


async def _read(
    response: aiohttp.ClientResponse, reply: Reply, stream: _Stream, request_id: object, in_session: bool
) -> None:
    reply.challenge = ", ".join(response.headers.getall("www-authenticate", ()))
    reply.set_cookies += response.headers.getall("set-cookie", ())
    if 300 <= response.status < 400:
        reply.location = str(http.redirect_target(response))
        reply.failure = http.redirect_failure(response)
        return
    if request_id is None and response.status < 300:
        return
    framer = framer_for(response.headers.get("content-type", ""), limits.POLLED_MESSAGE)
    frames: list[Frame] = []
    while not reply.message:
        chunk = await _next_chunk(response, stream)
        frames = framer.feed(chunk) if chunk else framer.finish()
        _take_reply(frames, reply, request_id)
        if isinstance(framer, SseFramer) and response.status == 200:
            # An event that was cut off must be sent again, so its id doesn't count.
            ids = [frame.event_id for frame in frames if frame.event_id and chunk]
            stream.last_event_id, stream.retry = (ids or [stream.last_event_id])[-1], framer.retry or stream.retry
        if not chunk:
            break
    reply.failure = failure_in(
        response.status, reply.message, frames[-1].data if frames else b"", in_session=in_session
    )
    is_from_server = reply.challenge or (reply.failure and reply.failure.error)
    if reply.failure and response.status == 403 and not is_from_server and http.may_be_from_proxy(response):
        message = f"{reply.failure.message.removesuffix('.')}. {http.MAY_BE_PROXY}"
        reply.failure = msgspec.structs.replace(reply.failure, message=message)
    if reply.failure and (wait := retry_after(response.headers.get("retry-after", ""), datetime.now(UTC))):
        reply.failure = msgspec.structs.replace(reply.failure, retry_after=wait)
    if reply.message and not response.content.is_eof():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(response.content.wait_eof(), _STREAM_END)


async def _next_chunk(response: aiohttp.ClientResponse, stream: _Stream) -> bytes:
    try:
        return await response.content.readany()
    except aiohttp.ClientError:
        # A cut stream that can be resumed is treated as one that has ended.
        if stream.last_event_id:
            return b""
        raise


def _take_reply(frames: list[Frame], reply: Reply, request_id: object) -> None:
    for frame in frames:
        for message in parse_messages(frame.data, whole=frame.whole) or ():
            # Errors often come with a null or made-up id, and a very large reply may have its id at the end.
            is_ours = message.get("id") in (request_id, str(request_id), None) or "error" in message
            if is_ours and ("result" in message or "error" in message):
                reply.message, reply.whole = message, frame.whole
                return
