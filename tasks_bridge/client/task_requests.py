"""Sends our requests about one task: a poll, a cancel or an answer."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

import aiohttp
from django.utils import timezone

from tasks_bridge.capture.observations import Observation, Replied
from tasks_bridge.client import rpc
from tasks_bridge.network import posting
from tasks_bridge.protocol import jsontext, snapshots, versions
from tasks_bridge.protocol.credentials import scrubbed
from tasks_bridge.protocol.facts import AnyFact, CancelReplied, Failure, ReadFailed, ResultRead, Seen, Trouble
from tasks_bridge.protocol.jsontext import Json
from tasks_bridge.protocol.sanitising import sanitise_raw
from tasks_bridge.recorder.identity import created_at_of
from tasks_bridge.storage.access import Access, stored_access, unseal_access

RESULT_TIMEOUT = 20.0
# A poll this long still ends within its lease, even after the longest wait in a queue.
_LONGEST_POLL = 30.0
_SHORTEST_TIMEOUT = 1.0
_NOT_CONNECTED = Failure(Trouble.DOWN, "Tasklens has no connection of its own to this server yet; check the server")
_TOO_LARGE = Failure(Trouble.REJECTED, "It is too large for Tasklens to read")


@lru_cache(maxsize=4096)
def _decrypted_access(sealed: str, address: str, bearer: str) -> Access:
    return unseal_access(sealed).completed(stored_access(address, bearer))


@dataclass(slots=True)
class RemoteTask:
    server: int
    task: int
    wire_id: str
    # The next five values are encrypted. An empty `access` means that `own_access` is used.
    access: str
    trial_access: str
    own_access: str
    address: str
    bearer: str
    due_at: datetime
    credential: str = ""
    replicas: list[str] | None = None
    # A needed poll is sent even while we back off for a rate limit.
    is_needed: bool = False
    # This is False while the result is left to the agent.
    reads_result: bool = False
    action: int | None = None
    # Without a session, only this tells the task from another that has its id on one of the `replicas`.
    created_at: datetime | None = None
    # This is the URL of the replica that has taken the usual one's place.
    _replica: str = ""

    def observed(self, fact: AnyFact | Replied, reply: posting.Reply, used: str) -> Observation:
        renewed = ""
        if used and (reply.set_cookies or self._replica):
            renewed = self._via_replica(unseal_access(used)).with_cookies(reply.set_cookies).seal()
        times, access = (reply.asked_at, reply.at), self.opened(used)
        fact = scrubbed(fact, access.secrets) if access else fact
        return Observation(self.server, fact, *times, task=self.task, action=self.action, used=used, renewed=renewed)

    def opened(self, used: str) -> Access | None:
        sealed = used or self.own_access
        return self._via_replica(_decrypted_access(sealed, self.address, self.bearer)) if sealed else None

    def _via_replica(self, access: Access) -> Access:
        return replace(access, url=self._replica) if self._replica else access

    async def ask(
        self,
        session: aiohttp.ClientSession,
        used: str,
        method: str,
        timeout_seconds: float = posting.TIMEOUT,
        **params: Json,
    ) -> posting.Reply:
        if (access := self.opened(used)) is None:
            return posting.Reply(timezone.now(), timezone.now(), _NOT_CONNECTED)
        deadline = timezone.now() + timedelta(seconds=timeout_seconds)

        async def send(to: Access, method: str, **params: Json) -> posting.Reply:
            seconds_left = max((deadline - timezone.now()).total_seconds(), _SHORTEST_TIMEOUT)
            about_task = {"taskId": jsontext.parse(self.wire_id), **params}
            return await rpc.call(session, to, method, about_task, timeout_seconds=seconds_left)

        reply = await send(access, method, **params)
        for url in (self.replicas or ()) if _was_not_sent(reply) else ():
            if url != access.url and timezone.now() < deadline:
                # A replica may have restarted since it saw the task, and may even have given its id to another.
                reading = await send(other := replace(access, url=url), "tasks/get")
                if self._is_shown_by(reading):
                    self._replica = url
                    return reading if method == "tasks/get" else await send(other, method, **params)
        return reply

    def _is_shown_by(self, reading: posting.Reply) -> bool:
        seen = None if reading.failure else snapshots.read_get_reply(self.wire_id, reading.message, whole=reading.whole)
        return isinstance(seen, Seen) and self.created_at in (None, created_at_of(seen.snapshot))


def _was_not_sent(reply: posting.Reply) -> bool:
    return bool(reply.failure and reply.failure.kind is Trouble.DOWN and not reply.failure.may_have_arrived)


async def poll(session: aiohttp.ClientSession, remote_task: RemoteTask) -> list[Observation]:
    """Reads the task and, if it has ended and `reads_result` allows, its result."""
    first = reading = await _read(session, remote_task, remote_task.trial_access or remote_task.access)
    observations = [reading]
    if isinstance(reading.fact, ReadFailed) and reading.fact.failure.kind is Trouble.SESSION_GONE:
        # Some servers let any session read a task. The recorder checks that it is the same task.
        own = remote_task.opened("") if reading.used and reading.used == remote_task.access else None
        if own and not versions.is_sessionless(own.version):
            second = await _read(session, remote_task, "")
            if isinstance(second.fact, Seen):
                observations, reading = [second], second
    fact = reading.fact
    # Asking for an unfinished task's result would block, and could take a question meant for the agent.
    has_result = isinstance(fact, Seen) and fact.snapshot.status in ("completed", "failed") and not fact.snapshot.result
    used = reading.renewed or reading.used
    if (
        has_result
        and remote_task.reads_result
        and (access := remote_task.opened(used))
        and versions.has_result_method(access.version)
    ):
        taken = (reading.at - first.asked_at).total_seconds()
        reply = await remote_task.ask(session, used, "tasks/result", min(RESULT_TIMEOUT, _LONGEST_POLL - taken))
        failure = reply.failure or (None if reply.whole else _TOO_LARGE)
        result = None if failure else snapshots.read_result(reply.message["result"])
        observations.append(remote_task.observed(ResultRead(remote_task.wire_id, result, failure), reply, used))
    return observations


async def cancel(session: aiohttp.ClientSession, remote_task: RemoteTask) -> Observation:
    reply = await remote_task.ask(session, remote_task.access, "tasks/cancel")
    raw = reply.failure.error if reply.failure else sanitise_raw(reply.message)
    return remote_task.observed(CancelReplied(remote_task.wire_id, reply.failure, raw), reply, remote_task.access)


async def answer(session: aiohttp.ClientSession, remote_task: RemoteTask, responses: Json) -> Observation:
    reply = await remote_task.ask(session, remote_task.access, "tasks/update", inputResponses=responses)
    return remote_task.observed(Replied(reply.failure), reply, remote_task.access)


async def _read(session: aiohttp.ClientSession, remote_task: RemoteTask, used: str) -> Observation:
    reply = await remote_task.ask(session, used, "tasks/get")
    if reply.failure:
        return remote_task.observed(ReadFailed(remote_task.wire_id, reply.failure), reply, used)
    return remote_task.observed(
        snapshots.read_get_reply(remote_task.wire_id, reply.message, whole=reply.whole), reply, used
    )
