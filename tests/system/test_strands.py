import json

import pytest

from tests.support.strands import call_with_strands

pytestmark = pytest.mark.one_store


@pytest.mark.parametrize(
    ("mcp", "name"), [("1.30.0", "fastmcp3"), ("1.30.0", "ts1"), ("2.3.0", "fastmcp4"), ("2.3.0", "ts2")]
)
def test_strands_works_through_the_gateway(lens, start_peer, mcp, name):
    server = lens.add_server(start_peer(name).url)
    result = call_with_strands(mcp, lens, server, "sleep", {"seconds": 1})
    assert (result["status"], result["content"]) == ("success", [{"text": "slept 1"}])

    (listed,) = lens.tasks(f"server:{server}")
    task = lens.task(server, listed["task_id"], outcome="succeeded", status="completed", tool="sleep")
    assert task["arguments"] == {"seconds": 1}
    assert "slept 1" in json.dumps(task["result"])
    assert task["client"]
