"""This benchmark renders the task list's rows and facets with Jinja and with Django's engine, side by side.

The Django templates in django_templates/ are translations of templates/tasks/*.jinja, with the same helpers. The run
stops if the two differ in anything but whitespace, so change them together.
"""

import os
import re
import statistics
import time
from datetime import UTC, datetime, timedelta

import django
from django.template import Context, Engine, Library
from django.urls import reverse

from benchmarks.measuring import HERE, ratio, table

ROUNDS = 41
ROWS = 50
register = Library()


def _tasks():
    from tasks_bridge.models import Task

    now = datetime.now(UTC)
    common = {"tool": "export_report", "preview": '{"month": "2026-11"}', "created_at": now - timedelta(minutes=3)}
    working = {"status": "working", "status_message": "Exporting", "progress": 3, "progress_total": 10}
    ended = {"status": "completed", "outcome": "succeeded", "ended_at": now, "duration": 180.0}
    return [Task(id=100 + index, **common, **(ended if index % 2 else working)) for index in range(ROWS)]


def _facet_groups():
    choices = tuple((f"value_{index}", index * 700, index == 1, f"/tasks?q={index}") for index in range(5))
    fields = ("is", "attention", "status", "outcome", "server", "tool", "agent")
    return [(field, field.title(), choices, False, index < 4, 0) for index, field in enumerate(fields)]


def _django_templates():
    from dashboard.display import html, jinja, links

    register.simple_tag(links.url, name="fast_url")
    register.filter(jinja.clipped)
    register.filter("thousands", lambda number: f"{number:,}")
    register.filter("facet_label", lambda value, is_fixed: html.humanise(value).capitalize() if is_fixed else value)
    register.filter(
        "shows_cancel",
        lambda task: task.cancel and task.cancel != "confirmed" and (task.cancel != "ignored" or not task.attention),
    )
    engine = Engine(builtins=["dashboard.templatetags.display", __name__])
    sources = ((HERE / "django_templates" / f"{name}.html").read_text() for name in ("cells", "row", "facets"))
    return [engine.from_string(re.sub(r"(?m)^ +", "", source)) for source in sources]


def _normalised(markup):
    """The engines differ in whitespace, and in which entity they write for a quotation mark."""
    return "".join(str(markup).split()).replace("&quot;", "&#34;")


def _median_microseconds(*candidates):
    """The candidates take turns and are timed by CPU, so that a busy machine affects them alike."""
    timings = [[] for _ in candidates]
    for _ in range(ROUNDS):
        for work, taken in zip(candidates, timings, strict=True):
            started = time.thread_time()
            work()
            taken.append(1e6 * (time.thread_time() - started))
    return [statistics.median(taken) for taken in timings]


def run(folder, options):
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.settings")
    django.setup()
    from dashboard.display.jinja import macros
    from dashboard.display.links import url
    from dashboard.display.permissions import row_controls

    tasks, groups = _tasks(), _facet_groups()
    cells, row, facets = _django_templates()
    row_macros, facet_macros = macros("tasks/row.jinja"), macros("tasks/facets.jinja")

    def jinja_row(task):
        return row_macros.row(task, row_macros.cells(task, "billing", "bot"), row_controls(task, True))

    def django_row(task):
        values = {"task": task, "server": "billing", "agent": "bot", "controls": row_controls(task, True)}
        # Localising numbers is slow and Jinja doesn't do it, so it is off to be fair to Django.
        context = Context(values, use_l10n=False)
        context["cells"] = cells.render(context)
        return row.render(context)

    cases = {
        f"{ROWS} rows": (lambda: "".join(map(jinja_row, tasks)), lambda: "".join(map(django_row, tasks))),
        "Facets": (
            lambda: facet_macros.facets(groups),
            lambda: facets.render(Context({"groups": groups}, use_l10n=False)),
        ),
    }
    results = []
    for name, (with_jinja, with_django) in cases.items():
        assert _normalised(with_jinja()) == _normalised(with_django()), f"{name}: the templates differ"
        jinja_time, django_time = _median_microseconds(with_jinja, with_django)
        results.append([name, jinja_time, django_time, ratio(django_time, jinja_time)])
    table("Template engines, in µs of CPU", ["Rendering", "Jinja", "Django", "Django takes"], results)

    timings = _median_microseconds(
        lambda: [url("task", task.id) for task in tasks], lambda: [reverse("task", args=[task.id]) for task in tasks]
    )
    table("One link to a task, in µs of CPU", ["Cached prefix", "reverse"], [[taken / ROWS for taken in timings]])
