"""Carries one HTTP exchange between an agent and a server: same bytes, as they arrive, no retries."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import aiohttp

from tasks_bridge.capture.http import headers
from tasks_bridge.capture.http.exchange import Exchange, Upstream
from tasks_bridge.capture.http.journal_writer import JournalWriter
from tasks_bridge.capture.http.observer import HttpObserver
from tasks_bridge.capture.http.replies import Message, Receive, Send, send_error
from tasks_bridge.network import http
from tasks_bridge.protocol.facts import Failure

Fields = list[tuple[bytes, bytes]]
# This callback takes a server, our origin, and a 401's or 403's status and headers. It returns the headers to pass on.
RewriteChallenge = Callable[[Upstream, str, int, Fields], Awaitable[Fields]]


class Relay:
    def __init__(
        self,
        exchange: Exchange,
        observer: HttpObserver,
        journal: JournalWriter,
        rewrite_challenge: RewriteChallenge,
        receive: Receive,
        send: Send,
    ) -> None:
        self.observer = observer
        self.is_open_ended = self.is_lasting = False
        self._exchange, self._journal, self._rewrite_challenge = exchange, journal, rewrite_challenge
        self._receive, self._send = receive, send
        self._cancel_scope = asyncio.Timeout(None)
        self._watcher: asyncio.Task[None] | None = None
        self._active = self._has_request = self._has_replied = False
        self._why_cut = ""

    async def run(self, session: aiohttp.ClientSession, fields: list[tuple[str, str]]) -> None:
        method, url = self._exchange.method, self._exchange.url
        first = await self._receive()
        if first["type"] != "http.request":
            return
        try:
            async with self._cancel_scope:
                self._active = True
                body = self._stream_request(first) if first.get("more_body") else self._take(first) or None
                try:
                    response = await http.request(session, method, url, fields, body)
                except (*http.NETWORK_ERRORS, ValueError) as error:
                    await self._fail(http.network_failure(error))
                    return
                async with response:
                    await self._forward(response)
        except http.NETWORK_ERRORS:
            # Either side hung up. Returning before the reply is complete drops the agent's connection too,
            # so that a cut reply never passes for a whole one.
            if self._why_cut and not self._has_replied:
                message = f"{self._why_cut} before the server answered. The call may have run."
                await send_error(self._send, 502, message, self.observer.conversation.request_id)
        finally:
            self._active = False
            if self._watcher:
                self._watcher.cancel()
            self.observer.ended()

    def watch(self) -> None:
        """Starts watching for the agent to disconnect. Most exchanges are over before that is worth an asyncio task."""
        self.is_lasting = True
        if self._active and self._has_request and not self._watcher:
            self._watcher = asyncio.create_task(self._watch_agent())

    def hang_up(self, why: str = "") -> None:
        """Ends the exchange. `why` is sent to the agent, if it is still connected."""
        if self._active and not self._cancel_scope.expired():
            self._why_cut = why
            self._cancel_scope.reschedule(0)

    def _take(self, message: Message) -> bytes:
        chunk: bytes = message.get("body", b"")
        last = not message.get("more_body")
        self.observer.request_chunk(chunk, last)
        self._has_request = last
        if self.is_lasting:
            self.watch()
        return chunk

    async def _stream_request(self, message: Message) -> AsyncIterator[bytes]:
        while message["type"] == "http.request":
            yield self._take(message)
            if not message.get("more_body"):
                return
            message = await self._receive()
        self.hang_up()
        raise ConnectionAbortedError

    async def _watch_agent(self) -> None:
        await self._receive()
        self.hang_up()

    async def _fail(self, failure: Failure) -> None:
        self.observer.unreachable(failure)
        message = f"server '{self._exchange.upstream.name}' isn't available. {failure.message}."
        await send_error(self._send, 502, message, self.observer.conversation.request_id)

    async def _forward(self, response: aiohttp.ClientResponse) -> None:
        observer, content = self.observer, response.content
        upstream, origin = self._exchange.upstream, self._exchange.origin
        if response.status in http.REDIRECTS:
            # Following a redirect would take the agent, and its key, past us.
            await self._fail(http.redirect_failure(response))
            return
        observer.reply_started(response.status, response.headers)
        self.is_open_ended = response.method == "GET" or observer.conversation.is_listening
        fields = headers.to_agent(response.raw_headers, upstream.name, is_secure=origin.startswith("https:"))
        if response.status in (401, 403):
            fields = await self._rewrite_challenge(upstream, origin, response.status, fields)
        self._has_replied = True
        await self._send({"type": "http.response.start", "status": response.status, "headers": fields})
        last = False
        while not last:
            chunk = content.read_nowait() or await content.readany()
            last = content.at_eof()
            observer.reply_chunk(chunk, last)
            if observer.reading:
                await observer.catch_up()
            if observer.must_sync:
                observer.must_sync = False
                await self._journal.sync()
            await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})
