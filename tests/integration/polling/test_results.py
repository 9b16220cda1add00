"""A result is the agent's first. Some 2025 servers, such as the Rust SDK's up to 2.2, hand it out only once."""

import json
import sys
import time

import msgspec
import pytest

from tasks_bridge import recorder
from tasks_bridge.models import Meter, Tool, Watch
from tasks_bridge.protocol import facts
from tests.support.agent import OLD
from tests.support.instance import unique
from tests.support.processes import ROOT, eventually
from tests.support.scripted import DONE
from tests.support.stdio import StdioAgent
from tests.support.story import RESULT

NOT_READ = "Result not read yet."


def forgetting(server):
    def read_once(received, _):
        if (task_id := received.params["taskId"]) in server.tasks:
            return {"result": server.tasks.pop(task_id)["result"]}

    server.on["tasks/result"] = read_once


def findings(lens, name):
    return {finding["code"] for finding in lens.get(f"/servers/{name}/findings")["items"]}


def test_the_agent_gets_every_result_from_a_server_that_forgets(lens, connect):
    server, name, agent = connect(is_known=False)
    forgetting(server)
    for result, outcome in ((DONE, "succeeded"), ({**DONE, "isError": True}, "tool_error")):
        server.finish(task_id := agent.start("work"), result)
        lens.task(name, task_id, outcome="succeeded", note=NOT_READ, result=None)
        assert agent.result(task_id) == result
        lens.task(name, task_id, outcome=outcome, note=None, result=result)
        eventually(lambda: "forgets_results" in findings(lens, name))
    assert server.ours("tasks/result") == []


@pytest.mark.one_store
def test_the_same_through_wrap_with_a_server_that_takes_only_integer_ids(lens, tmp_path):
    command, name = [sys.executable, ROOT / "tests/peers/strict_stdio_server.py"], unique("stdio")
    agent = StdioAgent(tmp_path, lens, name, command, OLD)
    try:
        meta = {"_meta": {"example.com/tenant": "acme"}}
        finishing, hanging = agent.start("finish", **meta), agent.start("hang", **meta)
        lens.task(name, finishing, outcome="succeeded", note=NOT_READ)
        assert agent.request("tasks/result", {"taskId": finishing, **meta})["result"] == DONE
        lens.task(name, finishing, result=DONE)
        lens.cancel(lens.task(name, hanging))
        lens.task(name, hanging, cancel="confirmed")
        assert [message["id"] for message in agent.heard] == [1, 2, 3, 4]
    finally:
        agent.kill()


def test_once_a_server_is_seen_to_keep_results_they_are_read_at_once(lens, connect):
    server, name, agent = connect(is_known=False)
    left, read = agent.start("work"), agent.start("work")
    server.finish(left), server.finish(read)
    lens.task(name, left, note=NOT_READ)
    agent.result(read)
    lens.task(name, left, result=DONE, note=None)
    server.finish(later := agent.start("work"))
    assert lens.task(name, later, outcome="succeeded")["result"] == DONE
    eventually(lambda: not lens.sql(f"SELECT 1 FROM tasks_bridge_watch WHERE task_id = {lens.task(name, read)['id']}"))


def test_a_result_that_its_agent_never_asks_for_is_read_after_abandoned_after(lens, connect):
    server, name, agent = connect(is_known=False, abandoned_after=2)
    server.finish(task_id := agent.start("work"))
    started = time.monotonic()
    lens.task(name, task_id, result=DONE)
    assert server.ours("tasks/result")[0].at - started > 2


def test_a_listed_tasks_result_is_left_to_the_agent_that_we_cannot_see(lens, scripted):
    server = scripted()
    server.capabilities["tasks"]["list"] = {}
    server.create(), server.finish("task-1")
    name = lens.add_server(server.url, is_known=False)
    lens.task(name, "task-1", outcome="succeeded", note=NOT_READ)
    eventually(lambda: len(server.ours("tasks/list")) > 1)
    assert server.ours("tasks/result") == []


@pytest.fixture
def old_story(story):
    story.caller = msgspec.structs.replace(story.caller, protocol=OLD)
    return story


def result_due(story):
    return (Watch.objects.get().result_due_at - story.start).total_seconds()


@pytest.mark.parametrize(
    ("keeps", "ttl", "ended", "due"),
    [
        (None, None, 5, 125),
        (None, 60, 5, 54),
        # FastMCP says 60 s of a task that has already run for longer.
        (None, 60, 90, 144),
        (True, None, 5, 6),
        (False, 3600, 5, 3590),
        (False, None, 5, 86405),
    ],
)
def test_when_a_result_falls_due(old_story, keeps, ttl, ended, due):
    old_story.server.keeps_results = keeps
    old_story.server.save()
    old_story.create(ttl=ttl)
    old_story.poll(ended, status="completed")
    assert (result_due(old_story), Watch.objects.get().poll_at) == (due, old_story.at(due))


def test_an_agent_that_keeps_asking_holds_the_result_for_ten_minutes_at_most(old_story):
    old_story.create()
    recorder.record([old_story.sighting(at, status="completed") for at in range(10, 300, 10)])
    assert result_due(old_story) == 410
    recorder.record([old_story.sighting(at, status="completed") for at in range(300, 600, 10)])
    assert result_due(old_story) == 610


def test_a_correction_leaves_no_trace_of_the_success(old_story):
    old_story.create()
    assert (old_story.poll(5, status="completed").outcome, Tool.objects.get().durations) == ("succeeded", [5])
    error = facts.Result(json.dumps({"isError": True}), is_error=True)
    recorder.record([old_story.observation(facts.ResultRead('"t"', error), 8)])
    counted = dict(Meter.objects.filter(name="outcomes").values_list("label", "value"))
    assert (old_story.task().outcome, Tool.objects.get().durations, counted) == ("tool_error", [], {"tool_error": 1})


def test_a_server_that_forgets_only_later_is_found_out_by_the_agents_refusal(old_story):
    old_story.server.keeps_results = True
    old_story.server.save()
    task = old_story.create()
    old_story.poll(5, status="completed")
    ours = {"task": task.pk, "used": old_story.caller.access}
    gone = facts.ReadFailed('"t"', facts.Failure(facts.Trouble.NOT_FOUND, "Task not found"))
    recorder.record([old_story.observation(facts.ResultRead('"t"', RESULT), 5, **ours), old_story.observation(gone, 9)])
    old_story.server.refresh_from_db()
    assert old_story.server.keeps_results is False


@pytest.mark.parametrize(
    "refusal",
    [
        {"result": {"content": [{"type": "text", "text": "Result already retrieved"}], "isError": True}},
        {"error": {"code": -32603, "message": "Already consumed"}},
    ],
    ids=["tool_error", "rpc_error"],
)
def test_a_server_that_keeps_the_task_but_not_its_result_is_seen_to_forget(lens, connect, refusal):
    server, name, agent = connect(is_known=False)
    server.finish(task_id := agent.start("work"))
    assert agent.result(task_id) == DONE
    server.on["tasks/result"] = lambda *_: refusal
    eventually(lambda: "forgets_results" in findings(lens, name))
    lens.task(name, task_id, outcome="succeeded", result=DONE)
