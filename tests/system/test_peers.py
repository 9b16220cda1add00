"""The main job, on ten real servers."""

import json

import pytest

from tests.support.agent import Agent
from tests.support.peers import PEERS
from tests.support.processes import eventually


def finishes_and_cancels(lens, peer, server, agent, earlier=0):
    tool, arguments, expected_text = peer.finishing()
    finishing = agent.start(tool, arguments)
    lasting = agent.start(*peer.lasting())

    task = lens.task(server, lasting, status="working", outcome=None)
    lens.cancel(task, "it hangs")
    lens.task(server, lasting, cancel="confirmed", outcome="cancelled", status="cancelled")
    assert agent.status(lasting) == "cancelled"
    assert [(entry["reason"], entry["result"]) for entry in lens.audit(task)] == [
        ("it hangs", "requested"),
        ("it hangs", "confirmed"),
    ]

    # The agent never polls this one, so all that is known of it comes from our own polls.
    task = lens.task(server, finishing, outcome="succeeded", status="completed")
    assert (task["tool"], task["arguments"], task["source"]) == (tool, arguments, "gateway")
    assert (task["agent"], task["client"], task["protocol"]) == (lens.agent_name, "test-client 1.2", peer.version)
    assert expected_text in json.dumps(task["result"])
    assert len(lens.tasks(f"server:{server}")) == earlier + 2


# The quick suite has one server of each generation.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in ("ts1", "ts2"))) for name in PEERS]
)
def test_another_clients_task_appears_finishes_and_can_be_cancelled(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url, is_known=False)
    agent = lens.agent(server, peer.version)
    # From one result that its agent reads, Tasklens learns that the server keeps results.
    agent.result(agent.start(*peer.finishing()[:2]))
    finishes_and_cancels(lens, peer, server, agent, earlier=1)
    if name == "everything":
        return

    raising, refusing = agent.start("fail"), agent.start("tool_error")
    # These report a tool that raises as a failure; the others turn it into a result with isError.
    lens.task(server, raising, outcome="failed" if name in ("sdk1", "sdk1-old", "ts2") else "tool_error")
    assert "tool said no" in json.dumps(lens.task(server, refusing, outcome="tool_error")["result"])


@pytest.mark.parametrize("name", ["sdk1", "ts1", "fastmcp3"])
def test_json_replies_work_like_streams(lens, start_peer, name):
    peer = start_peer(name, PEER_JSON="1")
    server = lens.add_server(peer.url)
    finishes_and_cancels(lens, peer, server, lens.agent(server, peer.version))


@pytest.mark.parametrize("name", ["fastmcp2-old", "fastmcp2", "fastmcp3", "fastmcp4", "ts2"])
def test_tasks_are_reached_with_their_creators_token(lens, start_peer, name):
    peer = start_peer(name, PEER_TOKENS="alice,bob")
    server = lens.add_server(peer.url)
    finishes_and_cancels(lens, peer, server, lens.agent(server, peer.version, token="alice"))

    # The same agent key, carrying another user's token.
    bobs = lens.agent(server, peer.version, token="bob").start("sleep", {"seconds": 0})
    lens.task(server, bobs, outcome="succeeded")


@pytest.mark.parametrize("name", ["fastmcp2", "fastmcp3"])
def test_prompts_and_resources_make_tasks_too(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = lens.agent(server, peer.version)
    prompt = agent.start("slow_prompt", method="prompts/get")
    resource = agent.start("peer://slow", method="resources/read")
    task = lens.task(server, prompt, outcome="succeeded", tool="slow_prompt", method="prompts/get")
    assert "a prompt" in json.dumps(task["result"])
    task = lens.task(server, resource, outcome="succeeded", tool="peer://slow", method="resources/read")
    assert "a resource" in json.dumps(task["result"])


@pytest.mark.parametrize("name", ["ts1-old", "sdk1-old"])
def test_listing_mirrors_a_server_without_the_gateway(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = Agent(peer.url, peer.version)
    # More than two pages.
    finishing = [agent.start("sleep", {"seconds": 1}) for _ in range(23)]
    hanging = agent.start("hang")

    lens.cancel(lens.task(server, hanging, source="list", status="working", tool=None, agent=None))
    lens.task(server, hanging, cancel="confirmed")
    assert agent.status(hanging) == "cancelled"
    eventually(lambda: {task["task_id"] for task in lens.tasks(f"server:{server} outcome:succeeded")} == set(finishing))
    assert "slept 1" in json.dumps(lens.task(server, finishing[-1], outcome="succeeded")["result"])
    assert len(lens.tasks(f"server:{server}")) == 24


@pytest.mark.parametrize(("name", "reachable"), [("fastmcp3", True), ("ts2", True), ("ts1", False)])
def test_following_by_id(lens, start_peer, name, reachable):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    task_id = Agent(peer.url, peer.version).start("sleep", {"seconds": 1})
    first = lens.post("/tasks", server=server, task_id=task_id)
    assert lens.post("/tasks", server=server, task_id=task_id)["id"] == first["id"]
    if reachable:
        assert "slept 1" in json.dumps(lens.task(server, task_id, source="api", outcome="succeeded")["result"])
    else:
        # Only its creator's session could tell that it is gone.
        lens.task(server, task_id, attention=["unreachable"], outcome=None, status=None)


@pytest.mark.parametrize(("name", "outcome"), [("ts1", "lost"), ("fastmcp2", "lost"), ("fastmcp3", "succeeded")])
def test_an_agent_closes_its_session_with_work_under_way(lens, start_peer, name, outcome):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    agent = lens.agent(server, peer.version)
    task_id = agent.start("sleep", {"seconds": 3})
    assert agent.close_session().is_success
    task = lens.task(server, task_id, outcome=outcome)
    assert "closed its session" in task["note"] if outcome == "lost" else "slept 3" in json.dumps(task["result"])


@pytest.mark.parametrize("name", ["sdk1-old", "ts2"])
def test_a_restart_of_the_server_loses_its_tasks(lens, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    task_id = lens.agent(server, peer.version).start("hang")
    peer.stop()
    lens.task(server, task_id, attention=["unreachable"], outcome=None)
    peer.start()
    assert "restarted" in lens.task(server, task_id, outcome="lost", attention=[], timeout=40)["note"]


def test_a_result_is_read_before_a_short_ttl_drops_it(lens, start_peer):
    peer = start_peer("ts2", PEER_TTL_MS="3000")
    server = lens.add_server(peer.url)
    # The server's hint is 5 s, by when the task would be gone.
    task_id = lens.agent(server, peer.version).start("sleep", {"seconds": 1})
    lens.task(server, task_id, outcome="succeeded", ttl=3.0)
