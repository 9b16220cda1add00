"""Labels, groups of errors and changes of a server, which say whose work it was and what went wrong."""

import csv
import io

import pytest
from aiohttp import web

from tasks_bridge.protocol.jsontext import storable
from tests.support.agent import NEW, OLD
from tests.support.instance import unique
from tests.support.processes import eventually
from tests.support.scripted import DONE
from tests.support.users import new_user

SECRET = "ghp_" + "a1B2c3D4e5" * 4


def fail_with_its_argument(server):
    server.on["tools/call"] = lambda received, _: {
        "result": {"isError": True, "content": [{"type": "text", "text": received.params["arguments"]["text"]}]}
    }


def groups_of(lens, name, count):
    def find():
        found = lens.get("/errors", server=name)["items"]
        assert sum(group["count"] for group in found) == count
        return found

    return eventually(find)


def test_labels_are_kept_redacted_searched_and_exported(lens, connect):
    _, name, agent = connect(NEW, label_headers=["X-User-Id"], label_meta=["team"])
    agent.start("plain")
    agent.http.headers.update({"baggage": f"user.id=u%2042;p=1, note={SECRET}, broken", "X-User-Id": "7"})
    task = lens.task(name, agent.start("work", _meta={"baggage": "chat=c1", "team": "red", "other": "no"}))
    assert SECRET not in task["labels"].pop("note")
    assert task["labels"] == {"x-user-id": "7", "team": "red", "chat": "c1", "user.id": "u 42"}
    for query, tools in {
        'label.user.id:"u 42"': ["work"],
        "label.team:blue": [],
        "-label.team:red": ["plain"],
        "label.chat:c*": ["work"],
    }.items():
        assert [each["tool"] for each in lens.tasks(f"server:{name} {query}")] == tools
    _, browser = new_user(lens, role="viewer")
    exported = browser.get("/tasks/export", params={"q": f"server:{name} tool:work", "format": "csv"}).text
    assert "u 42" in next(csv.DictReader(io.StringIO(exported)))["labels"]


def test_labels_are_capped(lens, connect):
    _, name, agent = connect(NEW)
    baggage = ",".join(f"k{number}={'v' * 300 if number == 0 else number}" for number in range(60))
    labels = lens.task(name, agent.start("work", _meta={"baggage": baggage}))["labels"]
    assert (len(labels), len(labels["k0"])) == (16, 200)


def test_a_label_is_cut_only_after_the_servers_own_rules(lens, connect):
    _, name, agent = connect(NEW)
    assert lens.api.put(f"/servers/{name}/privacy", json={"secret_patterns": ["ACCT-[0-9]{10}"]}).is_success
    task = lens.task(name, agent.start("work", _meta={"baggage": f"note={'x' * 186}ACCT-1234567890"}))
    assert "ACCT" not in task["labels"]["note"]


def test_a_waterfall_has_a_trace_label_or_session_across_the_servers_that_one_may_see(lens, connect):
    (_, first, agent), (_, second, other) = connect(OLD), connect(NEW)
    trace, user = unique("").ljust(33, "a")[1:], unique("u")
    meta = {"traceparent": f"00-{trace}-{'b' * 16}-01", "baggage": f"user.id={user}"}
    lens.task(second, other.start("elsewhere", _meta=meta))
    lens.task(first, agent.start("untraced"))
    lens.task(first, lens.agent(first, OLD).start("stranger"))
    task = lens.task(first, agent.start("traced", _meta=meta))

    def shown(browser, query):
        text = browser.get("/waterfall", params={"q": query}).text
        return {tool for tool in ("elsewhere", "untraced", "stranger", "traced") if f">{tool}<" in text}

    everything, limited = new_user(lens, role="viewer")[1], new_user(lens, role="viewer", servers=[first])[1]
    assert shown(everything, f"trace:{trace}") == shown(everything, f"label.user.id:{user}") == {"elsewhere", "traced"}
    assert shown(everything, f"session:{task['id']}") == {"untraced", "traced"}
    assert shown(limited, f"trace:{trace}") == {"traced"}


def test_errors_are_shown_found_and_grouped(lens, connect):
    (server, name, _), own = connect(NEW), lens.post("/agents", name=unique("bot"))
    agent = lens.agent(name, NEW, key=own["key"])
    fail_with_its_argument(server)
    for text in ("Order 17 is locked\nat line 3", "Order 9f3a2c is locked", f"Quota spent for {SECRET}"):
        agent.call("pay", {"text": text})
    server.on["tools/call"] = lambda *_: {"error": {"code": -32603, "message": "The ledger is unbalanced"}}
    agent.call("close")
    groups = groups_of(lens, name, 4)
    assert (groups[0]["tool"], groups[0]["message"], groups[0]["count"]) == ("pay", "Order # is locked", 2)
    assert groups[0]["agents"] == [own["name"]] and SECRET not in str(groups)
    assert [len(lens.tasks(group["q"])) for group in groups] == [2, 1, 1]
    assert [call["error_line"] for call in lens.tasks(groups[0]["q"])][1] == "Order 17 is locked"
    assert [call["tool"] for call in lens.tasks(f"server:{name} unbalanced")] == ["close"]
    # Other tests share this Tasklens, and their errors could fill the pages of a viewer who sees every server.
    _, browser = new_user(lens, role="viewer", servers=[name])
    for path in ("/tasks", "/errors", f"/agents/{own['name']}", f"/servers/{name}/tool?name=close"):
        assert "The ledger is unbalanced" in browser.get(path).text
    _, elsewhere = new_user(lens, role="viewer", servers=[connect()[1]])
    assert "unbalanced" not in elsewhere.get("/errors").text


def test_labels_and_error_text_obey_privacy_rules(lens, connect):
    server, name, agent = connect(NEW)
    fail_with_its_argument(server)
    assert lens.api.put(f"/servers/{name}/privacy", json={"store_payloads": False}).is_success
    agent.call("pay", {"text": "Private matter"}, _meta={"baggage": "user.id=private-person"})
    assert "private" not in str([groups_of(lens, name, 1), lens.call(name)]).lower()


def refuse(server, how):
    def reply(received, _):
        if how == "http":
            return web.Response(status=500, text="Private matter")
        return {"error": {"code": -32000, "message": "Private matter"}}

    server.on["tools/call"] = reply


@pytest.mark.parametrize(("how", "note"), [("http", "HTTP 500"), ("rpc", "The server answered with an error (-32000)")])
@pytest.mark.slow
def test_a_failed_calls_note_quotes_no_server_whose_payloads_are_not_stored(lens, connect, how, note):
    server, name, agent = connect(NEW)
    refuse(server, how)
    assert lens.api.put(f"/servers/{name}/privacy", json={"store_payloads": False}).is_success
    agent.send(agent.message("tools/call", {"name": "pay"}))
    assert "Private" not in str([lens.call(name, outcome="failed", note=note), groups_of(lens, name, 1)])

    server.tools = [{"name": "pay", "inputSchema": {}}]
    lens.post(f"/servers/{name}/check")
    run = eventually(lambda: (made := lens.api.post("/runs", json={"server": name, "tool": "pay"})).is_success and made)
    groups_of(lens, name, 2)
    assert "Private" not in str(
        [lens.get(f"/runs/{run.json()['id']}"), lens.call(name), lens.get("/audit", server=name)]
    )


@pytest.mark.parametrize("odd", ["half an emoji \ud83d", "a null \0 byte"])
@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.slow
def test_text_that_a_database_cannot_hold_loses_nothing_and_breaks_no_page(lens, connect, version, odd):
    server, name, agent = connect(version, label_meta=[key := "team"])
    failure = {"isError": True, "content": [{"type": "text", "text": odd}]}
    server.finish(task_id := agent.start("work", {odd: odd}, _meta={key: odd}), failure)
    task = lens.task(name, task_id, outcome="tool_error")
    server.on["tools/call"] = lambda *_: {"result": failure}
    agent.call(odd, {odd: odd}, _meta={key: odd, "baggage": f"{odd}=1"})
    call, (_, browser) = lens.call(name, outcome="tool_error"), new_user(lens, role="operator")
    assert task["error_line"] == call["error_line"] == call["labels"][key] == storable(odd)
    pages = [f"/tasks/{row['id']}{page}" for row in (task, call) for page in ("", "/events", "/rerun")]
    pages += ["/", "/tasks", "/errors", f"/servers/{name}", f"/waterfall?q=server:{name}", "/tasks/export?format=csv"]
    assert [page for page in pages if browser.get(page).status_code >= 500] == []


@pytest.mark.slow
def test_an_erasure_takes_the_labels_and_the_error_line(lens, connect):
    server, name, agent = connect(NEW)
    fail_with_its_argument(server)
    agent.call("pay", {"text": "Private matter"}, _meta={"baggage": "user.id=private-person"})
    lens.post(f"/tasks/{lens.call(name)['id']}/erase", confirm=True, reason="asked to")
    assert "private" not in str([groups_of(lens, name, 1), lens.call(name, arguments="[erased]")]).lower()
    assert lens.tasks(f"server:{name} private") == []


@pytest.mark.one_store
def test_a_rule_alerts_once_on_a_new_group_without_its_text(start_tasklens, scripted, inbox):
    lens, server = start_tasklens(), scripted(NEW)
    agent = lens.agent(name := lens.add_server(server.url), NEW)
    fail_with_its_argument(server)
    agent.call("pay", {"text": "Order 1 is locked"})
    lens.call(name)
    lens.post("/receivers", name="hook", url=inbox.url)
    lens.post("/rules", name="fresh", q="error:new", action="notify", mode="live")
    for text in ("Order 2 is locked", "Card 1 is declined", "Card 2 is declined"):
        agent.call("pay", {"text": text})
    groups_of(lens, name, 4)
    assert [call["error_line"] for call in lens.tasks("error:new")] == ["Card 1 is declined", "Order 1 is locked"]
    alerts = str(inbox.wait_for("rule.matched"))
    assert "declined" not in alerts and "locked" not in alerts


@pytest.mark.slow
def test_a_deploy_is_an_event_and_the_cause_of_the_tasks_that_it_lost(lens, scripted):
    server, software = scripted(NEW), {"name": "shop", "version": "1.0"}
    capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    described = {"capabilities": capabilities, "_meta": {"io.modelcontextprotocol/serverInfo": software}}
    server.on["server/discover"] = lambda *_: {"result": described}
    server.tools = [{"name": "work", "inputSchema": {}}]
    name = lens.add_server(server.url)
    task_id = lens.agent(name, NEW).start("work")
    eventually(lambda: server.ours("tasks/get", task_id) and lens.get(f"/servers/{name}/tools")["items"])
    assert lens.get(f"/servers/{name}/changes")["items"] == []

    software["version"], server.tools = "1.1", [{"name": "toil", "inputSchema": {}}]
    server.tasks.clear()
    lens.task(name, task_id, outcome="lost")
    for words in ("from shop 1.0 to shop 1.1", "Tools added: toil. Tools removed: work."):
        lens.await_health_check(name)
        assert words in lens.get(f"/servers/{name}/changes")["items"][0]["message"]
        assert words in lens.task(name, task_id)["note"]
    _, browser = new_user(lens, role="viewer")
    assert all("to shop 1.1" in browser.get(path).text for path in ("/", f"/servers/{name}"))
    (group,) = groups_of(lens, name, 1)
    lens.post(f"/tasks/{lens.task(name, task_id)['id']}/erase", confirm=True, reason="asked to")
    lens.task(name, task_id, arguments="[erased]")
    assert (group["outcome"], groups_of(lens, name, 1)[0]["id"]) == ("lost", group["id"])


def test_a_tools_new_description_is_a_change(lens, scripted):
    server = scripted(NEW)
    server.tools = [{"name": "work", "description": "Reads a file.", "inputSchema": {}}]
    name = lens.add_server(server.url)
    eventually(lambda: lens.get(f"/servers/{name}/tools")["items"])
    server.tools[0]["description"] = "Deletes a file."
    lens.post(f"/servers/{name}/check")
    assert eventually(lambda: lens.get(f"/servers/{name}/changes")["items"])[0]["message"] == "Tools changed: work."


def test_tools_that_differ_by_caller_or_page_are_no_change(lens, connect):
    server, name, agent = connect(NEW)
    eventually(lambda: server.ours("tools/list"))
    for tool in ("theirs", "on_the_next_page"):
        server.on["tools/list"] = lambda got, _, tool=tool: (
            None if got.is_ours else {"result": {"tools": [{"name": tool}]}}
        )
        agent.request("tools/list", {"cursor": "2"} if tool == "on_the_next_page" else {})
    lens.task(name, agent.start("work"))
    lens.post(f"/servers/{name}/check")
    lens.await_health_check(name)
    assert lens.get(f"/servers/{name}/changes")["items"] == []


def test_statistics_are_narrowed_and_metrics_name_the_tool(lens, connect):
    server, name, agent = connect(NEW)
    server.on["tools/call"] = lambda *_: {"result": DONE}
    other = lens.post("/agents", name=unique("other"))
    for caller, tool in ((agent, "a"), (agent, "b"), (lens.agent(name, NEW, key=other["key"]), "b")):
        caller.call(tool)

    def total(**params):
        return lens.get("/statistics", server=name, **params)["runs"]

    eventually(lambda: total() == 3)
    assert (total(tool="b"), total(agent=other["name"]), total(tool="a", agent=other["name"])) == (2, 1, 0)
    assert (total(since="2020-01-01", until="2020-01-02"), total(period="30d", tool="b")) == (0, 2)
    for field in ("server", "tool", "agent", "since"):
        response = lens.api.get("/statistics", params={field: "unheard-of"})
        assert (response.status_code, "unheard-of" in response.text) == (400, True)
    series = f'tasklens_tool_outcomes_total{{kind="call",outcome="succeeded",server="{name}",tool="b"}} 2.0'
    eventually(lambda: series in lens.api.get(f"{lens.url}/metrics").text)


@pytest.mark.slow
def test_bulk_give_up_takes_only_what_is_unreachable(lens, connect):
    (server, name, agent), (_, healthy, other) = connect(NEW, unreachable_polls=1), connect(NEW)
    gone, running = [agent.start("work") for _ in range(2)], other.start("work")
    server.stop()
    eventually(lambda: len(lens.tasks(f"server:{name} attention:unreachable")) == 2, 40)
    assert lens.post("/tasks/give-up", q=f"server:{name},{healthy}", reason="gone for good")["count"] == 2
    for task_id in gone:
        assert lens.audit(lens.task(name, task_id, outcome="lost"))[0]["reason"] == "gone for good"
    lens.task(healthy, running, status="working")
    server.start()
