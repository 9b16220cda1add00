"""Passes an agent's DELETE on, once no task needs the session that we held."""

from collections import defaultdict
from datetime import datetime, timedelta

import aiohttp
from django.utils import timezone

from tasks_bridge import recorder
from tasks_bridge.access import stored_access, unseal_access
from tasks_bridge.client import rpc
from tasks_bridge.models import HeldSession, Watch
from tasks_bridge.models.words import CANCEL_UNDER_WAY
from tasks_bridge.observations import Observation, Released
from tasks_bridge.recorder import holds, parking
from tasks_bridge.rows import among
from tasks_bridge.schedule import LEASE

_AT_ONCE = 500
_LOOK_AGAIN = timedelta(seconds=2)


def claim_releases(now: datetime) -> list[HeldSession]:
    """Also asks for the cancels of those that are held for that."""
    due = HeldSession.objects.filter(due_at__lte=now).order_by("due_at")
    servers = set(due.values_list("server", flat=True)[:_AT_ONCE])
    # The servers' locks keep other workers off these rows.
    with recorder.open_batch(servers) as batch:
        held = list(due.filter(server__in=servers).select_related("server")[:_AT_ONCE])
        watched = Watch.objects.filter(server__in=servers, task__scope__in={hold.scope for hold in held})
        tasks = defaultdict(list)
        for pk, server, scope, agent, ended_at, cancel in watched.values_list(
            "task", "server", "task__scope", "task__agent", "task__ended_at", "task__cancel"
        ):
            tasks[server, scope].append((pk, agent, ended_at, cancel))
        # A task that the session made may still be in another node's journal.
        recorded_up_to = min(parking.journals_read_up_to(), default=now)
        released = []
        for hold in held:
            needing = tasks[hold.server_id, hold.scope]
            if hold.cancels:
                own = [(pk, ended, cancel) for pk, agent, ended, cancel in needing if agent == hold.agent_id]
                holds.cancel_for(batch, {pk for pk, ended, cancel in own if not (ended or cancel)}, now)
                is_needed = any(ended or cancel in ("", *CANCEL_UNDER_WAY) for _, ended, cancel in own)
            else:
                is_needed = bool(needing)
            if now >= hold.until or not (is_needed or recorded_up_to < hold.closed_at):
                released.append(hold)
        for which, pause in ((held, _LOOK_AGAIN), (released, LEASE)):
            HeldSession.objects.filter(pk__in=among(hold.pk for hold in which)).update(due_at=now + pause)
    return released


async def release(session: aiohttp.ClientSession, hold: HeldSession) -> Observation:
    access = unseal_access(hold.access).completed(stored_access(hold.server.address, hold.server.bearer))
    asked_at, failure = timezone.now(), await rpc.end_session(session, access)
    return Observation(hold.server_id, Released(hold.pk, failure), asked_at, timezone.now())
