"""Tracks whether we can still reach a task, and with whose session and credential."""

from datetime import datetime, timedelta

from django.db.models import Q

from tasks_bridge import schedule
from tasks_bridge.audit.fingerprints import fingerprint
from tasks_bridge.capture.observations import Caller, Observation
from tasks_bridge.models import EventKind, Outcome, ResultKind, Task, Watch
from tasks_bridge.protocol.credentials import credential_in
from tasks_bridge.protocol.facts import OUTAGES, PASSING_TROUBLES, TERMINAL_STATUSES, Failure, Route, Trouble
from tasks_bridge.recorder import endings
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.recorder.tracked import Tracked
from tasks_bridge.storage.access import stored_access, unseal_access
from tasks_bridge.storage.rows import new_row

# One "not found" may be a replica that is behind, or a race with creation.
_CONFIRM_GONE = 0.9
# If we have never read the task, the server may only be hiding it from us. The agent's next poll would show that.
_CONFIRM_UNREAD = 8.0
_CONFIRM_DOUBTFUL = 60.0
_REMEMBERED_OUTAGES = 20
# A task that only its agent can read is given up once the agent has been gone this long.
_WAIT_FOR_AGENT = timedelta(days=1)


def start_watching(tracked: Tracked, observation: Observation, wire_id: str) -> Watch:
    watch = tracked.watch = new_row(Watch, server_id=observation.server, wire_id=wire_id, poll_at=observation.at)
    if caller := observation.caller:
        adopt_access(watch, caller)
        watch.is_creators = caller.scope == tracked.task.scope
    return watch


def adopt_access(watch: Watch, caller: Caller) -> None:
    if caller.identity != watch.identity:
        watch.replicas = None
    watch.access, watch.identity, watch.credential = caller.access, caller.identity, caller.credential
    watch.trial_access = watch.trial_identity = ""


def read_worked(batch: Batch, tracked: Tracked, observation: Observation, route: Route) -> None:
    """A credential replaces the task's own only by having read the task."""
    task, watch, server = tracked.task, tracked.watch, batch.servers[tracked.task.server_id]
    if watch is None:
        return
    if observation.caller:
        if route is Route.READ and _agents_read_worked(task, watch, observation, observation.caller):
            recover(watch, observation.at)
        return
    if route is Route.LISTED and watch.access:
        if not (watch.failures or watch.session_closed):
            return
        watch.access = watch.identity = watch.credential = ""
        watch.is_creators &= watch.session_closed
    elif watch.trial_access and observation.used == watch.trial_access:
        watch.access, watch.identity = watch.trial_access, watch.trial_identity
        watch.credential = fingerprint(credential_in(tuple(unseal_access(watch.access).headers.items())))
        watch.trial_access = watch.trial_identity = ""
        task.scope = f"@{watch.identity}" if task.scope.startswith("@") else task.scope
    elif not observation.used:
        # The creator's session has ended, and the server lets ours read the task.
        watch.access = watch.identity = watch.credential = ""
        task.protocol = task.protocol or server.protocol
    else:
        server.hides_tasks = False
    if observation.renewed and observation.used == watch.access:
        watch.access = observation.renewed
    watch.sees_as_agent = True
    recover(watch, observation.at)


def _agents_read_worked(task: Task, watch: Watch, observation: Observation, caller: Caller) -> bool:
    """Returns whether our own next poll can be expected to work too."""
    same_session = caller.session == (task.scope if not task.scope.startswith("@") else "")
    if not (same_session or watch.failures or watch.session_closed):
        return False
    was_refused = bool(watch.failures) and watch.trouble not in PASSING_TROUBLES
    if was_refused and watch.failing_since and observation.asked_at < watch.failing_since:
        return False
    is_new_caller = (caller.identity, caller.scope) != (watch.identity, task.scope)
    # The agent may have come through another replica, which can then reach the task for us too.
    if is_new_caller or was_refused or (caller.by_sidecar and watch.failures):
        adopt_access(watch, caller)
    if is_new_caller:
        # Only the creator's session keeps its say on whether the task is gone, unless that session has ended.
        watch.is_creators &= same_session or watch.session_closed
        if watch.is_creators:
            task.scope, watch.session_closed = caller.scope, False
        if was_refused:
            watch.sees_as_agent = None
    elif was_refused:
        watch.sees_as_agent, watch.gone_since = False, None
    return is_new_caller or not was_refused


def recover(watch: Watch, at: datetime) -> None:
    if watch.failing_since and watch.trouble in OUTAGES:
        outage = [watch.failing_since.timestamp(), at.timestamp()]
        watch.outages = [*(watch.outages or ()), outage][-_REMEMBERED_OUTAGES:]
    watch.failures, watch.failing_since, watch.gone_since = 0, None, None
    watch.trouble = watch.problem = ""


def read_failed(batch: Batch, tracked: Tracked, observation: Observation, failure: Failure) -> None:
    task, watch, at = tracked.task, tracked.watch, observation.at
    if watch is None or tracked.is_probe or (watch.asked_at and observation.asked_at < watch.asked_at):
        return
    if caller := observation.caller:
        if failure.is_gone and (caller.scope, caller.identity) == (task.scope, watch.identity):
            watch.gone_since, watch.doubt_at, watch.sees_as_agent = watch.gone_since or at, at, True
        return
    server, on_trial = batch.servers[task.server_id], observation.used != watch.access
    if failure.is_gone and watch.sees_as_agent is False:
        server.hides_tasks = True
    if failure.is_gone and not on_trial and _proves_gone(batch, tracked, watch, at):
        watch.gone_since = watch.gone_since or at
        if at >= gone_confirmed_at(task, watch, failure):
            endings.vanish(batch, tracked, at, _cause(task, watch, failure))
            server.orphans += watch.session_closed and task.outcome == Outcome.LOST
            return
    watch.failures += 1
    watch.failing_since = watch.failing_since or at
    if not on_trial:
        watch.trouble, watch.problem = failure.kind, failure.message
    elif not failure.may_pass:
        trial_failed(watch)
    if task.status in TERMINAL_STATUSES:
        endings.result_failed(batch, tracked, at, failure)
    elif task.result_kind in (ResultKind.VALUE, ResultKind.TOOL_ERROR):
        # The agent got the result, so the task has ended, whether or not we ever read its last status.
        endings.finish(batch, tracked, at)


def gone_confirmed_at(task: Task, watch: Watch, failure: Failure) -> datetime:
    """From this time on, another "not found" shows that the task is gone."""
    assert watch.gone_since
    if watch.session_closed:
        return watch.gone_since
    seconds = _CONFIRM_DOUBTFUL if failure.is_doubtful else _CONFIRM_GONE
    if watch.sees_as_agent is None and watch.agent_seen_at:
        agents_turn = schedule.after_agents_poll(watch.agent_interval, watch.poll_hint, task.ttl)
        seconds = max(seconds, _CONFIRM_UNREAD, min(agents_turn, _CONFIRM_DOUBTFUL))
    return watch.gone_since + timedelta(seconds=seconds)


def trial_failed(watch: Watch) -> None:
    # The identity stays, so that the same credential isn't tried again.
    watch.trial_access = ""


def _proves_gone(batch: Batch, tracked: Tracked, watch: Watch, at: datetime) -> bool:
    """Returns whether we asked as the agent does, so far as anything shows."""
    server = batch.servers[watch.server_id]
    if watch.agent_seen_at and not watch.sees_as_agent and not watch.session_closed:
        if at - watch.agent_seen_at > _WAIT_FOR_AGENT:
            return True
        is_awaited = watch.agent_seen_at > at
        if watch.sees_as_agent is False or server.hides_tasks or is_awaited:
            return False
    if watch.is_creators:
        return True
    # Where callers have neither session nor credential, ours are as good as the creator's.
    if not tracked.task.status or watch.access or not server.own_access:
        return False
    stored = stored_access(server.address, server.bearer)
    return not (stored.headers or unseal_access(server.own_access).session)


def _cause(task: Task, watch: Watch, failure: Failure) -> str:
    if watch.session_closed and task.ended_at:
        return "The agent closed its session first."
    if watch.session_closed:
        return (
            "The agent closed its session before the task finished, and the server shows the task to nobody else. "
            "The work may still be running."
        )
    if watch.sees_as_agent is False:
        return "Only its agent could read this task, and it hasn't asked for a day. The work may still be running."
    if failure.kind is Trouble.SESSION_GONE:
        return (
            "The server no longer knows the session that made this task: it restarted, or the session expired. "
            f"It said: {failure.message}"
        )
    return f"The server no longer knows this task: it expired, or the server restarted. It said: {failure.message}"


def in_scope(batch: Batch, server: int, scope: str, *, with_calls: bool = False) -> list[Tracked]:
    return [t for t in batch.watched_by(server, "scope", scope) if with_calls or not t.task.is_call]


def session_closed(batch: Batch, server: int, scope: str, at: datetime, message: str) -> list[Tracked]:
    affected = [t for t in in_scope(batch, server, scope) if t.watch and not t.watch.session_closed]
    for tracked in affected:
        assert tracked.watch
        tracked.watch.session_closed, tracked.watch.doubt_at = True, at
        if not tracked.task.ended_at and not tracked.task.result_kind:
            tracked.add_event(EventKind.SESSION_CLOSED, at, message)
    return affected


def offer_credential(batch: Batch, observation: Observation, caller: Caller) -> list[Tracked]:
    """An agent used a credential that works. Try it on that agent's tasks whose own was refused."""
    offered = []
    for tracked in batch.watched(observation.server, Q(agent=caller.agent, watch__trouble=Trouble.UNAUTHORISED)):
        watch = tracked.watch
        assert watch
        is_new = caller.identity not in ("", watch.identity, watch.trial_identity)
        is_refused = watch.trouble == Trouble.UNAUTHORISED and tracked.task.agent_id == caller.agent
        if is_new and is_refused and not watch.trial_access and try_credential(watch, caller, observation.at):
            offered.append(tracked)
    return offered


def try_credential(watch: Watch, caller: Caller, at: datetime) -> bool:
    """The next poll uses it, and it becomes the task's own if it can read the task."""
    old, new = watch.access and unseal_access(watch.access), unseal_access(caller.access)
    if not old or old.url != new.url:
        return False
    watch.trial_access, watch.trial_identity, watch.doubt_at = old.with_credential_of(new).seal(), caller.identity, at
    return True
