"""Journals what one HTTP exchange shows, in order, with its caller and by its server's privacy rules."""

import asyncio
import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from functools import partial, wraps
from typing import Concatenate

import msgspec

from tasks_bridge import limits
from tasks_bridge.capture.http.decoding import Unreadable
from tasks_bridge.capture.http.exchange import Exchange
from tasks_bridge.capture.http.offloading import has_spare_thread, offload
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.capture.observations import Caller, Observation
from tasks_bridge.capture.observer import Observer
from tasks_bridge.protocol import credentials, facts
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.facts import AnyFact, Failure

logger = logging.getLogger(__name__)

_CONTACT_EVERY = 5.0
# Redacting this many bytes takes a few milliseconds. More is read on another thread, so that other agents don't wait.
_MOST_READ_ON_THE_LOOP = 16 * limits.KIB
_MOST_POSTPONED = 32


def guarded_step[Subject: JournallingObserver, **Arguments](
    step: Callable[Concatenate[Subject, Arguments], None],
) -> Callable[Concatenate[Subject, Arguments], None]:
    """Makes a step wait for its turn, and keeps its errors from the exchange."""

    @wraps(step)
    def guarded(observer: Subject, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if observer.reading:
            observer.postponed.append(partial(guarded, observer, *args, **kwargs))
            return
        try:
            step(observer, *args, **kwargs)
        except Exception as error:
            observer.give_up(error)

    return guarded


class JournallingObserver(Observer):
    def __init__(self, shared: SharedState, exchange: Exchange) -> None:
        # This is set when the agent is about to learn something that must not be lost.
        self.must_flush = False
        # While another thread reads a large reply, later steps wait for their turn.
        self.reading: asyncio.Task[None] | None = None
        self.reading_since = 0.0
        self.postponed: list[Callable[[], None]] = []
        self._shared, self._exchange, self._agent = shared, exchange, exchange.agent
        server = exchange.upstream.id
        self._headers = named = dict(exchange.fields)
        if "baggage" in named:
            # The header may come in several lines.
            named["baggage"] = ",".join(value for name, value in exchange.fields if name == "baggage")
        self._lasting = credentials.lasting_headers(exchange.fields)
        self._session = named.get(credentials.SESSION_HEADER, "")
        is_resuming = "last-event-id" in named
        resumed = shared.resumable.get((server, self._session, named["last-event-id"])) if is_resuming else None
        conversation = resumed or Conversation(
            named.get("mcp-protocol-version", ""),
            named,
            in_session=bool(self._session),
            record_calls=exchange.upstream.record_calls,
            resumes_unknown=is_resuming,
            label_sources=exchange.upstream.label_sources,
        )
        super().__init__(conversation, shared.repeats, server, datetime.now(UTC))
        self._is_resumed = resumed is not None
        # These come with the reply.
        self._cookies: tuple[str, ...] = ()
        self._retry_after: float | None = None

    @property
    def in_session(self) -> bool:
        return bool(self._session)

    @property
    def may_fall_behind(self) -> bool:
        """Whether the agent may get what is still being read. Only a task's result is kept whole, and so takes long."""
        # A block counts a task as live until its end has been read. The other two conditions bound the memory in use.
        blocks = self._shared.limiter.applying(self._exchange.upstream.name, self._agent)
        return (
            self.conversation.only_reads_a_task
            and not any(block.max_live for block in blocks)
            and len(self.postponed) < _MOST_POSTPONED
            and has_spare_thread()
        )

    @property
    def request_scope(self) -> Hashable:
        return (self.server, self._agent, self._session or credentials.identity_in(self._lasting))

    @property
    def _caller(self) -> Caller:
        return self._shared.identify(self._exchange, self._lasting, self._session, self._cookies, self.conversation)

    @property
    def _secrets(self) -> tuple[str, ...]:
        exchange = self._exchange
        sent = (*self._lasting, *exchange.upstream.stored_headers.items()) if exchange.borrows else self._lasting
        return credentials.secrets_in(sent, exchange.url.raw_query_string)

    def caller_of(self, fact: AnyFact) -> Hashable:
        return (self._agent, fact.client or self._session) if isinstance(fact, facts.RanInline) else self._caller

    @guarded_step
    def report_calls(self, change: Callable[[], Iterable[AnyFact]]) -> None:
        """Reports a change to this exchange's calls that no message from the server brought."""
        self._read(change, 0)

    async def catch_up(self) -> None:
        """Returns once all that the observer was given has been read. The reading goes on if the agent hangs up."""
        while self.reading:
            await asyncio.shield(self.reading)

    def give_up(self, error: Exception) -> None:
        if not isinstance(error, Unreadable):
            logger.warning("Couldn't observe an exchange, which was forwarded all the same", exc_info=error)
        cause = str(error) if isinstance(error, Unreadable) else facts.UNREADABLE
        self._stop_reading(cause)
        now, caller = datetime.now(UTC), Caller(self._agent, "")
        self._shared.journal.append([Observation(self.server, facts.Unobserved(cause), now, now, caller)])

    @abstractmethod
    def _stop_reading(self, cause: str) -> None: ...

    def _read(self, find: Callable[[], Iterable[AnyFact]], size: int, at: datetime | None = None) -> None:
        # The request's arguments may have to be redacted too.
        if self.conversation.size + size > _MOST_READ_ON_THE_LOOP:
            self.reading_since = asyncio.get_running_loop().time()
            self.reading = asyncio.create_task(self._read_on_a_thread(find, at or datetime.now(UTC)))
        else:
            self._report(find(), at)

    async def _read_on_a_thread(self, find: Callable[[], Iterable[AnyFact]], at: datetime) -> None:
        try:
            self._journal(await offload(lambda: [*map(self._exchange.upstream.privacy.apply, find())]), at)
        except Exception as error:
            self.give_up(error)
        self.reading, steps, self.postponed = None, self.postponed, []
        for step in steps:
            step()

    def _note_owner(self, *what: str) -> None:
        if self._exchange.upstream.lent_to:
            self._shared.owners.remember((self.server, *what), self._agent)

    def _contacted(self, failure: Failure | None) -> None:
        repeats, trouble = self._shared.repeats, failure and failure.kind
        subject = (self.server, self._agent, hash(credentials.identity_in(self._lasting)))
        # A change for the server as a whole is reported too, whatever this caller last reported.
        has_changed = repeats.is_new_state(("health", self.server), trouble in facts.OUTAGES, math.inf)
        if repeats.is_new_state(subject, trouble, _CONTACT_EVERY) or has_changed:
            self._report([facts.Contacted(failure)])

    def _report(self, found: Iterable[AnyFact], at: datetime | None = None) -> None:
        self._journal(map(self._exchange.upstream.privacy.apply, found), at)

    def _journal(self, found: Iterable[AnyFact], at: datetime | None = None) -> None:
        shared, observations, needs_sync, is_urgent = self._shared, [], False, False
        for fact, asked_at, seen_at in self.worth_reporting(found, at):
            caller, holder = self._caller, ""
            if shared.limiter.blocks:
                shared.limiter.observe(self._exchange.upstream.name, self._agent, caller.scope, fact)
            if isinstance(fact, facts.Created):
                self._note_owner(caller.session, fact.wire_id)
            elif isinstance(fact, facts.CallFact):
                # A call is never polled, so its credential isn't kept.
                caller, holder = msgspec.structs.replace(caller, access=""), shared.holder_name
                self.must_flush |= not isinstance(fact, facts.CallUpdated)
                if isinstance(fact, facts.CallPaused):
                    shared.holder.asked(fact.retry_key, seen_at, self.server, self._agent)
            if failure := getattr(fact, "failure", None):
                failure = msgspec.structs.replace(failure, retry_after=self._retry_after)
                fact = msgspec.structs.replace(fact, failure=failure)
            observations.append(Observation(self.server, fact, asked_at, seen_at, caller, holder=holder))
            needs_sync |= _cannot_be_read_again(fact)
            is_urgent |= not (isinstance(fact, facts.CallEnded) and fact.started and fact.is_quick)
        if observations:
            self.must_flush |= needs_sync
            shared.journal.append(observations, needs_sync=needs_sync, is_urgent=is_urgent, secrets=self._secrets)
            if self._session and any(isinstance(observation.fact, facts.Created) for observation in observations):
                shared.listeners.repeat(self.server, self._caller.session)
        shared.holder.release_ended(self)


def _cannot_be_read_again(fact: AnyFact) -> bool:
    """After a result, the agent may close the only session that can reach its task."""
    if isinstance(fact, facts.Seen):
        return fact.snapshot.is_terminal or fact.route is facts.Route.STRAY
    return isinstance(fact, facts.Created | facts.ResultRead | facts.CancelReplied | facts.SessionHeld)
