"""Cuts a stdio stream into the exchanges that HTTP would have had, and gives each to an Observer."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from tasks_bridge.capture.observer import Observer, read_frame
from tasks_bridge.capture.repeats import RepeatFilter
from tasks_bridge.capture.stdio.wire import Entry
from tasks_bridge.common.bounded_cache import BoundedCache
from tasks_bridge.protocol import facts, versions
from tasks_bridge.protocol.conversation import Conversation
from tasks_bridge.protocol.framing import Frame
from tasks_bridge.protocol.jsontext import Json, member
from tasks_bridge.protocol.sanitising import sanitise_raw
from tasks_bridge.protocol.snapshots import wire_id_of

_OVERDUE = timedelta(seconds=15)


class StdioObserver:
    def __init__(self) -> None:
        self._repeats = RepeatFilter()
        # This reads the messages that belong to no request.
        self._stream = Conversation(versions.CORE_TASKS)
        # These hold the open exchanges by request id, and by progress token.
        self._open: BoundedCache[Observer] = BoundedCache()
        self._progressing: BoundedCache[Observer] = BoundedCache()
        # A task's `_meta` may hold a credential, so it stays in this process's memory.
        self._meta: BoundedCache[Json] = BoundedCache()
        self._last_capabilities: tuple[Json, str] = ({}, sanitise_raw({}))

    def meta_of(self, wire_id: str) -> Json:
        """Returns the client's own keys in `_meta`, which the server may need before it shows the task."""
        return self._meta.get(wire_id) or {}

    def from_client(self, line: bytes, whole: bool) -> Iterator[Entry]:
        messages, unread = read_frame(Frame(line, whole), must_be_json=False)
        yield from map(self.entry, unread)
        for message in messages:
            params = member(message, "params")
            if message.get("method") == "notifications/cancelled":
                # The request's reply is still read, if one comes.
                if observer := self._open.get(wire_id_of(params.get("requestId"))):
                    yield from self._entries(observer, observer.waiting(still=False))
                    observer.conversation.stop_waiting()
                continue
            observer = Observer(conversation := Conversation(self._stream.version), self._repeats)
            yield from self._entries(observer, conversation.from_agent(message, whole=whole))
            if conversation.expects_reply:
                self._stream.version, self._stream.capabilities = conversation.version, conversation.capabilities
                self._open.remember(wire_id_of(message.get("id")), observer, len(line))
                if token := wire_id_of(member(params, "_meta").get("progressToken")):
                    self._progressing.remember(token, observer, len(line))
                yield from self._entries(observer, observer.waiting(still=True))

    def from_server(self, line: bytes, whole: bool) -> Iterator[Entry]:
        messages, unread = read_frame(Frame(line, whole), must_be_json=False)
        yield from map(self.entry, unread)
        for message in messages:
            # Servers also print their logs here, often as JSON.
            if message.keys().isdisjoint(("method", "result", "error")) or (
                whole and message.keys().isdisjoint(("jsonrpc", "id"))
            ):
                continue
            observer = self._observer_of(message, whole)
            stopped = observer.waiting(still=False) if "method" not in message else []
            yield from self._entries(observer, observer.conversation.from_server(message, whole=whole))
            yield from self._entries(observer, stopped)

    def still_waiting(self) -> Iterator[Entry]:
        for observer in self._open.values():
            # A poll that the server leaves unanswered shows that the client was there when it asked, and no more.
            is_recent = datetime.now(UTC) - observer.asked_at < _OVERDUE
            waiting = observer.waiting(still=True) or observer.waiting(still=False, is_overdue=is_recent)
            yield from self._entries(observer, waiting)

    def entry(self, fact: facts.AnyFact) -> Entry:
        """Makes the entry for a fact that belongs to no request."""
        now = datetime.now(UTC)
        return Entry(fact, now, now, self._stream.version, self._sanitised(self._stream.capabilities))

    def _sanitised(self, capabilities: Json) -> str:
        """The entries of one request share its capabilities, so the last result is reused."""
        if capabilities is not self._last_capabilities[0]:
            self._last_capabilities = (capabilities, sanitise_raw(capabilities))
        return self._last_capabilities[1]

    def _observer_of(self, message: Json, whole: bool) -> Observer:
        if "method" in message:
            found = self._progressing.get(wire_id_of(member(message, "params").get("progressToken")))
        else:
            # Of a very large message we have only the start, and some SDKs put the id last.
            is_only = not whole and "id" not in message and len(self._open) == 1
            key = next(iter(self._open)) if is_only else wire_id_of(message.get("id"))
            found = self._open.take(key) or self._open.take("")
        return found or Observer(self._stream, self._repeats)

    def _entries(self, observer: Observer, found: Iterable[facts.AnyFact]) -> Iterator[Entry]:
        conversation = observer.conversation
        for fact, asked_at, at in observer.worth_reporting(found):
            if isinstance(fact, facts.ServerDescribed):
                self._stream.version = fact.protocol
            if isinstance(fact, facts.Created | facts.Seen) and (meta := conversation.meta):
                self._meta.remember(fact.wire_id, meta, len(str(meta)))
            yield Entry(fact, asked_at, at, conversation.version, self._sanitised(conversation.capabilities))
