"""Offers a protected server's OAuth discovery under the gateway's URL.

A client checks that the metadata's `resource` is the URL that it called, so the server's own won't do.
"""

import json
from datetime import UTC, datetime

import aiohttp

from tasks_bridge.client import discovery
from tasks_bridge.gateway.directory import Upstream
from tasks_bridge.gateway.memory import Memory
from tasks_bridge.observations import Observation

_FETCH_EVERY = 60.0


class Protection:
    def __init__(self, memory: Memory, session: aiohttp.ClientSession) -> None:
        self._memory, self._session = memory, session
        self._fetched: dict[int, str] = {}

    def metadata(self, upstream: Upstream, gateway_url: str) -> dict[str, object] | None:
        text = self._fetched.get(upstream.id) or upstream.protected_resource
        return {**json.loads(text), "resource": gateway_url} if text else None

    async def challenge(self, upstream: Upstream, origin: str, path: str, theirs: str) -> str:
        """The WWW-Authenticate header of a server's 401, pointing at our copy of the metadata if we have one."""
        if self._memory.news.is_news(("metadata", upstream.id), None, _FETCH_EVERY):
            await self._fetch(upstream, theirs)
        if not self.metadata(upstream, ""):
            return theirs
        ours = f'resource_metadata="{origin}{discovery.WELL_KNOWN}{path}"'
        return discovery.METADATA_PARAMETER.sub(lambda _: ours, theirs)

    async def _fetch(self, upstream: Upstream, challenge: str) -> None:
        if found := await discovery.fetch(self._session, upstream.url, challenge):
            self._fetched[upstream.id], now = found.metadata, datetime.now(UTC)
            self._memory.journal.append([Observation(upstream.id, found, now, now)])
