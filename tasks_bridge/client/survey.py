"""Visits a server under our own name: to learn what it offers, list its tasks, and keep our one session alive.

The session is never closed, because on mcp 1.x servers the end of any session can break other clients.
"""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

import aiohttp
from django.utils import timezone
from yarl import URL

from tasks_bridge import limits
from tasks_bridge.access import Access, stored_access, unseal_access
from tasks_bridge.client import discovery, rpc
from tasks_bridge.observations import Observation, Surveyed
from tasks_bridge.protocol import descriptions, requests, snapshots, versions
from tasks_bridge.protocol.facts import AnyFact, Failure, ToolsListed, Trouble
from tasks_bridge.protocol.jsontext import Json, member

LIST_EVERY = 2.0
EMPTY_LIST_EVERY = 30.0
PING_EVERY = 30.0
RETRY_AFTER = 5.0
TIME_LIMIT = 45.0
# Answers to `initialize` after which a server may still speak a newer protocol.
_REFUSALS = (Trouble.REJECTED, Trouble.UNSUPPORTED, Trouble.NOT_FOUND)


@dataclass
class Survey:
    server: int
    address: str
    own_access: str = ""
    may_open: bool = True
    bearer: str = ""
    # Read capabilities and tools again.
    check: bool = True
    lists: bool = False
    expects_listed: bool = True
    patience: float = rpc.TIMEOUT
    # Somebody is waiting for this one, so listing tasks is left to the next.
    first_visit: bool = False

    observations: list[Observation] = field(default_factory=list)
    redirect: str = ""
    failure: Failure | None = None
    listed: int = 0

    async def run(self, session: aiohttp.ClientSession) -> None:
        asked_at, started = timezone.now(), time.monotonic()
        self._session, self._deadline = session, started + TIME_LIMIT
        access = unseal_access(self.own_access) if self.own_access else None
        if access:
            await self._look_around(access)
            if self.failure and self.failure.kind in (Trouble.SESSION_GONE, Trouble.UNSUPPORTED):
                access = self.failure = None
        if access is None and self.may_open and (access := await self._open()):
            self.check = True
            await self._look_around(access)
        if self.failure:
            next_in = max(RETRY_AFTER, self.failure.retry_after or 0)
        elif self.lists and self.first_visit:
            next_in = 0
        elif self.lists:
            # A long list is read less often, so that listing never takes more than a tenth of the time.
            usual = LIST_EVERY if self.listed or self.expects_listed else EMPTY_LIST_EVERY
            next_in = max(usual, min(10 * (time.monotonic() - started), 300))
        else:
            next_in = PING_EVERY
        done = Surveyed(access.seal() if access else "", next_in, self.check, self.listed, self.failure)
        self.observations.append(Observation(self.server, done, asked_at, timezone.now(), used=self.address))

    async def _call(self, access: Access, method: str, params: Json) -> rpc.Reply:
        access = access.completed(stored_access(self.address, self.bearer))
        reply = await rpc.call(self._session, access, method, params, patience=self.patience)
        is_refused = reply.failure and reply.failure.kind is Trouble.UNAUTHORISED
        if (
            is_refused
            and self.check
            and (found := await discovery.fetch(self._session, URL(access.url), reply.challenge))
        ):
            self._note(found, reply)
        return reply

    def _note(self, fact: AnyFact, reply: rpc.Reply) -> None:
        self.observations.append(Observation(self.server, fact, reply.asked_at, reply.at))

    async def _open(self) -> Access | None:
        """`initialize` goes first: on mcp 1.30, any other request without a session harms other clients."""
        address = Access(unseal_access(self.address).url, uses_stored=True)
        reply = await self._call(address, "initialize", requests.initialize_params())
        self.redirect, capabilities = reply.location, member(reply.result, "capabilities")
        if descriptions.declares_extension(capabilities) or (reply.failure and reply.failure.kind in _REFUSALS):
            modern = replace(
                address, version=versions.TASKS_AS_EXTENSION, capabilities={"elicitation": {"form": {}, "url": {}}}
            )
            if not (await self._call(modern, "server/discover", {})).failure:
                self.lists = False
                return modern
        self.failure = reply.failure
        if reply.failure:
            return None
        described = descriptions.read_server(reply.result, versions.CORE_TASKS)
        self._note(described, reply)
        self.lists = descriptions.task_support(capabilities).lists
        access = replace(address, version=described.protocol).in_session(reply.session)
        await self._call(access, "notifications/initialized", {})
        return access

    async def _look_around(self, access: Access) -> None:
        if versions.is_sessionless(access.version):
            self.lists = False
            reply = await self._call(access, "server/discover", {})
            self.failure = reply.failure
            if not reply.failure:
                self._note(descriptions.read_server(reply.result, access.version), reply)
        elif self.lists and not self.first_visit:
            await self._list_tasks(access)
        if not self.lists and not versions.is_sessionless(access.version):
            failure = (await self._call(access, "ping", {})).failure
            self.failure = None if failure and failure.kind is Trouble.UNSUPPORTED else failure
        if self.check and not self.failure:
            await self._list_tools(access)

    async def _list_tasks(self, access: Access) -> None:
        async for reply in self._pages(access, "tasks/list"):
            for seen in snapshots.read_listing(reply.result):
                self.listed += 1
                self._note(seen, reply)
        if self.failure and self.failure.kind is Trouble.UNSUPPORTED:
            self.lists, self.failure = False, None

    async def _list_tools(self, access: Access) -> None:
        pages = [reply async for reply in self._pages(access, "tools/list")]
        if self.failure and self.failure.kind is Trouble.UNSUPPORTED:
            self.failure = None
        elif pages:
            tools = tuple(tool for page in pages for tool in descriptions.read_tools(page.result))
            self._note(ToolsListed(tools, complete=not self.failure), pages[-1])

    async def _pages(self, access: Access, method: str) -> AsyncIterator[rpc.Reply]:
        params: Json = {}
        cursors: set[object] = set()
        while True:
            reply = await self._call(access, method, params)
            self.failure = reply.failure
            if reply.failure:
                return
            yield reply
            cursor = reply.result.get("nextCursor")
            if not snapshots.wire_id_of(cursor):
                return
            if cursor in cursors or len(cursors) + 1 >= limits.LIST_PAGES or time.monotonic() > self._deadline:
                why = "repeats a cursor" if cursor in cursors else f"is still going after {len(cursors) + 1:,} pages"
                self.failure = Failure(Trouble.GARBLED, f"{method} {why}, so the rest wasn't read")
                return
            cursors.add(cursor)
            params = {"cursor": cursor}
