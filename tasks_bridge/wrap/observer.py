"""Cuts a stdio stream into the exchanges that HTTP would have had, and reads each as the gateway does."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tasks_bridge.news import News, Recent
from tasks_bridge.protocol import facts, versions
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.jsontext import Json, member, parse_messages
from tasks_bridge.protocol.keeping import keep_raw
from tasks_bridge.protocol.snapshots import wire_id_of
from tasks_bridge.wrap.wire import Entry

_OVERDUE = timedelta(seconds=15)
_DROPPED = "“tasklens wrap” couldn't keep up with reading the messages that it passed on."


class Exchange(NamedTuple):
    conversation: Conversation
    asked_at: datetime


class Observer:
    def __init__(self) -> None:
        self._news = News()
        # For what belongs to no request.
        self._stream = Conversation(versions.CORE_TASKS)
        # By request id, and by progress token.
        self._open: Recent[Exchange] = Recent()
        self._progressing: Recent[Exchange] = Recent()
        # By task. It may hold a credential, so it stays in this process's memory.
        self._meta: Recent[Json] = Recent()

    def meta_of(self, wire_id: str) -> Json:
        """The client's own keys in `_meta`, which the server may need before it shows the task."""
        return self._meta.get(wire_id) or {}

    def from_client(self, line: bytes, whole: bool) -> Iterator[Entry]:
        yield from self._cut(line, whole)
        for message in parse_messages(line, whole=whole) or ():
            method, params = message.get("method"), member(message, "params")
            if method == "notifications/cancelled":
                # Its reply is still read, if one comes.
                if exchange := self._open.get(wire_id_of(params.get("requestId"))):
                    yield from self._waiting(exchange, still=False)
                    exchange.conversation.stop_waiting()
                continue
            exchange = Exchange(Conversation(self._stream.version), datetime.now(UTC))
            yield from self._entries(exchange, exchange.conversation.from_agent(message, whole=whole))
            if exchange.conversation.expects_reply:
                self._stream.version = exchange.conversation.version
                self._stream.capabilities = exchange.conversation.capabilities
                self._open.remember(wire_id_of(message.get("id")), exchange, len(line))
                if token := wire_id_of(member(params, "_meta").get("progressToken")):
                    self._progressing.remember(token, exchange, len(line))
                yield from self._waiting(exchange, still=True)

    def from_server(self, line: bytes, whole: bool) -> Iterator[Entry]:
        yield from self._cut(line, whole)
        for message in parse_messages(line, whole=whole) or ():
            # Servers also print their logs here, often as JSON.
            if message.keys().isdisjoint(("method", "result", "error")) or (
                whole and message.keys().isdisjoint(("jsonrpc", "id"))
            ):
                continue
            exchange = self._exchange_of(message, whole)
            stopped = [*self._waiting(exchange, still=False)] if "method" not in message else []
            yield from self._entries(exchange, exchange.conversation.from_server(message, whole=whole))
            yield from stopped

    def still_waiting(self) -> Iterator[Entry]:
        for exchange in self._open.values():
            yield from self._waiting(exchange, still=True)
            if not exchange.conversation.awaited_tasks():
                # A poll that the server leaves unanswered shows that the client was there when it asked, and no more.
                asked = exchange.conversation.awaited_tasks(is_overdue=datetime.now(UTC) - exchange.asked_at < _OVERDUE)
                yield from self._entries(exchange, (facts.AgentWaiting(wire_id, still=False) for wire_id in asked))

    def _exchange_of(self, message: Json, whole: bool) -> Exchange:
        if "method" in message:
            found = self._progressing.get(wire_id_of(member(message, "params").get("progressToken")))
        else:
            # Of a very large message we have only the start, and some SDKs put the id last.
            is_only = not whole and "id" not in message and len(self._open) == 1
            key = next(iter(self._open)) if is_only else wire_id_of(message.get("id"))
            found = self._open.take(key) or self._open.take("")
        return found or Exchange(self._stream, datetime.now(UTC))

    def _cut(self, line: bytes, whole: bool) -> Iterator[Entry]:
        if not whole:
            yield self.entry(facts.Unobserved(facts.TOO_LARGE if line else _DROPPED))

    def _waiting(self, exchange: Exchange, *, still: bool) -> Iterator[Entry]:
        return self._entries(exchange, (facts.AgentWaiting(t, still) for t in exchange.conversation.awaited_tasks()))

    def _entries(self, exchange: Exchange, found: Iterable[facts.AnyFact]) -> Iterator[Entry]:
        for fact in found:
            if isinstance(fact, facts.ServerDescribed):
                self._stream.version = fact.protocol
            if isinstance(fact, facts.Created | facts.Seen) and (meta := exchange.conversation.meta):
                self._meta.remember(fact.wire_id, meta, len(str(meta)))
            if not self._news.is_repeat(0, None, fact):
                yield self.entry(fact, exchange)

    def entry(self, fact: facts.AnyFact, exchange: Exchange | None = None) -> Entry:
        now = datetime.now(UTC)
        conversation, asked_at = exchange or (self._stream, now)
        return Entry(fact, asked_at, now, conversation.version, keep_raw(conversation.capabilities))
