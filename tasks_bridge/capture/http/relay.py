"""Carries one HTTP exchange between an agent and a server: same bytes, as they arrive, no retries."""

import asyncio
from collections.abc import AsyncIterator, Awaitable

import aiohttp

from tasks_bridge.capture.holder import LATE_REPLY_WAIT
from tasks_bridge.capture.http import headers
from tasks_bridge.capture.http.downstream import Downstream, Fields
from tasks_bridge.capture.http.exchange import Exchange
from tasks_bridge.capture.http.journal_writer import LONGEST_WAIT
from tasks_bridge.capture.http.observer import HttpObserver
from tasks_bridge.capture.http.replies import Message, Receive, Send, send_error
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.network import http
from tasks_bridge.protocol import cancelling, facts
from tasks_bridge.protocol.calls import OpenCall
from tasks_bridge.protocol.jsontext import Json, dump
from tasks_bridge.protocol.snapshots import wire_id_of

Body = bytes | AsyncIterator[bytes] | None


class Relay:
    def __init__(
        self,
        exchange: Exchange,
        observer: HttpObserver,
        shared: SharedState,
        receive: Receive,
        send: Send,
    ) -> None:
        self.exchange, self.observer, self.downstream = exchange, observer, Downstream(send)
        self.is_open_ended = self.is_lasting = self.is_active = False
        # A cancel holds this lock, so that its answer never crosses a piece of the server's reply.
        self.turn = asyncio.Lock()
        # These are the headers that the server gets, with any credential that was lent.
        self.fields: list[tuple[str, str]] = []
        self._shared, self._receive, self._send = shared, receive, send
        self._cancel_scope = asyncio.Timeout(None)
        self._watcher: asyncio.Task[None] | None = None
        self._has_request = self._agent_left = False
        self._why_cut = ""
        self._refusals: list[Json] = []

    async def run(self, session: aiohttp.ClientSession, fields: list[tuple[str, str]], answers: list[Json]) -> None:
        """`answers` are ours, to the calls that a block took out of the agent's batch."""
        self.fields, self._refusals = fields, answers
        first = await self._receive()
        if first["type"] != "http.request":
            return
        try:
            async with self._cancel_scope:
                self.is_active = True
                body = self._stream_request(first) if first.get("more_body") else self._take(first) or None
                if await self._answered_for_cancel():
                    return
                try:
                    response = await self._request(session, body)
                except (*http.NETWORK_ERRORS, ValueError) as error:
                    # aiohttp's frames refer to the error, so its traceback would keep ours, and the payload.
                    await self._fail(http.network_failure(error.with_traceback(None)), body)
                    return
                async with response:
                    await self._forward(response)
        except http.NETWORK_ERRORS:
            # Either side hung up. Returning before the reply is complete drops the agent's connection too,
            # so that a cut reply never passes for a whole one.
            if self._why_cut:
                await self._send_error(f"{self._why_cut} before the server answered. The call may have run.")
        finally:
            self.is_active = False
            if self._watcher:
                self._watcher.cancel()
                # A cancelled task refers back to us, which would keep the payloads until the next garbage collection.
                self._watcher = None
            self.observer.ended(self._why_cut, agent_left=self._agent_left)
            if self.observer.reading:
                await self.observer.catch_up()

    def _request(self, session: aiohttp.ClientSession, body: Body) -> Awaitable[aiohttp.ClientResponse]:
        method, url = self.exchange.method, self.exchange.url
        return session.request(method, url, data=body, headers=self.fields, allow_redirects=False)

    async def _fields_for_agent(self, response: aiohttp.ClientResponse) -> Fields | None:
        """Returns None if the agent has had an error in place of this reply."""
        return headers.end_to_end(response.raw_headers)

    def watch(self) -> None:
        """Starts watching for the agent to disconnect. Most exchanges are over before that is worth an asyncio task."""
        self.is_lasting = True
        if self.is_active and self._has_request and not self._watcher and not self.downstream.is_over:
            self._watcher = asyncio.create_task(self._watch_agent())

    def hang_up(self, why: str = "") -> None:
        """Ends the exchange. `why` is sent to the agent, if it is still connected."""
        if self.is_active and not self._cancel_scope.expired():
            self._why_cut = why
            self._cancel_scope.reschedule(0)

    def linger(self) -> None:
        """Goes on reading the server's reply for a while, though the agent has had ours."""
        self.is_open_ended = True
        if self.is_active and self._cancel_scope.when() is None:
            self._cancel_scope.reschedule(asyncio.get_running_loop().time() + LATE_REPLY_WAIT)

    async def record(self) -> None:
        """Returns once the journal has all that the agent is about to learn."""
        observer = self.observer
        if observer.reading:
            await observer.catch_up()
        if observer.must_flush:
            observer.must_flush = False
            await self._shared.journal.flush()

    async def _record_reply(self) -> None:
        """A task's large result goes on to the agent if redacting it takes long. It is recorded all the same."""
        observer = self.observer
        if observer.reading and observer.may_fall_behind:
            try:
                async with asyncio.timeout_at(observer.reading_since + LONGEST_WAIT):
                    await observer.catch_up()
            except TimeoutError:
                return
        await self.record()

    async def send_answer(self, call: OpenCall) -> None:
        answer, call.unsent_answer = call.unsent_answer, b""
        conversation = self.observer.conversation
        await self._send_refusals()
        if self.exchange.method == "GET" and not self.downstream.has_started:
            await self.downstream.start_stream()
        conversation.stop_waiting(call)
        await self.downstream.answer(
            call.request.key, answer, is_last=not conversation.expects_reply, decoder=self.observer.reply_decoder
        )

    async def _send_refusals(self) -> None:
        """Sending them settles the reply's status, so they wait for the server's: a 401 must reach the agent."""
        refusals, self._refusals = self._refusals, []
        for each in refusals:
            await self.downstream.answer(wire_id_of(each["id"]), dump(each).encode(), is_last=False, decoder=None)

    def _take(self, message: Message) -> bytes:
        chunk: bytes = message.get("body", b"")
        self._has_request = last = not message.get("more_body")
        self.observer.request_chunk(chunk, last)
        if last and self.observer.conversation.calls:
            self._hold_calls()
        if self.is_lasting:
            self.watch()
        return chunk

    def _hold_calls(self) -> None:
        for call in self.observer.conversation.calls.values():
            call.resumed()
        self._shared.holder.hold(self.observer, self, self.observer.request_scope)

    async def _refuse_if_cancelled(self, retry: OpenCall) -> None:
        """Its call may have been cancelled at the question: here, on another node, or before a restart."""
        observer, holder, key = self.observer, self._shared.holder, retry.retries
        caller = (observer.server, self.exchange.agent)
        cancel = holder.take_refusal(key, *caller)
        cancel = cancel or await self._shared.stored_refusal(*caller, key, holder.asked_at(key, *caller))
        if cancel and retry.is_open and not retry.is_shown:
            holder.release(retry)
            retry.continue_cancelled(cancel.birth)
            retry.unsent_answer = cancelling.reply_to_agent(retry.request, observer.conversation.version, cancel)
            observer.report_calls(retry.refused)

    async def _answered_for_cancel(self) -> bool:
        """Answers the calls that were cancelled while the agent had no stream open. Returns True if none is left."""
        for call in self.observer.conversation.calls.values():
            if (
                call.retries
                and self.exchange.method == "POST"
                and not self.observer.conversation.awaits_other_than(call)
            ):
                await self._refuse_if_cancelled(call)
            if call.unsent_answer:
                await self.send_answer(call)
        return self.downstream.is_over

    async def _stream_request(self, message: Message) -> AsyncIterator[bytes]:
        while message["type"] == "http.request":
            chunk = self._take(message)
            if await self._answered_for_cancel():
                break
            yield chunk
            if not message.get("more_body"):
                return
            message = await self._receive()
        self._agent_left = True
        self.hang_up()
        raise ConnectionAbortedError

    async def _watch_agent(self) -> None:
        await self._receive()
        # The end of our own reply is reported as a disconnect too.
        if not self.downstream.is_over:
            self._agent_left = True
            self.hang_up()

    async def _fail(self, failure: facts.Failure, body: object = None) -> None:
        if isinstance(body, AsyncIterator) and not failure.may_have_arrived:
            # Only the whole request shows which call has failed.
            async for _ in body:
                pass
        async with self.turn:
            self.observer.unreachable(failure)
            await self.record()
            await self._send_error(f"server '{self.exchange.upstream.name}' isn't available. {failure.message}.")

    async def _send_error(self, message: str) -> None:
        if not self.downstream.has_started:
            self.downstream.has_started = self.downstream.is_over = True
            await send_error(self._send, 502, message, self.observer.conversation.request_id)

    async def _forward(self, response: aiohttp.ClientResponse) -> None:
        observer, downstream, content = self.observer, self.downstream, response.content
        if (fields := await self._fields_for_agent(response)) is None:
            return
        async with self.turn:
            observer.reply_started(response.status, response.headers)
            is_stream = response.method == "GET" and response.content_type == "text/event-stream"
            self.is_open_ended |= is_stream or observer.conversation.is_listening
            if self._refusals and response.ok:
                await self._send_refusals()
            if last := content.is_eof():
                # A reply that has come whole is recorded first, so that its head and body go out together.
                observer.reply_chunk(chunk := content.read_nowait(), last)
                await self._record_reply()
            await downstream.start(response.status, fields)
            if last:
                await self._pass_on(chunk, last)
        while not last:
            chunk = content.read_nowait() or await content.readany()
            last = content.at_eof()
            async with self.turn:
                observer.reply_chunk(chunk, last)
                await self._record_reply()
                await self._pass_on(chunk, last)

    async def _pass_on(self, chunk: bytes, last: bool) -> None:
        downstream = self.downstream
        await downstream.forward(chunk, last)
        if downstream.is_taken_apart and not self.observer.conversation.expects_reply:
            # A server may never reply to the cancelled call of a batch, and so never end its stream.
            await downstream.end()
            self.linger()
