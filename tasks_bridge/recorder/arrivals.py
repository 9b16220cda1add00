"""Adds tasks and calls as they become known: created in our sight, found later, or followed by id."""

from datetime import datetime

from tasks_bridge.capture.observations import Caller, Observation
from tasks_bridge.models import EventKind, Kind, Source, Task, Watch
from tasks_bridge.models.tasks import key_of
from tasks_bridge.protocol.facts import Call, CallStarted, Created, Route, Seen
from tasks_bridge.protocol.labels import cut_for_storing
from tasks_bridge.protocol.privacy import ABSENT
from tasks_bridge.protocol.sanitising import is_whole
from tasks_bridge.recorder import cancels, durations, endings, identity, inputs, readings, replicas, sessions
from tasks_bridge.recorder.batch import Batch
from tasks_bridge.recorder.reachability import adopt_access, start_watching
from tasks_bridge.recorder.tracked import Tracked

PREVIEW_LENGTH = 200
_STDIO, _SIDECAR = Source.STDIO.value, Source.SIDECAR.value
_GATEWAY, _LAUNCH = Source.GATEWAY.value, Source.LAUNCH.value


def source_of(caller: Caller) -> str:
    return _STDIO if caller.is_wrapped else _SIDECAR if caller.by_sidecar else _GATEWAY if caller.agent else _LAUNCH


def arguments_key(call: Call) -> int | None:
    """Returns None if the arguments can't be told from others."""
    if call.arguments_digest:
        return key_of(call.arguments_digest)
    return key_of(call.arguments) if call.arguments not in ABSENT and is_whole(call.arguments) else None


def preview_of(arguments: str) -> str:
    return arguments[:PREVIEW_LENGTH] + "…" * (len(arguments) > PREVIEW_LENGTH)


def created(batch: Batch, observation: Observation, fact: Created) -> Tracked | None:
    namesakes = identity.namesakes(batch, observation.server, fact.wire_id)
    if any(tracked.task.birth == fact.birth for tracked in namesakes):
        return None
    tracked = identity.find_seen_before_creation(batch, observation, fact)
    shown = identity.find_call(batch, observation, fact.birth) if fact.was_shown else None
    if tracked is None:
        _close_tasks_with_reused_id(batch, observation, fact, namesakes)
        fresh = identity.new_task(observation.server, fact.wire_id, observation.at)
        tracked = _turn_into(batch, shown, fresh) if shown and not shown.task.ended_at else batch.add_task(fresh)
        start_watching(tracked, observation, fact.wire_id)
    elif shown and not shown.task.ended_at:
        merge(batch, shown, into=tracked, at=observation.at)
    task, call, caller = tracked.task, fact.call, observation.caller
    assert caller
    task.created_at = min(observation.at, task.first_seen_at)
    durations.note_late_creation(task)
    _describe(batch, tracked, observation, fact.birth, call)
    if watch := tracked.watch:
        adopt_access(watch, caller)
        watch.is_creators = True
        batch.set_progress_token(tracked, call.progress_token)
    if task.status:
        tracked.add_event(EventKind.CREATED, observation.at, fact.snapshot.message, fact.snapshot.raw)
    else:
        readings.first(batch, tracked, observation, fact.snapshot, EventKind.CREATED)
    replicas.note(tracked, observation, fact.snapshot)
    return tracked


def call_started(batch: Batch, observation: Observation, fact: CallStarted) -> Tracked:
    fields = {"kind": Kind.CALL.value, "status": "working", "retries": fact.retries}
    task = identity.new_task(observation.server, f'"{fact.birth}"', observation.asked_at, **fields)
    task.task_id = fact.request_id
    _describe(batch, tracked := batch.add_task(task), observation, fact.birth, fact.call)
    return tracked


def _describe(batch: Batch, tracked: Tracked, observation: Observation, birth: str, call: Call) -> None:
    task, caller = tracked.task, observation.caller
    assert caller
    task.birth, task.scope, task.protocol, task.agent_id = birth, caller.scope, caller.protocol, caller.agent
    task.source = source_of(caller)
    task.method, task.tool = call.method, call.name
    task.trace_id, task.parent_span = call.trace_id, call.parent_span
    task.client = call.client or sessions.client_of(batch, observation.server, caller).name
    task.preview, task.labels = preview_of(call.arguments), cut_for_storing(call.labels)
    task.arguments_key = arguments_key(call)
    tracked.payload["arguments"] = call.arguments
    if task.tool:
        batch.tool(task.server_id, task.tool)


def _turn_into(batch: Batch, call: Tracked, task: Task) -> Tracked:
    """Makes a call's row that of the task which its reply has brought. A task's time counts from its handle."""
    if call.watch:
        inputs.stop_waiting(call, call.watch, task.created_at)
    batch.set_id_key(call, task.id_key)
    for name in ("kind", "task_id", "status", "first_seen_at", "changed_at"):
        setattr(call.task, name, getattr(task, name))
    return call


def merge(batch: Batch, call: Tracked, *, into: Tracked, at: datetime) -> None:
    """Joins a call to the row of the retry or task that it led to, which happened to be recorded first."""
    call.task.status, call.task.retries = "completed", ""
    cancels.follow_end(batch, call, at)
    if (task := into.task).is_call:
        task.created_at = task.first_seen_at = min(task.created_at, call.task.created_at)
        task.duration = (task.ended_at - task.created_at).total_seconds() if task.ended_at else None
    batch.remove(call, into=into)


def _close_tasks_with_reused_id(
    batch: Batch, observation: Observation, fact: Created, namesakes: list[Tracked]
) -> None:
    """Closes older tasks whose id has been reused, because polling them would show the new task's state."""
    created_at = identity.created_at_of(fact.snapshot)
    for older in namesakes:
        same_task = created_at is not None and older.task.remote_created_at == created_at
        if older.watch and older.task.scope == identity.scope_of(observation) and not same_task:
            endings.vanish(batch, older, observation.at, endings.ID_REUSED)


def found(batch: Batch, observation: Observation, fact: Seen) -> Tracked | None:
    """Adds a task whose creation we didn't see."""
    caller = observation.caller
    # An agent's listing may hold anybody's tasks: it shows neither whose they are nor how to reach them.
    if observation.task or (caller and fact.route is Route.LISTED):
        return None
    task = identity.new_task(
        observation.server,
        fact.wire_id,
        observation.at,
        scope=identity.scope_of(observation),
        source=source_of(caller) if caller else Source.LIST,
        agent_id=caller and caller.agent,
        client=sessions.client_of(batch, observation.server, caller).name,
        protocol=caller.protocol if caller else batch.servers[observation.server].protocol,
    )
    tracked = batch.add_task(task)
    start_watching(tracked, observation, fact.wire_id)
    readings.first(batch, tracked, observation, fact.snapshot, EventKind.FOUND)
    replicas.note(tracked, observation, fact.snapshot)
    return tracked


def followed(batch: Batch, server_id: int, wire_id: str, at: datetime, message: str) -> Tracked:
    task = identity.new_task(server_id, wire_id, at, scope=identity.OWN_SCOPE, source=Source.API)
    task.protocol = batch.servers[server_id].protocol
    tracked = batch.add_task(task)
    tracked.watch = Watch(server_id=server_id, wire_id=wire_id, poll_at=at)
    tracked.add_event(EventKind.FOUND, at, message)
    return tracked
