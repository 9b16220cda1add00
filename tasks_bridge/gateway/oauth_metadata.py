"""Offers a protected server's OAuth discovery under the gateway's URL.

A client checks that the metadata's `resource` is the URL that it called, so the server's own won't do.
"""

import asyncio
import json
from datetime import UTC, datetime

from tasks_bridge.capture.http.exchange import Upstream
from tasks_bridge.capture.http.headers import PREFIX
from tasks_bridge.capture.http.shared_state import SharedState
from tasks_bridge.capture.observations import Observation
from tasks_bridge.client import discovery
from tasks_bridge.gateway.directory import Directory

Fields = list[tuple[bytes, bytes]]
_FETCH_EVERY = 60.0
# What another node has just fetched takes a moment to reach the database.
_ATTEMPTS, _RETRY_DELAY = 3, 0.2


class OAuthMetadata:
    def __init__(self, shared: SharedState, directory: Directory) -> None:
        self._shared, self._directory = shared, directory
        self._fetching: dict[int, asyncio.Task[None]] = {}
        # The key is the server's id and URL, so that an edited server doesn't keep its old address's metadata.
        self._fetched: dict[tuple[int, str], str] = {}

    async def metadata(self, upstream: Upstream, gateway_url: str) -> dict[str, object] | None:
        for _ in range(_ATTEMPTS):
            if text := self._known(upstream):
                return {**json.loads(text), "resource": gateway_url}
            await asyncio.sleep(_RETRY_DELAY)
            upstream = await self._directory.reloaded(upstream)
        return None

    async def with_our_metadata(self, upstream: Upstream, origin: str, status: int, fields: Fields) -> Fields:
        """Returns the headers of a server's 401 or 403, pointing at our copy of its metadata if we have one."""
        challenge = b", ".join(value for name, value in fields if name == b"www-authenticate").decode("latin-1")
        named = discovery.named_url(challenge)
        # After a 401 that names nothing, a client looks for the metadata at our URL by itself.
        if not (named or status == 401):
            return fields
        if self._shared.repeats.is_new_state(("metadata", upstream.id), (named, upstream.url), _FETCH_EVERY):
            self._fetching[upstream.id] = asyncio.create_task(self._fetch(upstream, challenge))
        await asyncio.shield(self._fetching[upstream.id])
        if not self._known(upstream):
            return fields
        ours = f'resource_metadata="{origin}{discovery.WELL_KNOWN}{PREFIX}{upstream.name}"'

        def repointed(value: bytes) -> bytes:
            return discovery.METADATA_PARAMETER.sub(lambda _: ours, value.decode("latin-1")).encode("latin-1")

        return [(name, repointed(value) if name == b"www-authenticate" else value) for name, value in fields]

    def _known(self, upstream: Upstream) -> str:
        return self._fetched.get((upstream.id, str(upstream.url))) or upstream.protected_resource

    async def _fetch(self, upstream: Upstream, challenge: str) -> None:
        if found := await discovery.fetch(upstream.url, challenge):
            self._fetched[upstream.id, str(upstream.url)], now = found.metadata, datetime.now(UTC)
            self._shared.journal.append([Observation(upstream.id, found, now, now)])
