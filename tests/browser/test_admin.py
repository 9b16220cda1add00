import re

from playwright.sync_api import expect

from tests.browser.steps import dialog, submit, visit
from tests.support.agent import NEW
from tests.support.instance import unique
from tests.support.processes import eventually


def test_an_admin_adds_limits_and_removes_a_user(lens, page, open_page, connect):
    (_, mine, agent), (_, other, others_agent) = connect(), connect()
    task = lens.task(mine, agent.start("my_tool"))
    lens.task(other, others_agent.start("other_tool"))
    name = unique("user")
    visit(page, "/admin")
    page.get_by_role("button", name="Add a user").click()
    dialog(page).get_by_label(mine).check()
    submit(page, "Add user", Name=name)
    theirs = open_page(lens, dialog(page).locator("pre").text_content())
    with theirs.expect_navigation():
        theirs.get_by_role("button", name="Sign in").click()
    visit(theirs, "/tasks")
    expect(theirs.locator("#rows tr")).to_have_text([re.compile("my_tool")])
    theirs.get_by_role("button", name=f"Cancel task {task['id']}").click(force=True)
    expect(theirs.locator("#toasts")).to_contain_text("needs the operator role")

    visit(page, "/admin")
    page.get_by_role("button", name=f"Change {name}").click()
    dialog(page).get_by_label("Role", exact=True).select_option("operator")
    with page.expect_navigation():
        submit(page, "Save")
    expect(theirs.get_by_role("button", name=f"Cancel task {task['id']}")).to_be_enabled()
    page.get_by_role("button", name=f"Remove {name}").click()
    submit(page, "Remove user")
    expect(theirs.get_by_role("heading", name="Sign in")).to_be_visible()

    visit(page, "/audit")
    page.get_by_label("Who").fill(name)
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#entries tbody tr")).to_have_text([re.compile("user.sign_in")])
    page.get_by_role("button", name="Verify").click()
    submit(page, "Verify")
    expect(dialog(page)).to_contain_text(re.compile(r"The chain is intact.*\d+:[0-9a-f]{64}", re.DOTALL))


def test_a_token_is_made_and_revoked_and_tasks_are_exported(lens, page, connect):
    _, server, agent = connect()
    lens.task(server, agent.start("café"))
    name = unique("token")
    visit(page, "/admin")
    page.get_by_role("button", name="Create a token").click()
    submit(page, "Create token", Name=name, Expires="90d")
    api = lens.client(dialog(page).locator("pre").text_content())
    assert api.get("/tasks").is_success
    visit(page, "/admin")
    page.get_by_role("button", name=f"Revoke {name}").click()
    with page.expect_navigation():
        submit(page, "Revoke")
    assert api.get("/tasks").status_code == 401

    visit(page, f"/tasks?server={server}")
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        submit(page, "CSV")
    (row,) = download.value.path().read_text("utf-8-sig").splitlines()[1:]
    assert "café" in row


def test_authorising_a_server_with_pkce_and_refreshing_its_token(lens, page, scripted, issuer):
    server = scripted(NEW)
    issuer.protect(server)
    issuer.lifetime = 4
    name = lens.add_server(server.url)
    visit(page, f"/servers/{name}")
    expect(page.locator("#findings")).to_contain_text("Needs a credential")
    page.get_by_role("button", name="Set up OAuth").click()
    dialog(page).get_by_label("Grant").select_option("authorization_code")
    submit(page, "Save")
    page.get_by_role("button", name="Authorise").click()
    expect(page.locator("#findings")).to_contain_text("Speaks MCP 2026-07-28")
    eventually(lambda: issuer.grants[:3] == ["authorization_code", "refresh_token", "refresh_token"], 60)

    page.get_by_role("button", name="Lend it").click()
    dialog(page).get_by_label(lens.agent_name).check()
    submit(page, "Save")
    expect(page.locator("#secrets")).to_contain_text(lens.agent_name)
    page.get_by_role("button", name="Change what is stored").click()
    dialog(page).get_by_label("Store arguments").uncheck()
    submit(page, "Save")
    expect(page.locator("#secrets")).to_contain_text("not stored")
    visit(page, f"/tasks/{lens.task(name, lens.agent(name, NEW).start('work', {'a': 1}))['id']}")
    expect(page.get_by_text("set to store no payloads")).to_be_visible()


def test_an_admin_erases_a_tasks_payloads_and_applies_the_rules_to_the_history(start_tasklens, open_page, scripted):
    lens = start_tasklens()
    name, page = lens.add_server(scripted(NEW).url), open_page(lens)
    task = lens.task(name, lens.agent(name, NEW).start("work", {"note": "private words"}))
    visit(page, f"/tasks/{task['id']}")
    page.get_by_role("button", name="Erase payloads").click()
    expect(dialog(page)).to_contain_text("This erases 1 payload")
    submit(page, "Erase", Reason="pasted")
    expect(page.locator("#payloads")).to_contain_text("Erased by an admin.")

    visit(page, "/admin")
    page.get_by_role("button", name="Apply today's rules to the history").click()
    expect(dialog(page)).to_contain_text("This checks 1 task")
    submit(page, "Apply the rules")
    expect(page.locator("#redaction")).to_contain_text("It changed 0 values.")
