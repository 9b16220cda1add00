"""Rows of the task list. Each revision of a task is rendered once, however many pages show it."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from django.template.loader import get_template

from dashboard.live.regions import Rows
from tasks_bridge.actions.gate import Actor
from tasks_bridge.models import Task

_REMEMBERED = 5000
_rendered: OrderedDict[tuple[object, ...], str] = OrderedDict()
_lock = threading.Lock()


def task_rows(actor: Actor, ids: Sequence[int]) -> Rows:
    operates = actor.operates
    keys = {
        pk: (pk, *version, operates)
        for pk, *version in actor.scope.rows(Task).filter(pk__in=ids).values_list("pk", "revision", "first_seen_at")
    }
    with _lock:
        html = {pk: _rendered[key] for pk, key in keys.items() if key in _rendered}
    if missing := keys.keys() - html.keys():
        template = get_template("tasks/row.html")
        for task in Task.objects.filter(pk__in=missing).prefetch_related("server", "agent"):
            html[task.pk] = template.render({"task": task, "operates": operates})
            with _lock:
                _rendered[task.pk, task.revision, task.first_seen_at, operates] = html[task.pk]
                if len(_rendered) > _REMEMBERED:
                    _rendered.popitem(last=False)
    return {f"task-{pk}": html[pk] for pk in ids if pk in html}
