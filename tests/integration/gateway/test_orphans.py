"""What becomes of a task whose agent closes its session."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.agent import OLD
from tests.support.processes import eventually
from tests.support.strands import call_with_strands


def set_to(lens, server, on_close, **more):
    assert lens.api.put(f"/servers/{server}/on-close", json={"on_close": on_close, **more}).is_success


def deletes(server):
    return [received for received in server.received if received.verb == "DELETE"]


def findings(lens, server):
    return {finding["code"]: finding for finding in lens.get(f"/servers/{server}/findings")["items"]}


@pytest.mark.long
@pytest.mark.one_store
@pytest.mark.parametrize("name", ["fastmcp2", "ts1"])
def test_each_setting_when_strands_gives_up(lens, start_peer, name):
    peer = start_peer(name)
    servers = {setting: lens.add_server(peer.url) for setting in ("forward", "cancel", "keep")}

    def give_up(setting):
        set_to(lens, servers[setting], setting)
        assert call_with_strands("1.30.0", lens, servers[setting], "sleep", {"seconds": 15}, 1)["status"] == "error"
        return eventually(lambda: lens.tasks(f"server:{servers[setting]}"))[0]["task_id"]

    with ThreadPoolExecutor() as threads:
        ids = dict(zip(servers, threads.map(give_up, servers), strict=True))
    lost = lens.task(servers["forward"], ids["forward"], outcome="lost")
    assert "closed its session" in lost["note"]
    assert "keep the session open" in findings(lens, servers["forward"])["orphans"]["fix"]
    cancelled = lens.task(servers["cancel"], ids["cancel"], outcome="cancelled", cancel="confirmed")
    assert "closed its session" in lens.audit(cancelled)[0]["reason"]
    kept = lens.task(servers["keep"], ids["keep"], outcome="succeeded", timeout=30)
    assert ("slept 15" in str(kept["result"]), "session_held" in str(kept["events"])) == (True, True)
    assert "orphans" not in findings(lens, servers["cancel"]) | findings(lens, servers["keep"])


def test_a_kept_session_can_still_cancel_and_is_then_closed_as_its_agent(lens, connect):
    server, name, agent = connect()
    set_to(lens, name, "keep")
    agent.use_token("the-agents-own")
    first, second = agent.start("work"), agent.start("work")
    assert agent.close_session().status_code == 200
    lens.cancel(lens.task(name, first))
    lens.task(name, first, outcome="cancelled")
    assert deletes(server) == []
    server.finish(second)
    lens.task(name, second, outcome="succeeded")
    (delete,) = eventually(lambda: deletes(server))
    sent = (delete.headers["mcp-session-id"], delete.headers["authorization"])
    assert sent == (agent.http.headers["mcp-session-id"], "Bearer the-agents-own")
    eventually(lambda: lens.sql("SELECT count(*) FROM tasks_bridge_heldsession") == [(0,)])


@pytest.mark.parametrize(("token", "outcome"), [("renewed", "cancelled"), ("a-strangers", None)])
def test_a_delete_cancels_only_what_its_own_credential_can_read(lens, connect, token, outcome):
    server, name, agent = connect()
    set_to(lens, name, "cancel")
    for verb in ("POST", "DELETE"):
        server.on[verb] = lambda got, _: web.Response(status=401) if "stranger" in str(got.headers) else None
    agent.use_token("first")
    task_id = agent.start("work")
    agent.use_token(token)
    agent.close_session()
    eventually(lambda: deletes(server))
    assert (lens.task(name, task_id)["outcome"], bool(server.ours("tasks/cancel"))) == (outcome, bool(outcome))


def test_a_session_is_held_only_up_to_the_limit(lens, connect):
    server, name, agent = connect()
    server.on["DELETE"] = lambda *_: server.tasks.clear()
    set_to(lens, name, "keep", hold_for=1)
    task_id = agent.start("work")
    agent.close_session()
    task = lens.task(name, task_id, outcome="lost")
    assert ("its time was up" in str(task["events"]), len(deletes(server))) == (True, 1)
    assert "for longer" in findings(lens, name)["orphans"]["fix"]


def test_a_refused_cancel_does_not_hold_the_session(lens, connect):
    server, name, agent = connect()
    server.on["DELETE"] = lambda *_: server.tasks.clear()
    server.on["tasks/cancel"] = lambda *_: {"error": {"code": -32601, "message": "no"}}
    set_to(lens, name, "cancel")
    task_id = agent.start("work")
    agent.close_session()
    lens.task(name, task_id, outcome="lost", cancel="refused")
    assert (len(server.ours("tasks/cancel")), len(deletes(server))) == (1, 1)


def test_a_session_without_live_tasks_is_closed_by_the_agent_itself(lens, connect):
    server, name, _ = connect()
    set_to(lens, name, "keep")
    server.on["DELETE"] = lambda *_: web.Response(status=405)
    # Under load, Tasklens may be unable to tell in time, and then holds it.
    eventually(lambda: lens.agent(name, OLD).close_session().status_code == 405)
    assert not deletes(server)[-1].is_ours


def test_a_hold_outlasts_a_crash_and_needs_no_answer_from_the_server(start_tasklens, scripted):
    lens, server = start_tasklens(restarts=True), scripted()
    set_to(lens, name := lens.add_server(server.url), "cancel")
    agent = lens.agent(name, OLD)
    task_id = agent.start("work")
    server.stop()
    assert agent.close_session().status_code == 200
    lens.process.stop(signal.SIGKILL)
    server.start()
    lens.start()
    lens.task(name, task_id, outcome="cancelled")
    assert len(eventually(lambda: deletes(server))) == 1
