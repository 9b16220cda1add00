"""Rows of the task list. Each revision of a task is rendered once, however many pages show it."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from dashboard.display.quick import render_quickly
from dashboard.live.regions import Rows
from tasks_bridge.actions.gate import Actor
from tasks_bridge.models import Task
from tasks_bridge.rows import among, fetch, load_by_id

_REMEMBERED = 5000
_VERSIONS = """SELECT task.id, revision, id_key, server.name, agent.name FROM tasks_bridge_task task
    JOIN tasks_bridge_server server ON server.id = server_id LEFT JOIN tasks_bridge_agent agent ON agent.id = agent_id
    WHERE task.id IN ({})"""
_rendered: OrderedDict[tuple[object, ...], str] = OrderedDict()
_lock = threading.Lock()


def task_rows(actor: Actor, ids: Sequence[int]) -> Rows:
    operates, allows = actor.operates, actor.scope.allows
    keys = {row[0]: (*row, operates) for row in fetch(_VERSIONS.format(among(ids).sql)) if allows(row[3])}
    with _lock:
        html = {pk: _rendered[key] for pk, key in keys.items() if key in _rendered}
    for task in load_by_id(Task, keys.keys() - html.keys()):
        *_, server, agent, _ = keys[task.pk]
        html[task.pk] = render_quickly("tasks/row.jinja", task=task, server=server, agent=agent, operates=operates)
        with _lock:
            _rendered[task.pk, task.revision, *keys[task.pk][2:]] = html[task.pk]
            if len(_rendered) > _REMEMBERED:
                _rendered.popitem(last=False)
    return {f"task-{pk}": html[pk] for pk in ids if pk in html}
