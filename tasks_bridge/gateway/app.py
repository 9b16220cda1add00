"""The gateway as an ASGI application: admits an agent, then hands the exchange to a Relay."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yarl import URL

from tasks_bridge import origins
from tasks_bridge.client import http
from tasks_bridge.gateway import headers
from tasks_bridge.gateway.directory import Directory
from tasks_bridge.gateway.drain import Drainer
from tasks_bridge.gateway.journal import Journal
from tasks_bridge.gateway.observer import Memory, Observer
from tasks_bridge.gateway.relay import Receive, Relay, Send, send_error
from tasks_bridge.secrets import hash_key

PREFIX = "/mcp/"
_ROUNDS_EVERY = 2.0
_ROUNDS_PER_REMINDER = 5
_BAD_KEY = (
    "the agent key is missing, wrong or revoked. "
    "Send it in the Tasklens-Key header, or add it to the URL: /mcp/<server>/<key>."
)


class Gateway:
    """Create it on the event loop that serves it."""

    def __init__(self, journal_path: Path) -> None:
        self._journal = Journal(journal_path)
        self._drainer = Drainer(self._journal)
        self._memory = Memory(self._journal)
        self._directory = Directory()
        self._session = http.new_session(decompress=False)
        self._relays: set[Relay] = set()
        self._chores = [asyncio.create_task(self._directory.keep_fresh()), asyncio.create_task(self._make_rounds())]

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        fields = [(name.decode("latin-1"), value.decode(errors="replace")) for name, value in scope["headers"]]
        named = dict(fields)
        name, _, url_key = scope["path"][len(PREFIX) :].removesuffix("/").partition("/")
        host, key = named.get("host", ""), named.get(headers.KEY_HEADER) or url_key
        if not origins.is_our_host(host):
            return await send_error(send, 403, "this host name isn't ours. Set TASKLENS_PUBLIC_URL to the URL in use.")
        if "origin" in named and not origins.is_our_origin(named["origin"], host):
            return await send_error(send, 403, "requests from other web pages aren't allowed.")
        key_hash = hash_key(key) if key else ""
        agent, upstream = await self._directory.look_up(key_hash, name)
        if key and not self._directory.is_loaded:
            return await send_error(send, 503, "the database has been unavailable since the gateway started.")
        if agent is None:
            return await send_error(send, 403, _BAD_KEY)
        if upstream is None:
            return await send_error(send, 404, "no server has that name. The Servers page lists them.")
        url = upstream.url
        if query := scope["query_string"].decode("latin-1"):
            url = URL(f"{url}{'&' if url.query_string else '?'}{query}", encoded=True)
        fields = headers.to_server(fields, named.get("connection", ""), key)
        observer = Observer(self._memory, upstream.id, agent, url, scope["method"], fields)
        relay = Relay(name, key_hash, observer, self._journal, receive, send)
        self._relays.add(relay)
        try:
            await relay.run(self._session, scope["method"], url, fields)
        finally:
            self._relays.discard(relay)

    def hang_up(self, *, everyone: bool) -> None:
        """For stopping: streams that would never end go first, and calls in flight get a little time."""
        for relay in self._relays:
            if everyone or relay.is_open_ended:
                relay.hang_up()

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await self._session.close()
        await asyncio.to_thread(self._journal.close)
        await asyncio.to_thread(self._drainer.stop)

    async def _make_rounds(self) -> None:
        """Ends the open exchanges of revoked keys, and notes which agents are still waiting for a task."""
        while True:
            for _ in range(_ROUNDS_PER_REMINDER):
                await asyncio.sleep(_ROUNDS_EVERY)
                for relay in self._relays:
                    if not self._directory.knows_key(relay.key_hash):
                        relay.hang_up()
            for relay in self._relays:
                relay.observer.still_waiting()
