"""Holds the rows that one transaction reads and changes, and writes them back together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import compress
from operator import attrgetter, is_not
from typing import Any

import msgspec
from django.db import connection, models
from django.db.models import Q
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from tasks_bridge import audit
from tasks_bridge.attention import stuck_tasks
from tasks_bridge.capture.observations import Observation
from tasks_bridge.health import heartbeats
from tasks_bridge.models import (
    Action,
    ActionKind,
    Agent,
    AuditEntry,
    Cancel,
    Payload,
    SearchEntry,
    Server,
    Task,
    TaskEvent,
    Tool,
    Watch,
)
from tasks_bridge.models.choices import ERRORS
from tasks_bridge.protocol.facts import Client
from tasks_bridge.recorder import error_lines, progress, summaries
from tasks_bridge.recorder.tracked import Tracked
from tasks_bridge.search import indexing, trigrams
from tasks_bridge.stats import meters
from tasks_bridge.storage import broadcast
from tasks_bridge.storage.rows import (
    among,
    execute_each,
    fetch,
    insert_rows,
    listed,
    load_by_id,
    load_rows,
    marks,
    new_row,
    update_rows,
)
from tasks_bridge.storage.transactions import writing

_OPEN_CANCELS = (Cancel.REQUESTED, Cancel.ACKNOWLEDGED, Cancel.IGNORED)
_RUNS = ("durations", "upper_bounds", "call_durations")
_TOOLS = f"""SELECT id, server_id, name, {", ".join(_RUNS)} FROM tasks_bridge_tool
    WHERE server_id IN ({{}}) AND name IN ({{}})"""
_AGENT_SEEN = "UPDATE tasks_bridge_agent SET seen_at = %s WHERE id = %s AND (seen_at IS NULL OR seen_at < %s)"


class Batch:
    def __init__(self, server_ids: Iterable[int]) -> None:
        self._before: dict[int, tuple[models.Model, dict[str, Any]]] = {}
        # The servers' locks let one batch at a time decide which task a message belongs to.
        servers = load_by_id(Server, set(server_ids), lock=True)
        self.servers = {server.pk: self.track(server) for server in servers}
        self.tasks: dict[int, Tracked] = {}
        self.by_key: dict[tuple[int, int], list[Tracked]] = defaultdict(list)
        self.by_progress_token: dict[tuple[int, str], list[Tracked]] = defaultdict(list)
        self.server_changes: dict[int, list[tuple[datetime, str]]] = {}
        self.clients: dict[tuple[int, str, int | None], Client] = {}
        self._agents_seen: dict[int, datetime] = {}
        # These times say how far each web node's journal has been recorded. They are None until first needed.
        self.journals: list[datetime] | None = None
        self.meters = meters.Meters()
        self.our_outages: Any = SimpleLazyObject(lambda: heartbeats.outages(timezone.now()))
        self._last_steps: dict[Hashable, Callable[[], object]] = {}
        self._new_tasks: list[Tracked] = []
        self._asked_for: set[tuple[int, str, str]] = set()
        self._agent_names: dict[int, str] = {}
        self._tools: dict[tuple[int, str], Tool] = {}
        self._usual_runs: dict[tuple[int, str, str], stuck_tasks.Usual] = {}
        self._actions: dict[int, Action] = {}
        self._links: list[tuple[Action, Task]] = []
        self._audit: list[tuple[AuditEntry, Task | None]] = []

    def track[Row: models.Model](self, row: Row) -> Row:
        """Whatever changes on this row from now on is saved with the batch."""
        self._before[id(row)] = (row, row.__dict__.copy())
        return row

    def load(self, which: Q | set[int]) -> list[Tracked]:
        return self.adopt(
            load_by_id(Task, which) if isinstance(which, set) else load_rows(Task.objects.filter(which).order_by("pk"))
        )

    def adopt(self, found: list[Task]) -> list[Tracked]:
        """Takes tasks that have just been read. Those that the batch has already stay as it has them."""
        fresh = [task for task in found if task.pk not in self.tasks]
        if fresh:
            watches = {watch.task_id: watch for watch in load_by_id(Watch, [task.pk for task in fresh], lock=True)}
            for task in fresh:
                watch = watches.get(task.pk)
                tracked = self.tasks[task.pk] = Tracked(self.track(task), watch and self.track(watch))
                self.by_key[task.server_id, task.id_key].append(tracked)
                if watch and watch.progress_token:
                    self.by_progress_token[task.server_id, watch.progress_token].append(tracked)
        if cancelling := [task.pk for task in fresh if task.cancel in _OPEN_CANCELS]:
            for action in self.actions(Q(task__in=among(cancelling), kind=ActionKind.CANCEL, state__in=_OPEN_CANCELS)):
                self.tasks[action.task_id or 0].cancel = action
        return [self.tasks[task.pk] for task in found]

    def watched(self, server_id: int, condition: Q, *, with_calls: bool = False) -> Iterator[Tracked]:
        """Returns the watched tasks that may meet `condition`. This batch may have changed them, so check each."""
        self.load(Q(watch__server=server_id) & condition)
        return (t for t in self.of_server(server_id) if t.watch and (with_calls or not t.task.is_call))

    def load_watched(self, server_id: int, field: str, values: Iterable[str]) -> None:
        """Loads, in one query at most, the watched tasks that have any of these values in a field."""
        if fresh := {value for value in values if (server_id, field, value) not in self._asked_for}:
            self._asked_for.update((server_id, field, value) for value in fresh)
            self.load(Q(watch__server=server_id, **{f"{field}__in": fresh}))

    def watched_by(self, server_id: int, field: str, value: str) -> list[Tracked]:
        """Returns the watched tasks and calls that have this value in a field of their own, or of their watch."""
        self.load_watched(server_id, field, [value])
        read = attrgetter(field.replace("__", ".") if "__" in field else f"task.{field}")
        return [tracked for tracked in self.of_server(server_id) if tracked.watch and read(tracked) == value]

    def set_progress_token(self, tracked: Tracked, token: str) -> None:
        assert tracked.watch
        tracked.watch.progress_token = token
        if token:
            self.by_progress_token[tracked.task.server_id, token].append(tracked)

    def note_traffic(self, server_id: int, agent: int | None, at: datetime) -> None:
        if agent:
            server, self._agents_seen[agent] = self.servers[server_id], max(self._agents_seen.get(agent, at), at)
            server.traffic_at = max(server.traffic_at or at, at)

    def of_server(self, server_id: int) -> list[Tracked]:
        return [t for t in [*self.tasks.values(), *self._new_tasks] if t.task.server_id == server_id]

    def actions(self, condition: Q) -> list[Action]:
        found = load_rows(Action.objects.filter(condition).select_for_update())
        return [
            self._actions.get(action.pk) or self._actions.setdefault(action.pk, self.track(action)) for action in found
        ]

    def action(self, pk: int) -> Action | None:
        return self._actions.get(pk)

    def add_task(self, task: Task) -> Tracked:
        tracked = Tracked(task)
        self._new_tasks.append(tracked)
        self.by_key[task.server_id, task.id_key].append(tracked)
        return tracked

    def set_id_key(self, tracked: Tracked, key: int) -> None:
        task = tracked.task
        self.by_key[task.server_id, task.id_key].remove(tracked)
        task.id_key = key
        self.by_key[task.server_id, key].append(tracked)

    def remove(self, tracked: Tracked, *, into: Tracked | None = None) -> None:
        """Deletes a call's row when the batch is saved. Its events and actions go to `into`, if that is given."""
        task, tracked.watch = tracked.task, None
        self.by_key[task.server_id, task.id_key].remove(tracked)

        def delete() -> None:
            for model in (TaskEvent, Action) if into else ():
                model.objects.filter(task=task.pk).update(task=into and into.task.pk)
            summaries.update([(task.__dict__, None)])
            Task.objects.filter(pk=task.pk).only("pk").delete()

        self.after_save(id(tracked), delete)

    def link(self, action: Action, task: Task) -> Action:
        """Links an action to its task when the batch is saved. Either may be new."""
        self._links.append((action, task))
        return action

    def tool(self, server_id: int, name: str) -> Tool:
        if (server_id, name) not in self._tools:
            # The tools of the batch's other tasks are likely to be asked for next.
            self.load_tools({name, *(tracked.task.tool for tracked in self.tasks.values())})
        if (server_id, name) not in self._tools:
            self._tools[server_id, name] = self.track(
                Tool.objects.create(server_id=server_id, name=name, folded=name.casefold())
            )
        return self._tools[server_id, name]

    def load_tools(self, names: set[str]) -> None:
        sql = _TOOLS.format(listed(self.servers), marks(names))
        for pk, server, found, *lists in fetch(sql, [*names]):
            if (server, found) not in self._tools:
                runs = dict(zip(_RUNS, map(msgspec.json.decode, lists), strict=True))
                tool = new_row(Tool, id=pk, server_id=server, name=found, **runs)
                self._tools[server, found] = self.track(tool)

    def usual(self, task: Task) -> stuck_tasks.Usual:
        key = (task.server_id, task.tool, task.kind)
        if key not in self._usual_runs:
            runs = self.tool(task.server_id, task.tool).runs_as(task.kind) if task.tool else ([], [])
            self._usual_runs[key] = stuck_tasks.usual(*runs)
        return self._usual_runs[key]

    def actor_of(self, observation: Observation) -> str:
        """Returns the name that the audit log gives to the observation's agent."""
        assert observation.caller
        if (agent := observation.caller.agent or 0) not in self._agent_names:
            self._agent_names[agent] = Agent.objects.get(pk=agent).name
        return f"agent:{self._agent_names[agent]}"

    def after_save(self, key: Hashable, step: Callable[[], object]) -> None:
        """Runs a step in this transaction, once the rows are written. A later step replaces one with its key."""
        self._last_steps[key] = step

    def audit(self, server_id: int, task: Task | None, **fields: Any) -> None:
        server = {"server": self.servers[server_id].name} if server_id else {}
        self._audit.append((new_row(AuditEntry, **server, **fields), task))

    def audit_action(self, action: Action, task: Task | None, at: datetime, target: str = "", cause: str = "") -> None:
        """If the action's detail may quote the server, give a `cause` that doesn't. Erasing can't reach the log."""
        self.audit(
            action.server_id,
            task,
            at=at,
            actor=action.actor,
            address=action.address,
            action=f"task.{action.kind}",
            target=target or (task and (task.tool or task.task_id)) or "",
            reason=action.reason,
            result=action.state,
            detail=cause or action.detail,
        )

    def save(self) -> None:
        self._describe_errors()
        self._insert_tasks()
        self._insert_actions()
        visible = self._save_tasks()
        summaries.update(
            [
                (before, t.task.__dict__)
                for t in self.tasks.values()
                if (before := self._before[id(t.task)][1]) != t.task.__dict__
            ]
            + [(None, t.task.__dict__) for t in self._new_tasks]
        )
        changes: dict[type[models.Model], dict[Any, dict[str, Any]]] = defaultdict(dict)
        for row, _ in self._before.values():
            changes[type(row)][row.pk] = self._changes(row)
        for model, rows in changes.items():
            update_rows(model, rows)
        for step in self._last_steps.values():
            step()
        # The steps refer back to the batch, which would keep its rows until the next garbage collection.
        self._last_steps.clear()
        # The index is updated after the tasks' own rows, which it reads.
        trigrams.index(
            [
                t.task.pk
                for t in [*self.tasks.values(), *self._new_tasks]
                if t.task.outcome and (t.events or t.payload or self._has_new_text(t))
            ]
        )
        self._save_agents_seen()
        self.meters.store()
        for entry, task in self._audit:
            entry.task = task.pk if task else None
        audit.append([entry for entry, _ in self._audit])
        if visible or self._audit or any(changes[Action].values()):
            broadcast.after_commit()

    def _save_agents_seen(self) -> None:
        """Servers and nodes are recorded in any order. Other batches lock these rows too, so they go by their ids."""
        stored = connection.ops.adapt_datetimefield_value
        execute_each(_AGENT_SEEN, [(stored(at), pk, stored(at)) for pk, at in sorted(self._agents_seen.items())])

    def _describe_errors(self) -> None:
        stored = error_lines.stored_payloads(tracked.task for tracked in self.tasks.values())
        for tracked in (*self.tasks.values(), *self._new_tasks):
            if (task := tracked.task).outcome in ERRORS or task.error_group is not None:
                stores_payloads = self.servers[task.server_id].privacy.store_payloads
                error_lines.describe(task, stored.get(task.pk, {}) | tracked.payload, stores_payloads=stores_payloads)

    def _has_new_text(self, tracked: Tracked) -> bool:
        return id(tracked.task) not in self._before or "folded" in self._changes(tracked.task)

    def _changes(self, row: models.Model) -> dict[str, Any]:
        before = self._before[id(row)][1]
        now = row.__dict__
        if now == before:
            return {}
        # Few values are new objects, and this finds them without a loop in Python.
        assigned = compress(before, map(is_not, before.values(), now.values(), strict=False))
        return {name: now[name] for name in assigned if name[0] != "_" and before[name] != now[name]}

    def _insert_tasks(self) -> None:
        for tracked in self._new_tasks:
            tracked.task.folded = indexing.folded_text(tracked.task)
        insert_rows([tracked.task for tracked in self._new_tasks], with_ids=True)
        insert_rows([new_row(Payload, task_id=t.task.pk, **t.payload) for t in self._new_tasks])

    def _insert_actions(self) -> None:
        for action, task in self._links:
            action.task_id = task.pk
        insert_rows([action for action, _ in self._links if action.pk is None], with_ids=True)

    def _save_tasks(self) -> bool:
        for tracked in self.tasks.values():
            task = tracked.task
            if (changed := self._changes(task)) or tracked.events or tracked.payload:
                task.revision += 1
                task.checked_at = tracked.watch.checked_at if tracked.watch else task.checked_at
                if changed.keys() & indexing.SEARCHED:
                    task.folded = indexing.folded_text(task)
        update_rows(Payload, {pk: tracked.payload for pk, tracked in self.tasks.items()})
        progress.fold_stored(self.tasks.values())
        events, entries, new_watches, ended = [], [], [], []
        for tracked in [*self.tasks.values(), *self._new_tasks]:
            pk = tracked.task.pk
            for event in tracked.events:
                event.task_id = pk
            events += tracked.events
            if (arguments := tracked.payload.get("arguments")) or (arguments is not None and tracked.task.labels):
                text, paths = indexing.index_arguments(arguments, tracked.task.labels)
                entries.append(new_row(SearchEntry, task_id=pk, text=text, paths=paths))
            if tracked.watch is not tracked.stored_watch:
                if tracked.stored_watch:
                    ended.append(pk)
                    del self._before[id(tracked.stored_watch)]
                if tracked.watch:
                    tracked.watch.task_id = pk
                    new_watches.append(tracked.watch)
        if ended:
            Watch.objects.filter(pk__in=among(ended)).delete()
        insert_rows(new_watches)
        insert_rows(events)
        if replaced := [pk for pk, tracked in self.tasks.items() if "arguments" in tracked.payload]:
            SearchEntry.objects.filter(pk__in=among(replaced)).delete()
        insert_rows(entries)
        return bool(events or self._new_tasks)


@contextmanager
def open_batch(server_ids: Iterable[int]) -> Iterator[Batch]:
    with writing():
        batch = Batch(server_ids)
        yield batch
        batch.save()


@contextmanager
def lock_servers(server_ids: Iterable[int]) -> Iterator[dict[int, Server]]:
    """Opens a transaction in which nobody else can change these servers' tasks. Changes to the servers are saved."""
    with open_batch(server_ids) as batch:
        yield batch.servers
