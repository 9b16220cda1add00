"""The four ways in which an observer can hurt an agent on real servers. We cause none of them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import OLD, Agent, messages_in
from tests.support.processes import eventually

pytestmark = pytest.mark.one_store


@pytest.mark.parametrize("name", ["sdk1", "sdk1-old"])
def test_our_visits_never_break_task_creation(start_tasklens, start_peer, name):
    peer, lens = start_peer(name), start_tasklens()
    bystander = Agent(peer.url, OLD)

    def bystander_can_run_a_task():
        task_id = bystander.start("sleep", {"seconds": 0})
        return eventually(lambda: bystander.status(task_id) == "completed")

    server = lens.add_server(peer.url)
    assert bystander_can_run_a_task()
    checked_at = lens.get(f"/servers/{server}")["checked_at"]
    lens.post(f"/servers/{server}/check")
    eventually(lambda: lens.get(f"/servers/{server}")["checked_at"] != checked_at)
    assert bystander_can_run_a_task()
    lens.process.stop(how=15)
    assert bystander_can_run_a_task()
    lens.start()
    lens.api.delete(f"/servers/{server}")
    assert bystander_can_run_a_task()


@pytest.mark.parametrize("name", ["sdk1", "ts1", "ts1-old", "everything"])
def test_the_agent_still_gets_its_question(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = lens.agent(server, OLD)
    asking = ("simulate-research-query", {"topic": "python", "ambiguous": True}) if name == "everything" else ("ask",)
    task_id = agent.start(*asking)
    first = lens.task(server, task_id, status="input_required")
    eventually(lambda: lens.task(server, task_id)["checked_at"] > first["checked_at"])

    with agent.stream("tasks/result", {"taskId": task_id}) as response:
        messages = messages_in(response)
        question = next(message for message in messages if message.get("method") == "elicitation/create")
        assert eventually(lambda: lens.task(server, task_id)["input_requests"])
        answer = {"interpretation": "snake"} if name == "everything" else {"name": "Ada"}
        agent.send({"id": question["id"], "result": {"action": "accept", "content": answer}})
        assert "result" in next(message for message in messages if "method" not in message)

    kinds = [event["kind"] for event in lens.task(server, task_id, outcome="succeeded", input_requests=None)["events"]]
    assert kinds.index("input_asked") < kinds.index("input_answered") < kinds.index("result")


@pytest.mark.parametrize("name", ["sdk1", "ts1"])
def test_requests_that_the_agent_has_in_flight_are_all_answered(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = lens.agent(server, OLD)
    tasks = [agent.start("sleep", {"seconds": 4}) for _ in range(12)]
    # Low ids stay in flight for as long as we poll on the same session.
    agent.ids = iter(range(12))
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda task_id: agent.request("tasks/result", {"taskId": task_id}), tasks))
    assert sorted(reply["id"] for reply in replies if "result" in reply) == list(range(12))
    # Only our own polls could have shown progress.
    assert "progress" in [event["kind"] for event in lens.task(server, tasks[0], outcome="succeeded")["events"]]


@pytest.mark.parametrize("name", ["fastmcp3", "ts1"])
def test_the_sessions_one_stream_stays_the_agents(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = lens.agent(server, OLD)
    lens.task(server, agent.start("sleep", {"seconds": 0}), outcome="succeeded")
    with agent.http.stream("GET", agent.url) as stream:
        assert stream.status_code == 200
        threading.Timer(0.2, agent.start, ["sleep", {"seconds": 1}]).start()
        assert any(message["params"].get("status") == "completed" for message in messages_in(stream))


def test_all_that_we_send(lens, connect):
    server, name, agent = connect()
    finishing, cancelled = agent.start("work"), agent.start("work")
    server.tasks[finishing]["status"] = "input_required"
    lens.task(name, finishing, status="input_required")
    lens.cancel(lens.task(name, cancelled))
    lens.task(name, cancelled, cancel="confirmed")
    assert server.ours("tasks/result") == []
    server.finish(finishing)
    lens.task(name, finishing, outcome="succeeded")
    lens.post(f"/servers/{name}/check")
    eventually(lambda: len(server.ours("tools/list")) == 2)

    ours = server.ours()
    assert {received.verb for received in ours} == {"POST"}
    assert [received.method for received in ours if "mcp-session-id" not in received.headers] == ["initialize"]
    ids = [received.message["id"] for received in ours if "id" in received.message]
    assert len(set(ids)) == len(ids)
    assert all(10**9 < request_id < 2**31 for request_id in ids)
    borrowed = {r.method for r in ours if r.headers.get("mcp-session-id") == agent.http.headers["mcp-session-id"]}
    assert borrowed == {"tasks/get", "tasks/cancel", "tasks/result"}


def test_a_server_with_traffic_gets_no_session_of_ours_unasked(lens, scripted):
    server = scripted()
    server.stop()
    name = lens.add_server(server.url)
    server.start()
    lens.task(name, lens.agent(name, OLD).start("work"))
    lens.await_health_check(name)
    assert server.ours("initialize") == []
    assert lens.get(f"/servers/{name}")["protocol"] == OLD
    lens.post(f"/servers/{name}/check")
    assert len(eventually(lambda: server.ours("initialize"))) == 1
