"""A server's stored credential: getting it, renewing it, and lending it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.agent import NEW, OLD, http_client
from tests.support.instance import unique
from tests.support.issuer import CLIENT_ID, CLIENT_SECRET
from tests.support.processes import eventually


def findings(lens, name):
    return {finding["code"]: finding for finding in lens.get(f"/servers/{name}/findings")["items"]}


def borrowers(lens, name, version):
    made = [lens.post("/agents", name=unique("borrower")) for _ in range(2)]
    assert lens.api.put(f"/servers/{name}/borrowers", json={"agents": [agent["name"] for agent in made]}).is_success
    return [lens.agent(name, version, key=agent["key"]) for agent in made]


def test_by_default_the_gateway_adds_no_credential(lens, connect):
    server, _, agent = connect(NEW, headers={"X-Api-Key": "stored"})
    agent.start("work")
    eventually(lambda: server.ours("tasks/get"))
    assert {r.method: r.headers.get("x-api-key") for r in server.received if r.method != "initialize"} == {
        "server/discover": "stored",
        "tools/list": "stored",
        "tools/call": None,
        "tasks/get": None,
    }


@pytest.mark.parametrize("name", ["fastmcp3", "ts2"])
def test_borrowers_cannot_read_or_cancel_one_anothers_tasks(start_tasklens, start_peer, name):
    peer, lens = start_peer(name, PEER_TOKENS="shared"), start_tasklens()
    server = lens.add_server(peer.url, headers={"Authorization": "Bearer shared"})
    owner, other = borrowers(lens, server, peer.version)
    task_id = owner.start("hang")
    assert http_client().post(f"{lens.url}/mcp/{server}/{lens.key}", json={}).status_code == 401

    def others_errors():
        methods = ("tasks/get", "tasks/cancel", "tasks/result" if peer.version == OLD else "tasks/update")
        return {other.request(method, {"taskId": task_id})["error"]["code"] for method in methods}

    assert (others_errors(), owner.status(task_id)) == ({-32602}, "working")
    # After a restart, only the database knows whose it is.
    lens.process.stop()
    lens.start()
    assert (others_errors(), owner.status(task_id)) == ({-32602}, "working")
    lens.cancel(lens.task(server, task_id))
    lens.task(server, task_id, cancel="confirmed")


def test_borrowers_list_only_their_own_and_cannot_use_anothers_session(lens, start_peer):
    server = lens.add_server(start_peer("ts1-old").url)
    owner, other = borrowers(lens, server, OLD)
    mine, theirs = owner.start("hang"), other.start("hang")
    for agent, expected in ((owner, mine), (other, theirs)):
        assert [task["taskId"] for task in agent.request("tasks/list")["result"]["tasks"]] == [expected]
    other.http.headers["Mcp-Session-Id"] = owner.http.headers["Mcp-Session-Id"]
    assert {other.http.request(verb, other.url).status_code for verb in ("GET", "DELETE")} == {404}
    assert owner.status(mine) == "working"
    assert eventually(lambda: lens.get("/audit", action="gateway.call", server=server)["items"])[0]["actor"].startswith(
        "agent:borrower"
    )


@pytest.mark.parametrize(
    "body",
    [
        '{"id":1,"method":"tasks/get","params":{"taskId":"task-1","taskId":"task-2"}}',
        '{"id":1,"method":"tasks/get","params":{"taskId":"task-2","TaskID":"task-1"}}',
        '{"id":1,"method":"ping","Method":"tasks/get","params":{"taskId":"task-2"}}',
        '{"id":1,"method":"tasks/get","params":["task-1"]}',
        '{"id":1,"method":"tasks/get","params":{"taskId":["task-1"]}}',
        '[{"id":1,"method":"ping"},{"id":2,"method":"tasks/cancel","params":{"taskId":"task-1"}}]',
        '[{"id":1,"method":"tasks/list"}]',
        '{"id":1,"method":"subscriptions/listen","params":{"notifications":{"taskIds":["task-2","task-1"]}}}',
        '{"id":1,"method":"tools/call","params":{"_meta":{"io.modelcontextprotocol/related-task":{"taskId":"task-1"}}}}',
        "{not json",
    ],
)
def test_a_borrowers_request_that_could_touch_anothers_task_is_not_forwarded(lens, connect, body):
    server, name, _ = connect(NEW, headers={"Authorization": "Bearer shared"})
    owner, other = borrowers(lens, name, NEW)
    owner.start("work"), other.start("work")
    assert other.http.post(other.url, content=body).json()["error"]["message"].startswith("Tasklens: ")
    assert body.encode() not in [received.body for received in server.received]


def test_client_credentials_are_fetched_renewed_and_lent(start_tasklens, scripted, issuer):
    lens, server = start_tasklens(), scripted(NEW)
    issuer.protect(server)
    issuer.lifetime = 8
    name = lens.add_server(server.url)
    settings = {"grant": "client_credentials", "issuer": issuer.url, "client_id": CLIENT_ID}
    lens.api.put(f"/servers/{name}/oauth", json={**settings, "client_secret": "wrong"})
    assert "invalid_client" in findings(lens, name)["oauth_failed"]["detail"]

    lens.api.put(f"/servers/{name}/oauth", json={**settings, "client_secret": CLIENT_SECRET})
    eventually(lambda: {"unauthorised", "oauth_failed"}.isdisjoint(findings(lens, name)))
    agent, _ = borrowers(lens, name, NEW)
    task_id = agent.start("work")

    def lent():
        agent.request("ping", {"marker": (marker := unique("ping"))})
        return next(each for each in server.received if marker.encode() in each.body).headers["authorization"]

    def is_renewed_half_way():
        (times,) = lens.sql("SELECT bearer_at, renew_at FROM tasks_bridge_server")
        got, due = (datetime.fromisoformat(str(time)) for time in times)
        return (due - got).total_seconds() <= issuer.lifetime / 2

    first = lent()
    eventually(lambda: lent() != first, 90)
    eventually(is_renewed_half_way, 60)
    issuer.revoke(first.removeprefix("Bearer "))
    assert agent.status(task_id) == "working"
    server.finish(task_id)
    assert "attention" not in [event["kind"] for event in lens.task(name, task_id, outcome="succeeded")["events"]]
    assert [path.name for path in lens.folder.rglob("*") if path.is_file() and b"planted" in path.read_bytes()] == []


@pytest.mark.parametrize("accepts_gateway", [True, False])
def test_an_agent_signs_in_by_discovery_where_the_server_accepts_the_gateways_url(
    lens, scripted, issuer, accepts_gateway
):
    server, name = scripted(NEW), unique("server")
    gateway = f"{lens.url}/mcp/{name}"
    issuer.protect(server, gateway if accepts_gateway else None)
    lens.post("/servers", name=name, url=server.url)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    challenge = http_client().post(f"{gateway}/{lens.key}", json=ping).headers["www-authenticate"]
    metadata_url = f"{lens.url}/.well-known/oauth-protected-resource/mcp/{name}"
    assert challenge == f'Bearer error="invalid_token", resource_metadata="{metadata_url}"'
    for url in (metadata_url, f"{metadata_url}/{lens.key}"):
        assert http_client().get(url).json() == {"resource": gateway, "authorization_servers": [issuer.url]}

    async def sign_in_with_the_sdk():
        from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

        app = OAuthApp("agent", store=InMemoryOAuthStore(), redirect_uri=f"{issuer.url}/{{issuer_hash}}/back")
        auth = app.auth(gateway, user_id="someone")
        approved = http_client().get((await auth.start_authorization(session_id="s")).url)
        await app.finish_authorization(approved.headers["location"], user_id="someone", session_id="s")
        return await auth.get_access_token()

    with ThreadPoolExecutor(1) as pool:
        token = pool.submit(asyncio.run, sign_in_with_the_sdk()).result()
    assert lens.agent(name, NEW, token=token).send(ping).status_code == (200 if accepts_gateway else 401)
    assert ("oauth_audience_matches" if accepts_gateway else "oauth_audience_differs") in findings(lens, name)


def test_an_open_server_is_never_asked_for_metadata(lens, connect):
    server, name, _ = connect()
    assert http_client().get(f"{lens.url}/.well-known/oauth-protected-resource/mcp/{name}").status_code == 404
    assert {received.verb for received in server.received} == {"POST"}
