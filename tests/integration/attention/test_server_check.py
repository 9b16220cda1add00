import pytest

from tests.support.agent import NEW, OLD
from tests.support.processes import eventually
from tests.support.scripted import DONE


def warnings(lens, server):
    return {f["code"]: f for f in lens.get(f"/servers/{server}/findings")["items"] if f["level"] in ("bad", "warn")}


@pytest.mark.parametrize(
    ("name", "env", "protocol", "expected"),
    [
        ("sdk1-old", {}, OLD, {"capability_incomplete", "lists_nothing"}),
        ("fastmcp2-old", {}, OLD, {"capability_missing", "lists_nothing"}),
        ("ts1", {}, OLD, {"lists_nothing"}),
        ("fastmcp4", {}, NEW, {"lists_nothing"}),
        ("ts2", {"PEER_TOKENS": "alice"}, "", {"unauthorised"}),
    ],
)
def test_what_is_wrong_with_real_servers(lens, start_peer, name, env, protocol, expected):
    server = lens.add_server(start_peer(name, **env).url)
    found = warnings(lens, server)
    assert (lens.get(f"/servers/{server}")["protocol"], set(found)) == (protocol, expected)
    assert all(finding["fix"] for finding in found.values())


def test_a_credential_fixes_an_unauthorised_server(lens, start_peer):
    server = lens.add_server(start_peer("ts2", PEER_TOKENS="alice").url)
    assert lens.api.patch(f"/servers/{server}", json={"headers": {"Authorization": "Bearer alice"}}).is_success
    assert "unauthorised" not in warnings(lens, server)
    assert "sleep" in [tool["name"] for tool in lens.get(f"/servers/{server}/tools")["items"]]


def test_tasks_declared_only_as_experimental(lens, scripted):
    server = scripted()
    server.capabilities = {"experimental": server.capabilities}
    assert "VS Code" in warnings(lens, lens.add_server(server.url))["capability_experimental"]["detail"]


def test_a_client_that_does_not_opt_in_is_named(lens, start_peer):
    server = lens.add_server(start_peer("fastmcp3").url)
    agent = lens.agent(server, OLD)
    agent.request("tools/call", {"name": "quick"})
    agent.request("tools/call", {"name": "sleep", "arguments": {"seconds": 0}})
    finding = eventually(lambda: warnings(lens, server).get("ran_synchronously"))
    assert finding["title"] == "test-client 1.2 calls synchronously"
    assert finding["detail"].startswith("It called sleep, which can run as a task.")


def test_a_client_that_declares_other_extensions_but_not_tasks(lens, connect):
    server, name, agent = connect(NEW)
    agent.start("export")
    server.on["tools/call"] = lambda *_: {"result": DONE}
    declared = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/ui": {}}}}
    agent.request("tools/call", {"name": "export", "_meta": declared})
    assert (
        "other extensions, but not tasks" in eventually(lambda: warnings(lens, name).get("ran_synchronously"))["detail"]
    )
