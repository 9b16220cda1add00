"""A cancel shows its true state, whatever the server replies."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.agent import BOTH, NEW
from tests.support.processes import eventually

ACKNOWLEDGE = {"result": {}}


def results(lens, task):
    return [entry["result"] for entry in lens.audit(task)]


@pytest.mark.parametrize("version", BOTH)
def test_many_clicks_cancel_once_and_the_audit_log_says_who_and_why(lens, connect, version):
    server, name, agent = connect(version)
    # The cancel and the reading after it must not wait for a poll.
    server.poll_hint = 600_000
    task = lens.task(name, agent.start("work"))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: lens.cancel(task, "wrong month"), range(6)))
    lens.task(name, "task-1", cancel="confirmed", outcome="cancelled")
    assert len(server.ours("tasks/cancel")) == 1
    assert [
        (e["actor"], e["action"], e["reason"], e["result"], e["server"], e["address"]) for e in lens.audit(task)
    ] == [
        ("token:tests", "task.cancel", "wrong month", result, name, "127.0.0.1")
        for result in ("requested", "confirmed")
    ]


def test_an_acknowledged_cancel_is_not_yet_a_cancelled_task(lens, connect):
    server, name, agent = connect(NEW, cancel_ignored_after=600)
    server.on["tasks/cancel"] = lambda *_: ACKNOWLEDGE
    task = lens.cancel(lens.task(name, agent.start("work")))
    lens.task(name, "task-1", cancel="acknowledged", status="working", outcome=None, attention=[])
    lens.api.put(f"/servers/{name}/thresholds", json={"cancel_ignored_after": 1}).raise_for_status()
    lens.task(name, "task-1", cancel="ignored", outcome=None, attention=["cancel_ignored"])
    server.tasks["task-1"]["status"] = "cancelled"
    lens.task(name, "task-1", cancel="confirmed", outcome="cancelled", attention=[])
    assert results(lens, task) == ["requested", "ignored", "confirmed"]


@pytest.mark.parametrize(("code", "words"), [(-32601, "doesn't offer cancelling"), (-32602, "not now")])
def test_a_refusal_says_why_and_can_be_tried_again(lens, connect, code, words):
    server, name, agent = connect()
    server.on["tasks/cancel"] = lambda *_: {"error": {"code": code, "message": "not now"}}
    task = lens.cancel(lens.task(name, agent.start("work")))
    assert words in lens.task(name, "task-1", cancel="refused", outcome=None)["events"][-1]["message"]
    server.on.clear()
    lens.cancel(task)
    lens.task(name, "task-1", cancel="confirmed")
    assert results(lens, task) == ["requested", "refused", "requested", "confirmed"]


def test_an_error_for_a_task_that_has_just_finished_is_too_late(lens, connect):
    server, name, agent = connect()
    server.on["tasks/cancel"] = lambda *_: server.finish("task-1") or {"error": {"code": -32602, "message": "terminal"}}
    task = lens.cancel(lens.task(name, agent.start("work")))
    lens.task(name, "task-1", cancel="too_late", outcome="succeeded")
    response = lens.api.post(f"/tasks/{task['id']}/cancel", json={"reason": "again"})
    assert (response.status_code, len(server.ours("tasks/cancel"))) == (409, 1)
    assert "already ended" in response.json()["detail"]


@pytest.mark.slow
def test_a_task_that_vanishes_after_the_acknowledgement_is_unconfirmed(lens, connect):
    server, name, agent = connect(NEW)
    server.on["tasks/cancel"] = lambda *_: server.tasks.clear() or ACKNOWLEDGE
    lens.cancel(lens.task(name, agent.start("work")))
    lens.task(name, "task-1", cancel="unconfirmed", outcome="lost")


def test_a_passing_fault_is_retried_and_a_dead_server_is_reported(lens, connect):
    server, name, agent = connect()
    server.on["tasks/cancel"] = lambda *_: server.on.clear() or web.Response(status=503)
    lens.cancel(lens.task(name, agent.start("work")))
    lens.task(name, "task-1", cancel="confirmed")

    task = lens.task(name, agent.start("work"))
    server.stop()
    lens.cancel(task)
    lens.task(name, "task-2", cancel="unreachable", outcome=None)
    assert "connection refused" in lens.audit(task)[-1]["detail"]
    server.start()


@pytest.mark.parametrize("version", BOTH)
def test_an_agents_own_cancel_is_attributed_and_checked(lens, connect, version):
    server, name, agent = connect(version)
    server.poll_hint = 600_000
    agent.request("tasks/cancel", {"taskId": agent.start("work")})
    task = lens.task(name, "task-1", cancel="confirmed", outcome="cancelled")
    assert {entry["actor"] for entry in lens.audit(task)} == {f"agent:{lens.agent_name}"}
    assert server.ours("tasks/get")
    assert server.ours("tasks/cancel") == []


def test_a_viewer_cannot_cancel(lens, connect):
    server, name, agent = connect()
    task = lens.task(name, agent.start("work"))
    viewer = lens.client(lens.run("token", "create", "looker", "--role", "viewer").stdout.strip())
    assert viewer.get(f"/tasks/{task['id']}").is_success
    assert viewer.post(f"/tasks/{task['id']}/cancel", json={"reason": "no"}).status_code == 403
    eventually(lambda: len(server.ours("tasks/get")) >= 2)
    assert server.ours("tasks/cancel") == []
    assert [(entry["actor"], entry["result"]) for entry in lens.audit(task)] == [("token:looker", "denied")]
