"""What a server's own rules keep out of storage."""

import pytest

from tests.support.agent import NEW
from tests.support.processes import eventually

QUESTION = {
    "method": "elicitation/create",
    "params": {"message": "For PLANTED-1?", "requestedSchema": {"properties": {"patient": {}, "password": {}}}},
}


@pytest.mark.parametrize(
    ("rules", "stored"),
    [
        (
            {"secret_names": ["Patient"], "secret_patterns": [r"PLANTED-\d+"]},
            {"patient": "[redacted]", "note": "case [redacted]"},
        ),
        ({"store_payloads": False, "secret_patterns": [r"PLANTED-\d+"]}, "[not stored]"),
    ],
)
def test_the_data_folder_and_the_log_hold_nothing_private(start_tasklens, scripted, rules, stored):
    lens, server = start_tasklens(), scripted(NEW)
    name = lens.add_server(server.url)
    assert lens.api.put(f"/servers/{name}/privacy", json=rules).is_success
    private = {"patient": "PLANTED name", "note": "case PLANTED-2"}
    agent = lens.agent(name, NEW)
    task_id = agent.start("work", private)
    server.tasks[task_id] = {
        "status": "input_required",
        "statusMessage": "on PLANTED-3",
        "inputRequests": {"patient": QUESTION},
    }
    agent.status(task_id)
    task = lens.task(name, task_id, status_message="on [redacted]", arguments=stored)

    answer = {"patient": "PLANTED answer", "password": "PLANTED password"}
    lens.post(f"/tasks/{task['id']}/answer", key="patient", content=answer)
    assert eventually(lambda: server.ours("tasks/update"))[0].params["inputResponses"]["patient"]["content"] == answer
    agent.request("tasks/update", {"taskId": task_id, "inputResponses": {"q": {"content": answer}}})
    server.on["tools/call"] = lambda *_: {"result": private}
    run = lens.post("/runs", server=name, tool="work", arguments=private)
    eventually(lambda: lens.get(f"/runs/{run['id']}")["result"] == stored)
    server.finish(task_id, {**private, "isError": True})
    assert agent.request("tasks/get", {"taskId": task_id})["result"]["result"]["patient"] == "PLANTED name"
    lens.task(name, task_id, outcome="tool_error")
    assert [
        path.name for path in lens.folder.rglob("*") if path.is_file() and b"planted" in path.read_bytes().lower()
    ] == []


@pytest.mark.parametrize(("pattern", "words"), [("(", "isn't a regular expression"), ("a*", "matches empty text")])
def test_a_pattern_that_cannot_work_is_refused(lens, connect, pattern, words):
    _, name, _ = connect()
    assert words in lens.api.put(f"/servers/{name}/privacy", json={"secret_patterns": [pattern]}).json()["detail"]


def test_a_pattern_that_would_backtrack_stalls_nobody(lens, connect):
    _, name, agent = connect()
    lens.api.put(f"/servers/{name}/privacy", json={"secret_patterns": ["(a+)+b"]})
    lens.task(name, agent.start("work", {"text": "a" * 100_000}), arguments={"text": "a" * 100_000})
