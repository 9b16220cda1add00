"""The servers and agent keys that the gateway knows. It answers from memory, so the database may be down."""

import asyncio
import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from yarl import URL

from tasks_bridge.access import unseal_access
from tasks_bridge.database import reconnect
from tasks_bridge.models import Agent, Server

logger = logging.getLogger(__name__)

REFRESH_EVERY = 2.0
_LONGEST_WAIT = 2.0
# A flood of bad keys causes no more reads than this allows.
_SHORTEST_GAP = 0.05


class Upstream(NamedTuple):
    id: int
    name: str
    url: URL


class Directory:
    def __init__(self) -> None:
        self.is_loaded = False
        self._servers: dict[str, Upstream] = {}
        self._agents: dict[str, int] = {}
        self._thread = ThreadPoolExecutor(1, "gateway directory")
        self._wanted = asyncio.Event()
        self._next_load = asyncio.Event()
        self._failing = False

    async def look_up(self, key_hash: str, name: str) -> tuple[int | None, Upstream | None]:
        if key_hash and not (key_hash in self._agents and name in self._servers) and not self._failing:
            # It may have been added a moment ago.
            self._wanted.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._next_load.wait(), _LONGEST_WAIT)
        return self._agents.get(key_hash), self._servers.get(name)

    def knows_key(self, key_hash: str) -> bool:
        return key_hash in self._agents

    async def keep_fresh(self) -> None:
        while True:
            self._wanted.clear()
            loaded, self._next_load = self._next_load, asyncio.Event()
            await asyncio.get_running_loop().run_in_executor(self._thread, self._load)
            loaded.set()
            await asyncio.sleep(_SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), REFRESH_EVERY)

    def _load(self) -> None:
        try:
            self._servers = {
                name: Upstream(pk, name, URL(unseal_access(address).url, encoded=True))
                for pk, name, address in Server.objects.current().values_list("pk", "name", "address")
            }
            self._agents = dict(Agent.objects.filter(revoked_at=None).values_list("key_hash", "pk"))
            self.is_loaded, self._failing = True, False
        except Exception as error:
            if not self._failing:
                logger.error("The gateway goes by the servers and keys that it last knew: %s", error)
            self._failing = True
            reconnect()
