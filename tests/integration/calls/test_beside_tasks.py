"""Calls share the table with tasks, and keep their own thresholds, figures and retention."""

import csv
import io
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.accounts.actors import COMMAND_LINE
from tasks_bridge.actions.settings import set_retention
from tasks_bridge.maintenance import retention
from tasks_bridge.models import Task
from tasks_bridge.models.allowed_servers import ALL_SERVERS
from tasks_bridge.search.facets import facet_counts
from tests.support.calls import SlowTool, assert_released
from tests.support.scripted import DONE

DAY = 86400


def test_a_call_is_silent_after_a_minute_and_a_task_after_five(story):
    call = story.call("1")
    story.create("t")
    for second in range(2, 60, 2):
        assert not story.hold(call, second).attention
    assert story.hold(call, 62).attention
    assert not story.poll(62).attention


def test_a_tools_tasks_dont_make_its_calls_slow(story):
    for number in range(25):
        story.run(f"t{number}", 2)
    call = story.call("1")
    assert not any(story.hold(call, second).attention for second in range(2, 50, 2))
    for number in range(25):
        story.call(f"c{number}", 0.5, tool="quick")
    call = story.call("2", at=1, tool="quick")
    assert [story.hold(call, second).attention for second in range(2, 50, 2)][-1]


@pytest.mark.parametrize(
    ("call_days", "kept"), [(None, ["task", "middling", "new", "live"]), (7, ["task", "new", "live"])]
)
def test_calls_are_kept_as_long_as_tasks_unless_they_have_a_period(story, call_days, kept):
    story.start = timezone.now() - timedelta(days=40)
    story.run("task", 5, at=20 * DAY)
    for name, day in (("old", 0), ("middling", 20), ("new", 39)):
        story.call(name, 0.1, at=day * DAY)
    story.call("live")
    set_retention(COMMAND_LINE, payload_days=None, task_days=30, audit_days=None, call_days=call_days)
    while retention.prune_a_batch():
        pass
    assert list(Task.objects.order_by("pk").values_list("task_id", flat=True)) == kept
    assert facet_counts(ALL_SERVERS, "kind:call")["total"].total == len(kept) - 1


def test_an_export_has_both_kinds(lens, connect):
    server, name, agent = connect()
    lens.task(name, agent.start("work"))
    server.on["tools/call"] = lambda *_: {"result": DONE}
    agent.call("delete_customer", {"id": 7})
    lens.call(name, outcome="succeeded")
    text = lens.api.get("/tasks/export", params={"q": f"server:{name}", "format": "csv"}).text
    rows = [(row["kind"], row["tool"]) for row in csv.DictReader(io.StringIO(text))]
    assert rows == [("task", "work"), ("call", "delete_customer")]


@pytest.mark.slow
def test_the_terminal_cancels_a_call_and_says_that_a_bare_query_means_tasks(lens, connect):
    server, name, agent = connect()
    SlowTool(server)
    pending, call = agent.begin_call(), lens.call(name, status="working")
    env = {"TASKLENS_URL": lens.url, "TASKLENS_TOKEN": lens.token}
    bare = lens.run("tasks", "cancel", "--query", f"server:{name}", "--reason", "r", env=env, check=False)
    assert "kind:" in bare.stderr and not pending.done()
    assert "released" in lens.run("tasks", "cancel", str(call["id"]), "--reason", "r", env=env).stdout
    assert_released(pending)
