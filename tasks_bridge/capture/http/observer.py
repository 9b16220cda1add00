"""Feeds an Observer the chunks of one HTTP exchange, and journals what they show. It never fails the exchange."""

import asyncio
import logging
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial, wraps
from itertools import dropwhile
from typing import Concatenate, ParamSpec

import msgspec
from multidict import CIMultiDictProxy

from tasks_bridge import limits
from tasks_bridge.capture.http.decoding import Decoder, Unreadable, decoder_for
from tasks_bridge.capture.http.exchange import Exchange
from tasks_bridge.capture.http.offloading import offload
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.capture.observations import Caller, Observation
from tasks_bridge.capture.observer import Observer, read_frame
from tasks_bridge.protocol import credentials, facts
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.facts import AnyFact, Failure
from tasks_bridge.protocol.failures import failure_in, retry_after
from tasks_bridge.protocol.framing import Frame, JsonFramer, SseFramer, framer_for
from tasks_bridge.protocol.jsontext import parse_messages

logger = logging.getLogger(__name__)
Arguments = ParamSpec("Arguments")

_CONTACT_EVERY = 5.0
_EARLY_PARSES = 4
# Redacting this many bytes takes a few milliseconds. More is read on another thread, so that other agents don't wait.
_MOST_READ_ON_THE_LOOP = 16 * limits.KIB


def _guarded_step(
    step: Callable[Concatenate["HttpObserver", Arguments], None],
) -> Callable[Concatenate["HttpObserver", Arguments], None]:
    @wraps(step)
    def guarded(observer: "HttpObserver", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if observer.reading:
            observer.postponed.append(partial(guarded, observer, *args, **kwargs))
            return
        try:
            step(observer, *args, **kwargs)
        except Exception as error:
            observer.give_up(error)

    return guarded


class HttpObserver(Observer):
    def __init__(self, shared: SharedState, exchange: Exchange) -> None:
        # This is set when the agent is about to learn something that must not be lost.
        self.must_sync = False
        # While another thread reads a large reply, later steps wait for their turn.
        self.reading: asyncio.Task[None] | None = None
        self.postponed: list[Callable[[], None]] = []
        self._shared, self._exchange, self._agent = shared, exchange, exchange.agent
        server = exchange.upstream.id
        self._headers = named = dict(exchange.fields)
        self._lasting = credentials.lasting_headers(exchange.fields)
        self._session = named.get(credentials.SESSION_HEADER, "")
        resumed = (
            shared.resumable.get((server, self._session, named["last-event-id"])) if "last-event-id" in named else None
        )
        conversation = resumed or Conversation(
            named.get("mcp-protocol-version", ""), named.get("traceparent", ""), in_session=bool(self._session)
        )
        super().__init__(conversation, shared.repeats, server)
        self._request = JsonFramer(limits.OBSERVED_MESSAGE)
        self._request_decoder: Decoder | None = None
        self._reply: JsonFramer | SseFramer | None = None
        self._reply_decoder: Decoder | None = None
        self._status, self._is_refusal = 0, False
        self._early_parses = _EARLY_PARSES
        self._ran_inline: facts.RanInline | None = None
        self._awaited: list[facts.AgentWaiting] = []
        self._cookies: tuple[str, ...] = ()
        self._retry_after: float | None = None
        # This holds the session's fingerprint while the exchange is that session's stream of notifications.
        self._listening = ""

    @property
    def _caller(self) -> Caller:
        return self._shared.identify(self._exchange, self._lasting, self._session, self._cookies, self.conversation)

    def caller_of(self, fact: AnyFact) -> Hashable:
        return (self._agent, fact.client or self._session) if isinstance(fact, facts.RanInline) else self._caller

    @_guarded_step
    def request_chunk(self, chunk: bytes, last: bool) -> None:
        self._request_decoder = self._request_decoder or decoder_for(self._headers.get("content-encoding", ""))
        for piece in self._request_decoder.decode(chunk) if self._request_decoder else (chunk,):
            self._request.feed(piece)
        for frame in self._request.finish() if last else ():
            self.conversation.size += len(frame.data)
            messages, unread = read_frame(frame, must_be_json=True)
            if unread:
                self._report(unread)
            for message in messages:
                for fact in self.conversation.from_agent(message, whole=frame.whole):
                    if isinstance(fact, facts.RanInline):
                        self._ran_inline = fact
                    else:
                        self._report([fact])
        if last:
            self._request = JsonFramer(0)
            self.still_waiting()

    @_guarded_step
    def still_waiting(self, *, is_overdue: bool = False) -> None:
        self._awaited = self.waiting(still=True, is_overdue=is_overdue)
        if self._awaited:
            self._report(self._awaited)

    @_guarded_step
    def session_held(self) -> None:
        self._report([facts.SessionHeld()])

    @_guarded_step
    def unreachable(self, failure: Failure) -> None:
        self._contacted(failure)

    @_guarded_step
    def reply_started(self, status: int, headers: "CIMultiDictProxy[str]") -> None:
        self._status, method, content_type = status, self._exchange.method, headers.get("content-type", "")
        self._cookies = tuple(headers.getall("set-cookie", ()))
        if not self._session and (session := headers.get(credentials.SESSION_HEADER)):
            self._session = session
            self._note_owner(self._caller.session)
        self._is_refusal = status >= 400 or (
            method == "POST" and content_type.startswith("text/html") and status != 202
        )
        if self._is_refusal:
            self._retry_after = retry_after(headers.get("retry-after", ""), datetime.now(UTC))
        elif method == "POST" or "html" not in content_type:
            self._contacted(None)
        if status < 300 and method == "DELETE" and self._session:
            self._report([facts.SessionClosed()])
        if status == 200 and method == "GET" and self._session:
            self._listening = self._caller.session
            self._shared.listeners.opened(self._server, self._listening)
        if status < 300 and self._ran_inline:
            self._journal([self._ran_inline])
        self._reply_decoder = decoder_for(headers.get("content-encoding", ""))
        self._reply = framer_for(content_type, limits.OBSERVED_MESSAGE)

    @_guarded_step
    def reply_chunk(self, chunk: bytes, last: bool) -> None:
        if (framer := self._reply) is None:
            return
        frames, piece = [], b""
        for piece in self._reply_decoder.decode(chunk) if self._reply_decoder else (chunk,):
            frames += framer.feed(piece)
        if last or (isinstance(framer, JsonFramer) and self._is_complete(framer, piece)):
            frames += framer.finish()
            self._reply = None
        if frames:
            self._read_frames(frames)
        if self._is_refusal and self._reply is None:
            self._refused(frames[-1].data if frames else b"")

    @_guarded_step
    def ended(self) -> None:
        if self._listening:
            self._shared.listeners.closed(self._server, self._listening)
        if self._reply:
            self.reply_chunk(b"", True)
        self._stop_waiting()

    @_guarded_step
    def _stop_waiting(self) -> None:
        # A poll that got no answer shows all the same that its agent is there.
        if asked := {fact.wire_id for fact in (*self._awaited, *self.waiting(still=False, is_overdue=True))}:
            self._report(facts.AgentWaiting(wire_id, still=False) for wire_id in asked)

    async def catch_up(self) -> None:
        """Returns once all that the observer was given has been read. The reading goes on if the agent hangs up."""
        while self.reading:
            await asyncio.shield(self.reading)

    def give_up(self, error: Exception) -> None:
        self._reply, self._request = None, JsonFramer(0)
        if not isinstance(error, Unreadable):
            logger.warning("Couldn't observe an exchange, which was forwarded all the same", exc_info=error)
        cause = str(error) if isinstance(error, Unreadable) else facts.UNREADABLE
        now, caller = datetime.now(UTC), Caller(self._agent, "")
        self._shared.journal.append([Observation(self._server, facts.Unobserved(cause), now, now, caller)])

    @_guarded_step
    def _refused(self, body: bytes) -> None:
        """Only the body tells an MCP server that refuses a request from a URL that has none."""
        message = next(iter(parse_messages(body) or ()), None) if len(body) < limits.MESSAGE_HEAD else None
        failure = failure_in(self._status, message, body, in_session=credentials.SESSION_HEADER in self._headers)
        # A server need not offer a GET stream, or let clients end sessions, and may say so with any status.
        if failure and (self._exchange.method == "POST" or failure.kind is facts.Trouble.RATE_LIMITED):
            # The body may quote the request, and a server's health is shown to everybody.
            self._contacted(Failure(failure.kind, f"HTTP {self._status}" if self._status >= 400 else failure.message))
        if self._status >= 400:
            self._report(self.conversation.failed(self._status, body))

    def _is_complete(self, framer: JsonFramer, piece: bytes) -> bool:
        """An agent may act on a JSON reply as soon as it closes, though the server hasn't ended the body."""
        if not self._early_parses or not piece.rstrip().endswith((b"}", b"]")):
            return False
        self._early_parses -= 1
        return any(f.whole and self.conversation.may_matter(f.data) and parse_messages(f.data) for f in framer.finish())

    def _read_frames(self, frames: list[Frame]) -> None:
        conversation = self.conversation
        for frame in frames:
            if frame.event_id and conversation.expects_reply:
                key = (self._server, self._session, frame.event_id)
                self._shared.resumable.remember(key, conversation, conversation.size)
        # A frame can make the next ones matter, so only the leading frames are dropped before any is read.
        frames = list(dropwhile(lambda frame: not self._may_matter(frame), frames))
        # A reply that makes a task has the request's arguments redacted too.
        if frames and conversation.size + sum(len(frame.data) for frame in frames) > _MOST_READ_ON_THE_LOOP:
            self.reading = asyncio.create_task(self._read_on_a_thread(frames))
        elif frames:
            self._journal(self._facts_in(frames))

    def _may_matter(self, frame: Frame) -> bool:
        return bool(frame.data) and (self.conversation.may_matter(frame.data) or not frame.whole)

    async def _read_on_a_thread(self, frames: list[Frame]) -> None:
        try:
            self._journal(await offload(lambda: list(self._facts_in(frames))))
        except Exception as error:
            self.give_up(error)
        self.reading, steps, self.postponed = None, self.postponed, []
        for step in steps:
            step()

    def _facts_in(self, frames: list[Frame]) -> Iterator[AnyFact]:
        privacy = self._exchange.upstream.privacy
        for frame in filter(self._may_matter, frames):
            messages, unread = read_frame(frame, must_be_json=self._status < 400)
            yield from unread
            for message in messages:
                yield from map(privacy.apply, self.conversation.from_server(message, self._status, whole=frame.whole))

    def _note_owner(self, *what: str) -> None:
        if self._exchange.upstream.lent_to:
            self._shared.owners.remember((self._server, *what), self._agent)

    def _contacted(self, failure: Failure | None) -> None:
        repeats, trouble = self._shared.repeats, failure and failure.kind
        subject = (self._server, self._agent, hash(credentials.identity_in(self._lasting)))
        # A change for the server as a whole is reported too, whatever this caller last reported.
        has_changed = repeats.is_new_state(("health", self._server), trouble in facts.OUTAGES, math.inf)
        if repeats.is_new_state(subject, trouble, _CONTACT_EVERY) or has_changed:
            self._report([facts.Contacted(failure)])

    def _report(self, found: Iterable[AnyFact]) -> None:
        self._journal(map(self._exchange.upstream.privacy.apply, found))

    def _journal(self, found: Iterable[AnyFact]) -> None:
        observations = []
        for fact, asked_at, at in self.worth_reporting(found):
            if isinstance(fact, facts.Created):
                self._note_owner(self._caller.session, fact.wire_id)
            if failure := getattr(fact, "failure", None):
                failure = msgspec.structs.replace(failure, retry_after=self._retry_after)
                fact = msgspec.structs.replace(fact, failure=credentials.redact_failure(failure, self._headers))
            observations.append(Observation(self._server, fact, asked_at, at, self._caller))
            self.must_sync |= _must_be_durable(fact)
        if observations:
            self._shared.journal.append(observations)
            if self._session and any(isinstance(observation.fact, facts.Created) for observation in observations):
                self._shared.listeners.repeat(self._server, self._caller.session)


def _must_be_durable(fact: AnyFact) -> bool:
    """Returns whether the fact can't be read again.

    After a result, the agent may close the only session that can reach it.
    """
    if isinstance(fact, facts.Seen):
        return fact.snapshot.is_terminal or fact.route is facts.Route.STRAY
    return isinstance(fact, facts.Created | facts.ResultRead | facts.CancelReplied)
