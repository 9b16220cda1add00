"""Tokens, keys, sessions and sockets, from outside."""

import re

import pytest
from websockets.exceptions import ConnectionClosed

from tasks_bridge import limits
from tests.support.agent import NEW, http_client
from tests.support.instance import unique
from tests.support.issuer import CLIENT_ID, CLIENT_SECRET, Issuer
from tests.support.processes import eventually
from tests.support.users import new_user, socket_for


def submit(browser, path, **fields):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(path).text)[1]
    return browser.post(path, data={**fields, "csrfmiddlewaretoken": token})


def test_tokens_and_keys_expire_and_can_be_revoked(lens, connect):
    _, name, _ = connect(NEW)
    brief, lasting = (lens.post("/tokens", name="t", role="viewer", expires_in=seconds) for seconds in (1, 600))
    agent_name = unique("agent")
    keys = [lens.post("/agents", name=each, expires_in=s)["key"] for each, s in ((agent_name, 1), (unique("a"), 600))]

    def statuses():
        calls = [lens.client(made["token"]).get("/tasks") for made in (brief, lasting)]
        pings = [lens.agent(name, NEW, key=key).send({"id": 1, "method": "ping"}) for key in keys]
        return [response.status_code for response in (*calls, *pings)]

    eventually(lambda: statuses() == [401, 200, 403, 200])
    lens.api.delete(f"/tokens/{lasting['id']}")
    assert statuses() == [401, 401, 403, 200]
    expected = {
        (f"token:{brief['name']}", "The token has expired"),
        (f"token:{lasting['name']}", "The token was revoked"),
        (f"agent:{agent_name}", "Its key has expired"),
    }

    def refused():
        return {(e["actor"], e["detail"].partition(".")[0]) for e in lens.get("/audit", limit=20)["items"]}

    # The gateway's entries come through the journal.
    eventually(lambda: refused() >= expected)


@pytest.mark.parametrize("change", ["demote", "remove"])
def test_a_socket_closes_when_its_users_access_changes(lens, change):
    user, browser = new_user(lens, role="operator")
    with socket_for(lens, browser, "/tasks") as socket:
        socket.recv(10)
        lens.api.put(f"/users/{user}", json={"role": "viewer"}) if change == "demote" else lens.api.delete(
            f"/users/{user}"
        )
        with pytest.raises(ConnectionClosed, match="4403"):
            for _ in range(10):
                socket.recv(5)
    assert browser.get("/tasks/follow").status_code == (403 if change == "demote" else 302)


def test_a_socket_shows_only_its_users_servers(lens, connect):
    (_, mine, agent), (_, other, others_agent) = connect(), connect()
    hidden = lens.task(other, others_agent.start("hidden_tool"))
    _, browser = new_user(lens, role="viewer", servers=[mine])
    frames = []
    with socket_for(lens, browser, "/tasks") as listing, socket_for(lens, browser, f"/tasks/{hidden['id']}") as page:
        listing.send(f'{{"hold": [{hidden["id"]}, {lens.task(mine, agent.start("my_tool"))["id"]}]}}')
        eventually(lambda: frames.append(listing.recv(10)) or 'aria-label="Cancel task' in frames[-1])
        eventually(lambda: frames.append(page.recv(10)) or "There is no task" in frames[-1])
    assert "my_tool" in "".join(frames)
    assert not re.search(f"hidden_tool|{other}", "".join(frames))


def test_sign_in_is_throttled_sign_up_is_closed_and_a_password_is_reset_from_the_command_line(start_tasklens):
    lens = start_tasklens()
    browser = http_client(base_url=lens.url)

    def choose(password):
        browser.get(lens.run("sign-in-link", "--url", lens.url).stdout.strip())
        assert submit(browser, "/account", new_password1=password, new_password2=password).status_code == 302
        browser.cookies.clear()

    def signs_in(password):
        browser.cookies.clear()
        return submit(browser, "/login", login="admin", password=password).status_code == 302

    choose("the first password")
    choose("the second password")
    assert [signs_in(password) for password in ("the first password", "the second password")] == [False, True]
    assert not any(signs_in(f"guess {number}") for number in range(5))
    assert not signs_in("the second password")
    results = [(entry["actor"], entry["result"]) for entry in lens.get("/audit", action="user.sign_in")["items"]]
    assert (results[0], results.count(("admin", "denied")), results.count(("admin", "done"))) == (
        ("unknown", "denied"),
        5,
        3,
    )
    assert {browser.get(path).status_code for path in ("/signup", "/accounts/signup/", "/admin/login/")} == {404}
    (admin,) = lens.get("/users")["items"]
    assert lens.api.delete(f"/users/{admin['id']}").status_code == 409


@pytest.mark.one_store
def test_single_sign_on_maps_groups_to_roles(start_tasklens, scripted):
    provider = scripted()
    issuer = Issuer(provider)
    settings = {"ISSUER": issuer.url, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET}
    settings["ROLES"] = "staff=viewer, billing team=operator:billing, ledger=operator:ledger, ops=admin"
    lens = start_tasklens(env={f"TASKLENS_OIDC_{name}": value for name, value in settings.items()})

    def sign_in(*groups):
        issuer.claims = {"sub": "7", "preferred_username": "admin", "groups": list(groups)}
        browser = http_client(base_url=lens.url, follow_redirects=True)
        start = re.search(r'href="(/login/sso/start[^"]*)"', browser.get("/servers").text)[1]
        landed = browser.get(start)
        users = [
            (user["name"], user["role"], user["servers"])
            for user in lens.get("/users")["items"]
            if user["by_single_sign_on"]
        ]
        return browser, landed, users

    assert (sign_in("others")[1].status_code, sign_in()[2]) == (403, [])
    _, landed, users = sign_in("staff", "billing team", "ledger")
    # A name from the provider never takes over a local user.
    assert (landed.url.path, users) == ("/servers", [("admin-2", "operator", ["billing", "ledger"])])
    browser, _, users = sign_in("staff", "ops")
    assert (users, browser.get("/admin").status_code) == ([("admin-2", "admin", None)], 200)
    assert "new_password1" not in browser.get("/account").text
    assert sign_in("others")[1].status_code == 403
    assert browser.get("/admin").url.path == "/login"
    assert browser.get("/login/sso/callback?code=made-up&state=made-up").status_code == 403
    provider.stop()
    assert "didn&#x27;t work" in browser.get("/login/sso/start").text
    provider.start()


def test_the_rate_of_api_calls_is_limited_for_each_token(start_tasklens):
    lens = start_tasklens(env={"TASKLENS_API_CALLS_A_MINUTE": "20"})
    busy = lens.client(lens.post("/tokens", name="busy", role="viewer")["token"])
    replies = [busy.get("/views") for _ in range(22)]
    assert [reply.status_code for reply in replies] == [200] * 20 + [429] * 2
    assert 0 < int(replies[-1].headers["retry-after"]) <= 61
    assert [entry["result"] for entry in lens.get("/audit", actor="token:busy")["items"]] == ["rejected"]


def test_a_request_body_at_and_past_the_limit(lens):
    def post(size):
        body = b'{"name": "no spaces allowed"}'.ljust(size)
        return lens.api.post("/agents", content=body, headers={"Content-Type": "application/json"})

    assert "letters" in post(limits.REQUEST_BODY).json()["detail"]
    assert (post(limits.REQUEST_BODY + 1).status_code, post(limits.REQUEST_BODY + 1).json()["detail"]) == (
        413,
        "A request can be 4 MiB at most.",
    )
    assert lens.api.post("/agents", content=b"[" * 1_000_000).status_code == 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b'{\n"name": "a"\n"b": 1}', "delimiter: line 3 column 1"), (b'{"name": "caf\xe9"}', "0xe9 in position 13")],
)
def test_a_body_that_is_not_json_is_told_where(lens, body, cause):
    response = lens.api.post("/agents", content=body)
    assert response.status_code == 400
    assert cause in response.json()["detail"]


def test_a_link_that_is_sent_waits_for_a_click_and_only_the_newest_works(lens):
    made = lens.post("/users", name=unique("user"), role="viewer")
    newer = lens.post(f"/users/{made['id']}/link")["link"]
    assert "tasklens_session" not in http_client().get(newer).cookies
    assert [submit(http_client(), link).status_code for link in (made["link"], newer, newer)] == [403, 302, 403]


def test_reaching_for_another_servers_task_is_a_404_on_the_record(lens, connect):
    (_, mine, _), (_, other, agent) = connect(), connect()
    task = lens.task(other, agent.start("work"))
    limited = lens.client(lens.post("/tokens", name="limited", role="operator", servers=[mine])["token"])
    assert limited.post(f"/tasks/{task['id']}/cancel", headers={"X-Forwarded-For": "127.0.0.9"}).status_code == 404
    assert [(e["actor"], e["result"], e["address"]) for e in lens.audit(task)] == [
        ("token:limited", "denied", "127.0.0.1")
    ]
