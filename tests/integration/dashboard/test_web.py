"""What the web server admits, seen from outside."""

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_socket

from tests.support.agent import http_client
from tests.support.users import socket_for


@pytest.fixture
def signed_in(lens):
    client = http_client(base_url=lens.url)
    client.get(lens.run("sign-in-link", "--url", lens.url).stdout.strip())
    return client


def test_only_health_checks_are_open(lens):
    stranger = http_client(base_url=lens.url)
    assert [stranger.get(path).text for path in ("/healthz", "/readyz")] == ["ok", "ok"]
    for path in ("/", "/tasks", "/audit", "/api/v1/docs"):
        assert stranger.get(path).headers["location"].startswith("/login")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {lens.key}"}):
        assert {stranger.get(f"/api/v1/{path}", headers=headers).status_code for path in ("tasks", "openapi.json")} == {
            401
        }
    assert "TASKLENS_PUBLIC_URL" in stranger.get("/login", headers={"Host": "rebound.example"}).text
    assert [stranger.get(path, headers={"Host": "10.1.2.3:8000"}).text for path in ("/healthz", "/readyz")] == [
        "ok"
    ] * 2


def test_pages_have_a_strict_policy_and_need_a_csrf_token(signed_in):
    policy = signed_in.get("/tasks").headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "unsafe" not in policy
    assert signed_in.post("/add-agent", data={"name": "forged"}).status_code == 403
    assert signed_in.get("/api/v1/tasks").status_code == 401


def test_a_socket_needs_a_session_and_our_own_origin(lens, signed_in):
    url = f"ws://127.0.0.1:{lens.port}/ws/?page=/tasks"
    cookie = {"Cookie": f"tasklens_session={signed_in.cookies['tasklens_session']}"}
    with socket_for(lens, signed_in, "/tasks") as socket:
        assert "hx-partial" in socket.recv(10)
    for origin, headers in ((lens.url, {}), ("http://127.0.0.1:1", cookie), (None, cookie)):
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(url, origin=origin, additional_headers=headers)


def test_the_api_is_described_and_pages_by_cursor(lens, connect):
    _, name, agent = connect()
    ids = [agent.start("work") for _ in range(5)]
    item = lens.task(name, ids[-1])
    described = lens.get("/openapi.json")["components"]["schemas"]["TaskDetail"]["properties"]
    assert described.keys() == item.keys()
    first = lens.get("/tasks", q=f"server:{name}", limit=3)
    agent.start("later")
    second = lens.get("/tasks", q=f"server:{name}", limit=3, cursor=first["next_cursor"])
    assert ([task["task_id"] for task in first["items"] + second["items"]], second["next_cursor"]) == (ids[::-1], None)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/tasks/99999999999999999999", None, 404, "no task"),
        ("GET", "/tasks?limit=0", None, 422, "limit"),
        ("GET", "/tasks?cursor=x", None, 400, "cursor"),
        ("GET", "/tasks?q=colour:red", None, 400, "no field"),
        ("GET", "/tasks?stauts=failed", None, 400, "no parameter stauts"),
        ("GET", "/tasks?server=nope", None, 400, "no server"),
        ("POST", "/tasks/cancel", {"ids": [999999]}, 400, "no task 999999"),
        ("GET", "/servers/a%00b", None, 404, "no server"),
        ("GET", "/nowhere", None, 404, "nothing"),
        ("POST", "/servers", {"name": "a/b", "url": "http://127.0.0.1:1"}, 400, "letters"),
        ("POST", "/servers", {"name": "a", "url": "localhost:8000"}, 400, "full URL"),
        ("POST", "/servers", {"name": "a", "url": "http://me:pw@127.0.0.1:1"}, 400, "Authorization"),
        ("POST", "/servers", {"name": "a", "url": "http://127.0.0.1:1", "silent_after": -1}, 400, "silent_after"),
        (
            "POST",
            "/servers",
            {"name": "a", "url": "http://127.0.0.1:1", "headers": {"A": "b\r\nC: d"}},
            400,
            "character",
        ),
        ("POST", "/servers", {"name": "a"}, 422, "url"),
        ("POST", "/tasks", {"server": "nowhere", "task_id": "1"}, 404, "no server"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(lens, method, path, body, status, words):
    response = lens.api.request(method, path, json=body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_names_are_unique_and_removing_keeps_history(lens, connect):
    server, name, agent = connect()
    task = lens.task(name, agent.start("work"))
    assert lens.api.post("/servers", json={"name": name.upper(), "url": server.url}).status_code == 409
    assert lens.api.post("/agents", json={"name": lens.agent_name}).status_code == 409
    assert lens.api.delete(f"/servers/{name}").status_code == 204
    assert lens.task(name, "task-1", outcome="lost", tool="work")["id"] == task["id"]


def test_static_files_need_no_sign_in_and_have_the_security_headers(lens):
    stranger = http_client(base_url=lens.url)
    script = stranger.get("/static/js/app.js")
    unchanged = stranger.get("/static/js/app.js", headers={"If-None-Match": script.headers["etag"]})
    names = ("x-content-type-options", "referrer-policy", "cross-origin-opener-policy", "strict-transport-security")
    for response, status in ((script, 200), (unchanged, 304), (stranger.get("/static/js/missing.js"), 404)):
        assert response.status_code == status
        assert [response.headers.get(name) for name in names] == ["nosniff", "same-origin", "same-origin", None]
