"""The gateway's relay in the test's own process, with no Django."""

import asyncio
import contextlib
import json
from functools import partial

from yarl import URL

from tasks_bridge.capture.http.callers import Callers
from tasks_bridge.capture.http.exchange import Exchange, Upstream
from tasks_bridge.capture.http.journal_writer import JournalWriter
from tasks_bridge.capture.http.observer import HttpObserver
from tasks_bridge.capture.http.open_relays import OpenRelays
from tasks_bridge.capture.http.relay import Relay
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.capture.journal import Journal
from tasks_bridge.network import http
from tasks_bridge.protocol.privacy import Privacy


@contextlib.asynccontextmanager
async def relaying(url, journal_path=None, blocks=()):
    """Yields a function that relays one request to the server, and returns the exchange's observer."""
    journal = JournalWriter(partial(Journal, journal_path))
    shared = SharedState(journal, Callers(str, lambda *fields: "").identify, None)
    shared.limiter.update([*blocks], {}, 0)
    upstream = Upstream(1, "s", URL(url), Privacy(), frozenset(), {}, "")

    async def relay(request, to_agent, *, agent_leaves=False):
        (from_agent := asyncio.Queue()).put_nowait({"type": "http.request", "body": json.dumps(request).encode()})
        if agent_leaves:
            from_agent.put_nowait({"type": "http.disconnect"})
        exchange = Exchange(upstream, 1, "", "POST", upstream.url, [], False, "")
        observer = HttpObserver(shared, exchange)
        await OpenRelays(shared, session).run(
            Relay(exchange, observer, shared, from_agent.get, to_agent.put), [], [], []
        )
        return observer

    async with http.new_session(decompress=False) as session:
        yield relay
    await journal.close()
