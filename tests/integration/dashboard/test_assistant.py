"""Tasklens as an MCP server, through the SDK's client."""

import asyncio

import httpx2
import pytest

from tests.support.agent import NEW, http_client
from tests.support.instance import unique


def call(lens, token, *calls, mode="auto"):
    # The SDK takes a second to import, and pytest would resolve a lazy import in every worker.
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def session():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=30) as http,
            Client(streamable_http_client(f"{lens.url}/api/mcp", http_client=http), mode=mode) as client,
        ):
            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "search_tasks",
                "get_task",
                "cancel_task",
            ]
            return [await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(session())


def token_for(lens, **rights):
    return lens.post("/tokens", name=(name := unique("assistant")), **rights)["token"], f"token:{name}"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_operators_assistant_finds_reads_and_cancels_a_task(lens, connect, mode):
    _, name, agent = connect(NEW)
    task = lens.task(name, task_id := agent.start("export", {"text": "x " * 50_000}))
    token, actor = token_for(lens, role="operator")
    found, read, mistake, unexplained, cancelled = call(
        lens,
        token,
        ("search_tasks", {"query": f"server:{name} is:live"}),
        ("get_task", {"id": task["id"]}),
        ("search_tasks", {"query": "stauts:x"}),
        ("cancel_task", {"id": task["id"], "reason": " "}),
        ("cancel_task", {"id": task["id"], "reason": "it hangs"}),
        mode=mode,
    )
    assert [each["id"] for each in found.structured_content["tasks"]] == [task["id"]]
    assert (len(found.content[0].text) < 2000, len(read.content[0].text) < 25_000) == (True, True)
    assert (read.structured_content["tool"], read.structured_content["events"][0]["kind"]) == ("export", "created")
    assert (mistake.is_error, "Did you mean status" in mistake.content[0].text) == (True, True)
    assert (unexplained.is_error, cancelled.is_error) == (True, False)
    lens.task(name, task_id, outcome="cancelled")
    assert (lens.audit(task)[0]["actor"], lens.audit(task)[0]["reason"]) == (actor, "it hangs")


@pytest.mark.one_store
def test_it_is_held_to_the_tokens_role_and_servers(lens, connect):
    (server, name, agent), (_, other, _) = connect(NEW), connect(NEW)
    task = lens.task(name, agent.start("export"))
    cancel = ("cancel_task", {"id": task["id"], "reason": "r"})
    (refused,) = call(lens, token_for(lens, role="viewer")[0], cancel)
    assert ("operator role" in refused.content[0].text, lens.audit(task)[0]["result"]) == (True, "denied")
    limited = token_for(lens, role="admin", servers=[other])[0]
    found, *hidden = call(lens, limited, ("search_tasks", {}), ("get_task", {"id": task["id"]}), cancel)
    assert (found.structured_content["tasks"], [result.is_error for result in hidden]) == ([], [True, True])
    assert server.ours("tasks/cancel") == []
    tries = [
        {},
        {"Authorization": f"Bearer {lens.key}"},
        {"Authorization": f"Bearer {limited}", "Origin": "http://evil.test"},
    ]
    assert [http_client().post(f"{lens.url}/api/mcp", headers=each).status_code for each in tries] == [401, 401, 403]


def test_half_a_surrogate_pair_breaks_no_reply(lens, connect):
    _, name, agent = connect(NEW)
    task = lens.task(name, agent.start("work", {"text": "cut \ud83d"}))
    replies = call(lens, lens.token, ("search_tasks", {"query": f"server:{name}"}), ("get_task", {"id": task["id"]}))
    assert [(reply.is_error, "cut ?" in str(reply.structured_content)) for reply in replies] == [(False, True)] * 2
