"""The servers and agent keys that the gateway knows. It answers from memory, so the database may be down."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from django.db import connection
from yarl import URL

from tasks_bridge import models
from tasks_bridge.audit import fingerprints
from tasks_bridge.capture.http.exchange import Upstream
from tasks_bridge.common.node import node
from tasks_bridge.gateway import directory_copy
from tasks_bridge.gateway.block_usage import BlockUsage, described, usage_by_block
from tasks_bridge.models import Agent, OnClose, Server
from tasks_bridge.protocol.blocking import Block
from tasks_bridge.protocol.calls import RecordCalls
from tasks_bridge.protocol.labels import LabelSources
from tasks_bridge.storage.access import stored_access, transport_of
from tasks_bridge.storage.transactions import UNAVAILABLE, reconnect

logger = logging.getLogger(__name__)

# A block must hold within two seconds, and its limits need fresher counts than that.
REFRESH_EVERY, _REFRESH_WITH_LIMITS = 1.5, 0.5
_LONGEST_WAIT = 2.0
# A flood of bad keys causes no more reads than this allows.
_SHORTEST_GAP = 0.05
_COLUMNS = (
    "id",
    "name",
    "address",
    "bearer",
    "lent_to",
    "privacy_rules",
    "protected_resource",
    "on_close",
    "record_calls",
    "label_headers",
    "label_meta",
)
_AGENT_COLUMNS = ("key_hash", "pk", "expires_at")


class DirectoryData(NamedTuple):
    fingerprint_key: str
    servers: list[dict[str, Any]]
    # This maps a key's hash to its agent and the time when the key expires.
    agents: dict[str, tuple[int, float]]
    blocks: Sequence[dict[str, Any]] = ()


class Directory:
    class Unavailable(Exception):
        pass

    def __init__(self, on_load: Callable[[], None] = lambda: None) -> None:
        self._on_load = on_load
        self.blocks: list[Block] = []
        # The usage of the blocks that have limits was read at this time, by `time.monotonic`.
        self.usage: dict[int, BlockUsage] = {}
        self.usage_at = 0.0
        self._known: DirectoryData | None = None
        self._is_shared = connection.vendor != "sqlite"
        self._servers: dict[str, Upstream] = {}
        self._agents: dict[str, tuple[int, float]] = {}
        self._thread = ThreadPoolExecutor(1, "gateway directory")
        self._wanted = asyncio.Event()
        self._next_load = asyncio.Event()
        self.is_failing = False
        # The last load began at this time, by `time.monotonic`.
        self._loaded_at = -math.inf

    @property
    def is_loaded(self) -> bool:
        return self._known is not None

    async def look_up(self, key_hash: str, name: str) -> tuple[int | None, Upstream | None]:
        may_be_new = key_hash and not (key_hash in self._agents and name in self._servers)
        if may_be_new or node.status.settings_changed_at >= self._loaded_at:
            await self._reload()
        return self.agent_with(key_hash), self._servers.get(name)

    async def reloaded(self, upstream: Upstream) -> Upstream:
        await self._reload()
        return self._servers.get(upstream.name, upstream)

    async def _reload(self) -> None:
        if not self.is_failing:
            self._wanted.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._next_load.wait(), _LONGEST_WAIT + 2 * _SHORTEST_GAP)

    def agent_with(self, key_hash: str) -> int | None:
        agent, expires = self._agents.get(key_hash, (None, 0))
        return agent if time.time() < expires else None

    async def query[Answer](self, ask: Callable[[], Answer]) -> Answer:
        """Runs `ask` on the directory's database connection."""
        if self.is_failing:
            raise self.Unavailable
        try:
            return await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(self._thread, ask), _LONGEST_WAIT)
        except (TimeoutError, *UNAVAILABLE):
            raise self.Unavailable from None

    async def keep_fresh(self) -> None:
        while True:
            self._wanted.clear()
            began = time.monotonic()
            loaded, self._next_load = self._next_load, asyncio.Event()
            loading = asyncio.get_running_loop().run_in_executor(self._thread, self._load)
            # A database that hangs counts as unavailable too, and calls mustn't go on waiting for it.
            if (await asyncio.wait([loading], timeout=_LONGEST_WAIT))[1]:
                self.is_failing = True
                self._fall_back()
            self._loaded_at = began
            self._on_load()
            loaded.set()
            await loading
            await asyncio.sleep(_SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _REFRESH_WITH_LIMITS if self.usage else REFRESH_EVERY)

    def _load(self) -> None:
        try:
            blocks = list(models.Block.objects.in_force())
            self.usage = usage_by_block(blocks)
            self.usage_at = time.monotonic()
            known = DirectoryData(
                fingerprints.load_key().hex(),
                list(Server.objects.current().values(*_COLUMNS)),
                {
                    key: (pk, expires.timestamp() if expires else math.inf)
                    for key, pk, expires in Agent.objects.filter(revoked_at=None).values_list(*_AGENT_COLUMNS)
                },
                [*map(described, blocks)],
            )
            is_new = known != self._known
            if is_new:
                self._adopt(known)
            if self._is_shared and (is_new or not directory_copy.keep_alive()):
                directory_copy.save(known)
            self.is_failing = False
        except Exception as error:
            if not self.is_failing:
                logger.error("The gateway goes by the servers and keys that it last knew: %s", error)
            self.is_failing = True
            self._fall_back()
            reconnect()

    def _fall_back(self) -> None:
        if self._known:
            directory_copy.keep_alive()
        elif self._is_shared and (copy := directory_copy.load()):
            self._adopt(DirectoryData(*copy))

    def _adopt(self, known: DirectoryData) -> None:
        fingerprints.use_key(bytes.fromhex(known.fingerprint_key))
        self._servers = {row["name"]: self._upstream(Server(**row)) for row in known.servers}
        self.blocks = [Block(**fields) for fields in known.blocks]
        self._agents, self._known = known.agents, known

    @staticmethod
    def _upstream(server: Server) -> Upstream:
        stored = stored_access(server.address, server.bearer)
        url, lent_to = URL(stored.url, encoded=True), frozenset(server.lent_to)
        rules = (server.privacy, lent_to, stored.headers, server.protected_resource, server.on_close != OnClose.FORWARD)
        recording = (
            RecordCalls(server.record_calls),
            LabelSources(tuple(server.label_headers), tuple(server.label_meta)),
        )
        return Upstream(server.pk, server.name, url, *rules, transport_of(stored.url), *recording)
