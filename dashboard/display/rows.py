"""Rows of the task list. Each revision of a task is rendered once, however many pages show it."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from dashboard.display.quick import macros
from dashboard.live.regions import Rows
from dashboard.live.rounds import known
from tasks_bridge.actions.gate import Actor
from tasks_bridge.models import Task
from tasks_bridge.rows import fetch, listed, load_by_id

_REMEMBERED = 5000
_VERSIONS = """SELECT task.id, revision, id_key, server.name, agent.name FROM tasks_bridge_task task
    JOIN tasks_bridge_server server ON server.id = server_id LEFT JOIN tasks_bridge_agent agent ON agent.id = agent_id
    WHERE task.id IN ({})"""
_rendered: OrderedDict[tuple[object, ...], str] = OrderedDict()
_lock = threading.Lock()


def task_rows(actor: Actor, ids: Sequence[int]) -> Rows:
    shown = known(("rows", actor.operates, actor.scope))
    if missing := [pk for pk in ids if pk not in shown]:
        shown |= _html(actor, missing)
    return {f"task-{pk}": shown[pk] for pk in ids if pk in shown}


def _html(actor: Actor, ids: list[int]) -> dict[int, str]:
    versions, tasks, operates = known("versions"), known("tasks"), actor.operates
    if unread := [pk for pk in ids if pk not in versions]:
        versions |= {row[0]: row for row in fetch(_VERSIONS.format(listed(unread)))}
    keys = {pk: (*row, operates) for pk in ids if (row := versions.get(pk)) and actor.scope.allows(row[3])}
    with _lock:
        html = {pk: _rendered[key] for pk, key in keys.items() if key in _rendered}
    changed = keys.keys() - html.keys()
    tasks |= {task.pk: task for task in load_by_id(Task, changed - tasks.keys())}
    template, cells = macros("tasks/row.jinja"), known("cells")
    for pk in changed & tasks.keys():
        task, (*_, server, agent, _) = tasks[pk], keys[pk]
        cells[pk] = cells.get(pk) or template.cells(task, server, agent)
        html[pk] = str(template.row(task, cells[pk], operates))
        with _lock:
            _rendered[pk, task.revision, *keys[pk][2:]] = html[pk]
            if len(_rendered) > _REMEMBERED:
                _rendered.popitem(last=False)
    return html
