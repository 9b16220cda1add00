"""Pages stay true without a reload."""

import contextlib
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.browser.steps import dialog, row, submit, visit, was_not_reloaded
from tests.support.agent import NEW, OLD
from tests.support.cluster import Cluster


@pytest.mark.parametrize("name", ["fastmcp3", "ts2"])
def test_a_row_appears_changes_and_is_cancelled(lens, page, start_peer, name):
    peer = start_peer(name)
    server = lens.add_server(peer.url)
    visit(page, f"/tasks?server={server}")
    expect(page.get_by_text("No task matches")).to_be_visible()

    agent = lens.agent(server, peer.version)
    task_id = agent.start("sleep", {"seconds": 600})
    shown = page.locator("#rows tr")
    expect(shown).to_contain_text(re.compile(r'sleep.*"seconds":600.*Working', re.DOTALL))
    expect(shown).to_contain_text(re.compile(r"step \d+ of 600"))
    shown.get_by_role("button", name="Cancel").click()
    dialog(page).get_by_label("Reason").fill("wrong month")
    dialog(page).get_by_role("button", name="Cancel task").dblclick()

    expect(shown).to_contain_text("The server reports it cancelled")
    expect(shown.get_by_role("button")).to_have_count(0)
    assert was_not_reloaded(page)
    assert agent.status(task_id) == "cancelled"
    assert [(e["actor"], e["result"]) for e in lens.audit(lens.task(server, task_id))] == [
        ("admin", "requested"),
        ("admin", "confirmed"),
    ]
    visit(page, "/audit")
    expect(page.get_by_role("row").filter(has_text="wrong month").filter(has_text=server)).to_have_count(2)


def test_the_task_page_shows_each_step_of_a_cancel(lens, page, connect):
    server, name, agent = connect(NEW, cancel_ignored_after=600)
    server.on["tasks/cancel"] = lambda *_: {"result": {}}
    visit(page, f"/tasks/{lens.task(name, agent.start('work'))['id']}")
    page.keyboard.press("c")
    submit(page, "Cancel task", Reason="stuck")
    state = page.locator("#cancel-state")
    expect(state).to_contain_text(re.compile("Cancel acknowledged.*admin asked.*stuck", re.DOTALL))
    page.locator("#cancel").click(force=True)
    expect(page.locator("#toasts")).to_contain_text("A cancel is already under way.")
    lens.api.put(f"/servers/{name}/thresholds", json={"cancel_ignored_after": 1}).raise_for_status()
    expect(state).to_contain_text("Cancel ignored")
    server.tasks["task-1"]["status"] = "cancelled"
    expect(state).to_contain_text("The server reports the task as cancelled.")
    assert was_not_reloaded(page)


def test_focus_ticks_typed_text_and_open_sections_survive_updates(lens, page, connect):
    server, name, agent = connect()
    task = lens.task(name, agent.start("work", {"nested": {"key": "value"}}))

    def change(message, place):
        server.tasks["task-1"]["statusMessage"] = message
        expect(place).to_contain_text(message)

    visit(page, f"/tasks?server={name}")
    row(page, task).get_by_role("checkbox").check()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#rows .mono'))")
    change("one", row(page, task))
    expect(row(page, task).get_by_role("checkbox")).to_be_checked()
    expect(row(page, task).get_by_role("checkbox")).to_be_focused()
    assert "nested" in page.evaluate("getSelection().toString()")
    page.locator("#search").fill("half typed")
    change("two", row(page, task))
    expect(page.locator("#search")).to_have_value("half typed")

    visit(page, f"/tasks/{task['id']}")
    page.get_by_text("1 earlier update").click()
    change("three", page.locator("#timeline"))
    expect(page.locator("#timeline").get_by_text("one", exact=True)).to_be_visible()
    expect(page.get_by_text("2 earlier updates")).to_be_focused()


def test_a_lost_connection_shows_and_a_reconnect_resyncs(start_tasklens, open_page, scripted):
    lens, server = start_tasklens(), scripted()
    name = lens.add_server(server.url)
    task = lens.task(name, lens.agent(name, OLD).start("work"))
    page = open_page(lens, lens.link)
    visit(page, "/tasks")
    lens.process.stop(signal.SIGKILL)
    expect(page.locator("#connection")).to_have_text("Offline")
    expect(page.get_by_text("may be out of date")).to_be_visible()

    server.finish("task-1")
    lens.start()
    expect(row(page, task)).to_contain_text("Succeeded")
    expect(page.get_by_text("may be out of date")).to_be_hidden()
    assert was_not_reloaded(page)

    # A connection that dies without closing.
    os.killpg(lens.process.popen.pid, signal.SIGSTOP)
    expect(page.locator("#connection")).to_have_text("Offline", timeout=20_000)
    os.killpg(lens.process.popen.pid, signal.SIGCONT)
    expect(page.locator("#connection")).to_have_text("Live")


def test_signing_out_closes_other_tabs(page):
    visit(page, "/tasks")
    other = page.context.new_page()
    other.goto("/servers")
    other.get_by_role("button", name="Menu for admin").click()
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_text_from_servers_and_agents_stays_text(lens, page, connect):
    markup = '</hx-partial></td><img src=x id=injected hx-get="/logout" hx-trigger=load>"\'{{ 7|add:7 }}'
    server, name, agent = connect(NEW)
    about = {
        "capabilities": {markup: markup},
        "_meta": {"io.modelcontextprotocol/serverInfo": {"name": f"{markup}\x1b\0"}},
    }
    server.on["server/discover"] = lambda *_: {"result": about}
    server.on["tasks/cancel"] = lambda *_: {"error": {"code": markup, "message": f"{markup}\x1b\0"}}
    server.ids = iter([markup])
    server.tools = [
        {"name": markup, "description": markup, "inputSchema": {"properties": {markup: {"enum": [markup]}}}}
    ]
    lens.post(f"/servers/{name}/check")
    visit(page, f"/tasks?server={name}")
    agent.start(markup, {markup: markup}, _meta={"io.modelcontextprotocol/clientInfo": {"name": markup}})
    question = {
        "method": "elicitation/create",
        "params": {"message": markup, "requestedSchema": server.tools[0]["inputSchema"]},
    }
    server.tasks[markup] |= {"status": markup, "statusMessage": markup, "inputRequests": {markup: question}}
    task = lens.task(name, markup, status=markup)
    expect(row(page, task).locator(".badge")).to_have_text(markup)
    expect(page.locator("#injected")).to_have_count(0)

    lens.cancel(task, markup)
    visit(page, f"/tasks/{task['id']}")
    expect(page.locator("#cancel-state")).to_contain_text(f"The server said: {markup}")
    page.get_by_role("button", name="Answer").click()
    expect(dialog(page)).to_contain_text(markup)
    link = {"type": "resource_link", "name": markup, "uri": "javascript:alert(1)"}
    server.finish(
        markup,
        {"content": [{"type": "text", "text": markup}, link, {"type": "image", "data": markup, "mimeType": markup}]},
    )
    expect(page.locator("#result pre")).to_have_text(markup)
    expect(page.locator("#injected, a[href^=javascript]")).to_have_count(0)
    for path in (
        "/",
        "/audit",
        "/servers",
        f"/servers/{name}",
        f"/tasks/{task['id']}/rerun",
        f"/tasks/{task['id']}/events",
    ):
        visit(page, path)
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("#injected")).to_have_count(0)


def test_every_page_says_when_data_is_stale_and_for_how_long(open_page, tmp_path):
    with contextlib.closing(Cluster(tmp_path)) as cluster:
        node, worker, _ = cluster.add_node(), cluster.add("worker"), cluster.add("beat")
        page = open_page(node)
        visit(page, "/agents")
        expect(page.locator("#staleness")).to_be_empty()
        worker.stop()
        expect(page.locator("#staleness")).to_contain_text(re.compile(r"no worker is running.*may be \d+ s old"))
        page.locator("#staleness").get_by_role("link", name="System").click()
        expect(page.get_by_role("row").filter(has_text="Worker")).to_contain_text("Missing")
        cluster.add("worker")
        expect(page.get_by_role("table", name="When Tasklens last wasn't watching")).to_be_visible()
        cluster.postgres.stop()
        expect(page.locator("#stale")).to_contain_text(re.compile(r"may be \d+ s old"))
        cluster.postgres.start()
        expect(page.locator("#stale")).to_be_empty()
