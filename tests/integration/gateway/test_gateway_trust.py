"""Who may use the gateway, and what a server can do through it."""

import httpx2
import pytest
from aiohttp import web

from tasks_bridge.network.http import AddressRefused, check_address
from tests.support.agent import NEW, Agent, http_client
from tests.support.instance import unique
from tests.support.processes import eventually
from tests.support.scripted import open_stream

pytestmark = pytest.mark.one_store

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("", {}),
        ("/wrong", {}),
        ("", {"Tasklens-Key": "tl_key_wrong"}),
        ("/KEY", {"Origin": "http://pages.example"}),
        ("/KEY", {"Origin": "http://127.0.0.1:1"}),
        ("/KEY", {"Origin": "null"}),
        ("/KEY", {"Host": "rebound.example"}),
    ],
)
def test_a_refused_request_reaches_no_server(lens, connect, path, headers):
    server, name, _ = connect(NEW)
    response = http_client().post(f"{lens.url}/mcp/{name}{path.replace('KEY', lens.key)}", json=PING, headers=headers)
    assert response.status_code == 403
    assert response.json()["error"]["message"].startswith("Tasklens: ")
    assert [received for received in server.received if not received.is_ours] == []


def test_only_a_key_holder_learns_which_servers_exist(lens):
    assert http_client().post(f"{lens.url}/mcp/nowhere", json=PING).status_code == 403
    assert http_client().post(f"{lens.url}/mcp/nowhere/{lens.key}", json=PING).status_code == 404


def test_our_key_and_cookies_stop_at_the_gateway(lens, connect):
    server, name, _ = connect(NEW)
    url = f"{lens.url}/mcp/{name}/{lens.key}"
    cookies = "tasklens_session=secret; theirs=1; tasklens_csrf=secret"
    agent = Agent(url, NEW, {"Cookie": cookies, "Referer": url, "Origin": lens.url}, token="own")
    server.finish(agent.start("work"))
    lens.task(name, "task-1", outcome="succeeded", agent=lens.agent_name)
    about_task = [received for received in server.received if received.method in ("tools/call", "tasks/get")]
    assert {(r.headers["cookie"], r.headers["authorization"]) for r in about_task} == {("theirs=1", "Bearer own")}
    assert lens.key not in repr(server.received)


def test_a_reply_gets_no_power_over_our_origin(connect):
    server, name, agent = connect()
    headers = [
        ("Content-Security-Policy", "default-src *"),
        ("Set-Cookie", "tasklens_session=fixed; Path=/"),
        ("Set-Cookie", "=tasklens_csrf=fixed"),
        ("Set-Cookie", "affinity=node2; Path=/; HttpOnly; Domain=localhost"),
        ("Clear-Site-Data", '"cookies"'),
    ]
    server.on["GET"] = lambda *_: web.Response(text="<script></script>", content_type="text/html", headers=headers)
    got = agent.http.get(agent.url).headers
    assert got.get_list("content-security-policy") == ["sandbox", "default-src *"]
    assert got["x-content-type-options"] == "nosniff"
    assert got.get_list("set-cookie") == [f"affinity=node2; HttpOnly; Path=/mcp/{name}"]
    assert "clear-site-data" not in got


def test_a_redirect_becomes_an_error_that_names_its_target(connect):
    server, _, agent = connect()
    server.on["ping"] = lambda *_: web.Response(status=307, headers={"Location": f"{server.url}/new"})
    response = agent.send(PING)
    assert (response.status_code, response.headers.get("location")) == (502, None)
    assert f"{server.url}/new" in response.json()["error"]["message"]
    assert "/mcp/new" not in [received.path for received in server.received]


def test_adding_a_server_catches_a_missing_slash_and_refuses_other_redirects(lens, scripted):
    server = scripted()
    moves = {"/mcp": "/mcp/", "/old": "/mcp/"}
    server.on["POST"] = lambda r, _: (
        web.Response(status=307, headers={"Location": moves[r.path]}) if r.path in moves else None
    )
    assert lens.get(f"/servers/{lens.add_server(server.url)}")["url"] == f"{server.url}/"
    response = lens.api.post("/servers", json={"name": "moved", "url": server.url.replace("/mcp", "/old")})
    assert response.status_code == 400
    assert f"redirects to {server.url}/" in response.json()["detail"]


def test_revoking_a_key_ends_its_open_streams(lens, connect):
    server, name, _ = connect(NEW)
    made = lens.post("/agents", name=unique("agent"))
    agent = lens.agent(name, NEW, key=made["key"])

    async def endless(_, request):
        await open_stream(request)
        await server.loop.create_future()

    server.on["GET"] = endless
    with agent.http.stream("GET", agent.url, timeout=10) as stream:
        assert lens.api.delete(f"/agents/{made['name']}").status_code == 204
        with pytest.raises(httpx2.RemoteProtocolError):
            stream.read()
    assert agent.send(PING).status_code == 403


def test_an_agents_token_goes_only_to_the_server_it_addressed(lens, connect, scripted):
    first, name, agent = connect(NEW)
    agent.use_token("for-the-first")
    task_id = agent.start("work")
    second = scripted(NEW)
    assert lens.api.patch(f"/servers/{name}", json={"url": second.url}).is_success
    first.finish(task_id)
    lens.task(name, task_id, outcome="succeeded")
    assert "for-the-first" not in repr(second.received)


def test_no_secret_is_stored_or_logged_in_the_clear(start_tasklens, scripted):
    lens, server = start_tasklens(), scripted()
    name = lens.add_server(f"{server.url}?api_key=planted-url", headers={"X-Api-Key": "planted-header"})
    agent = lens.agent(name, server.version, token="planted-token")
    task_id = agent.start("work", {"db": {"password": "planted-argument"}, "max_tokens": 5})
    server.tasks[task_id]["statusMessage"] = "using https://me:planted-message@db.example"
    agent.status(task_id)
    result = {"content": [{"type": "text", "text": '{"access_token": "planted-result", "ok": 1}'}]}
    server.finish(task_id, result)
    assert agent.request("tasks/result", {"taskId": task_id})["result"] == result

    task = lens.task(name, task_id, outcome="succeeded", arguments={"db": {"password": "[redacted]"}, "max_tokens": 5})
    assert task["result"]["content"][0]["text"] == '{"access_token": "[redacted]", "ok": 1}'
    stored = b"".join(path.read_bytes() for path in lens.folder.rglob("*") if path.is_file())
    for secret in ("planted", lens.key, agent.http.headers["mcp-session-id"], lens.api.headers["authorization"][7:]):
        assert secret.encode() not in stored
    assert eventually(lambda: "planted" not in str(lens.get("/servers")) + str(lens.get("/audit")))


@pytest.mark.parametrize("address", ["169.254.0.9", "::ffff:169.254.0.9", "fe80::1", "fe80::1%eth0"])
def test_the_address_check_refuses_link_local_addresses(address):
    with pytest.raises(AddressRefused, match="link-local"):
        check_address(address)


@pytest.mark.parametrize("address", ["127.0.0.1", "10.1.2.3", "192.168.0.4", "::1", "fd12::1"])
def test_the_address_check_accepts_private_addresses(address):
    assert check_address(address) is None
