"""Takes due work. Postponing a row is the lease: if this process dies, the row falls due again."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When

from tasks_bridge.client.call_cancels import HeldCall, held_calls
from tasks_bridge.client.health_check import HealthCheck
from tasks_bridge.client.task_requests import RemoteTask
from tasks_bridge.health import heartbeats
from tasks_bridge.models import Action, Heartbeat, HeldSession, Receiver, Server, Source, Task, Watch
from tasks_bridge.models.watches import OF_CALL
from tasks_bridge.recorder import holders
from tasks_bridge.schedule import TICK
from tasks_bridge.storage.rows import among, fetch, load_rows
from tasks_bridge.storage.transactions import writing

HEALTH_CHECK_LEASE = timedelta(seconds=90)
BATCH = 2000
# Polls are claimed this far ahead, so that each can be sent on time and not at the next tick.
HORIZON = timedelta(seconds=TICK)
# These limits cap the claimed work that may wait for one server.
POLLS_WAITING = 1000
ACTIONS_WAITING = 2000
# An agent may really have left, and its result must be read before it expires.
_LONGEST_LEFT_TO_AGENTS = timedelta(seconds=30)
_SHORTEST_TTL_LEFT_TO_AGENTS = 120
_RECENT_TRAFFIC = timedelta(minutes=2)
_CHECK_EVERY = timedelta(minutes=10)
ClaimedAction = tuple[Action, RemoteTask | HeldCall | None]


class Due(NamedTuple):
    bulk_cancels: bool
    actions: bool
    health_checks: bool
    renewals: bool
    polls: bool
    holds: bool
    rules: bool
    calls: bool


_DUE = """SELECT EXISTS(SELECT 1 FROM tasks_bridge_bulkcancel WHERE unfolding = %s),
    EXISTS(SELECT 1 FROM tasks_bridge_action WHERE due_at <= %s),
    EXISTS(SELECT 1 FROM tasks_bridge_server WHERE removed_at IS NULL AND survey_at <= %s
        AND (survey_leased_until IS NULL OR survey_leased_until <= %s)),
    EXISTS(SELECT 1 FROM tasks_bridge_server WHERE renew_at <= %s),
    EXISTS(SELECT 1 FROM tasks_bridge_watch WHERE poll_at <= %s),
    EXISTS(SELECT 1 FROM tasks_bridge_heldsession WHERE due_at <= %s),
    EXISTS(SELECT 1 FROM tasks_bridge_rule WHERE due_at <= %s),
    EXISTS(SELECT 1 FROM tasks_bridge_watch WHERE holder > ''
        AND (checked_at < %s AND failures = 0 OR retry_key > '' AND needed_at <= %s))"""


def what_is_due(now: datetime) -> Due:
    """Asks in one raw query which kinds of work are due.

    Most ticks find nothing, and building these queries with the ORM was most of an idle process's work.
    """
    at, soon, silent = map(connection.ops.adapt_datetimefield_value, (now, now + HORIZON, now - holders.SILENCE))
    return Due(*fetch(_DUE, [True, at, at, at, at, soon, at, at, silent, at])[0])


def _with_room(due: QuerySet[Watch] | QuerySet[Action], room: Mapping[int, int], usual: int) -> list[int]:
    """Locks the first rows whose servers have room, and returns their ids. No server's backlog hides another's."""
    left, chosen = dict(room), list[int]()
    while True:
        full = [server for server, count in left.items() if count <= 0]
        others = due.exclude(server__in=full).exclude(pk__in=among(chosen) if chosen else [])
        rows = list(others.select_for_update(skip_locked=True).values_list("pk", "server")[:BATCH])
        for pk, server in rows:
            left[server] = left.get(server, usual) - 1
            if left[server] >= 0:
                chosen.append(pk)
        if len(rows) < BATCH or len(chosen) >= BATCH:
            return chosen


def _is_needed(now: datetime) -> Q:
    """It is never NULL, so it can be negated."""
    return Q(needed_at__isnull=False, needed_at__lte=now + HORIZON) | Q(doubt_at__isnull=False)


def _left_to_agents(now: datetime) -> Q:
    """While recording is behind, an agent that seems late has probably polled. Asking too would add to the load."""
    if (up_to := heartbeats.behind_since(now)) is None:
        return Q()
    agent_read_last = Q(agent_seen_at__gte=F("checked_at"))
    expires_soon = Task.objects.filter(pk=OuterRef("pk"), ttl__lt=_SHORTEST_TTL_LEFT_TO_AGENTS)
    since = max(up_to, now - _LONGEST_LEFT_TO_AGENTS)
    return Q(agent_read_last, ~_is_needed(now), ~Exists(expires_soon), poll_at__gt=since)


def _remote_tasks(watches: Q, now: datetime) -> list[RemoteTask]:
    of_server = ("server__own_access", "server__address", "server__bearer")
    reads_result = Q(server__keeps_results=True) | Q(owns_result=True) | Q(result_due_at__lte=now + HORIZON)
    flags = [Case(When(condition, then=True), default=False) for condition in (_is_needed(now), reads_result)]
    columns = ("server", "task", "wire_id", "access", "trial_access", *of_server, "poll_at", "credential", "replicas")
    rows = Watch.objects.filter(watches).order_by("poll_at").values_list(*columns, *flags)
    remote_tasks = [RemoteTask(*row) for row in rows]
    if with_replicas := {remote_task.task: remote_task for remote_task in remote_tasks if remote_task.replicas}:
        sessionless = Task.objects.filter(pk__in=among(with_replicas), scope__startswith="@")
        for pk, created_at in sessionless.values_list("pk", "remote_created_at"):
            with_replicas[pk].created_at = created_at
    return remote_tasks


def claim_polls(now: datetime, room: Mapping[int, int]) -> list[RemoteTask]:
    due = Watch.objects.filter(poll_at__lte=now + HORIZON)
    paused = Server.objects.filter(paused_until__gt=now).values("pk")
    due = due.exclude(Q(server__in=paused) | _left_to_agents(now)).order_by("poll_at")
    with writing():
        chosen = Q(pk__in=among(_with_room(due, room, POLLS_WAITING)))
        remote_tasks = _remote_tasks(chosen, now)
        Watch.objects.filter(chosen).update(poll_at=now + settings.LEASE, leased_until=now + settings.LEASE)
    return remote_tasks


def postpone_poll(task: int, now: datetime) -> None:
    Watch.objects.filter(task=task).update(poll_at=now + settings.LEASE)


def claim_actions(now: datetime, room: Mapping[int, int]) -> list[ClaimedAction]:
    due = Action.objects.filter(due_at__lte=now).order_by("due_at")
    with writing():
        chosen = Action.objects.filter(pk__in=among(_with_room(due, room, ACTIONS_WAITING)))
        chosen.update(due_at=now + settings.LEASE, attempts=F("attempts") + 1)
        actions = load_rows(chosen)
        servers = Server.objects.in_bulk({action.server_id for action in actions})
        for action in actions:
            action.server = servers[action.server_id]
        their_tasks = Q(pk__in=among(action.task_id or 0 for action in actions))
        remote_tasks = {remote_task.task: remote_task for remote_task in _remote_tasks(their_tasks, now)}
        calls = held_calls(actions, list(Watch.objects.filter(their_tasks, OF_CALL).select_related("task")))
    return [(action, calls.get(action.pk) or remote_tasks.get(action.task_id or 0)) for action in actions]


def claim_health_checks(now: datetime) -> list[HealthCheck]:
    due = Server.objects.current().filter(survey_at__lte=now).exclude(survey_leased_until__gt=now)
    followed = Watch.objects.filter(server=OuterRef("pk"), access="", task__source=Source.API)
    health_checks = []
    with writing():
        for server in due.annotate(is_followed=Exists(followed)).select_for_update(skip_locked=True, no_key=True):
            Server.objects.filter(pk=server.pk).update(survey_leased_until=now + HEALTH_CHECK_LEASE)
            health_checks.append(_health_check_of(server, now, is_followed=server.is_followed))
    return health_checks


def _health_check_of(server: Server, now: datetime, *, is_followed: bool) -> HealthCheck:
    is_asked_for = server.check_asked_at is not None
    return HealthCheck(
        server.pk,
        server.address,
        server.own_access,
        may_open=is_asked_for or is_followed or not server.is_known_by_traffic,
        bearer=server.bearer,
        check=is_asked_for or server.checked_at is None or now - server.checked_at > _CHECK_EVERY,
        is_asked_for=is_asked_for,
        declares_tasks=bool(server.task_support.declared_in),
        lists=server.task_support.lists,
        expects_listed=server.has_listed or server.traffic_at is None,
        is_beside_agents=bool(server.traffic_at and now - server.traffic_at < _RECENT_TRAFFIC),
    )


def claim_renewals(now: datetime) -> list[int]:
    due = Server.objects.current().filter(renew_at__lte=now)
    return [
        pk for pk in due.values_list("pk", flat=True) if due.filter(pk=pk).update(renew_at=now + HEALTH_CHECK_LEASE)
    ]


def release_all(now: datetime) -> None:
    """Ends every lease. Call it only from the sole worker, whose last run must have taken them."""
    with writing():
        Heartbeat.objects.filter(role=heartbeats.Role.POLLER).update(is_stopped=True)
        Watch.objects.filter(leased_until__isnull=False).update(poll_at=now, leased_until=None)
        Action.objects.filter(due_at__gt=now).update(due_at=now)
        HeldSession.objects.update(due_at=now)
        Receiver.objects.update(leased_until=None, retry_at=now)
        Server.objects.filter(renew_at__range=(now, now + HEALTH_CHECK_LEASE)).update(renew_at=now)
        Server.objects.filter(survey_leased_until__isnull=False).update(survey_leased_until=None)
