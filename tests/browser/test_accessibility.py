import pytest

from tests.browser.steps import visit
from tests.support.processes import eventually

# Each with the rules that it can break and the first look can't.
LOOKS = [
    ("light", 1280, None),
    ("dark", 1280, ["color-contrast", "link-in-text-block"]),
    ("light", 375, ["button-name", "link-name", "scrollable-region-focusable", "empty-table-header"]),
]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_page_passes_axe_and_fits_the_screen(start_tasklens, open_page, axe_source):
    lens = start_tasklens("--demo")
    page = open_page(lens, lens.link)

    def first(query):
        return eventually(lambda: lens.tasks(query), 45)[0]["id"]

    def check(where):
        if not page.evaluate("'axe' in window"):
            page.evaluate(axe_source)
        for scheme, width, rules in LOOKS[::-1]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            options = {"resultTypes": ["violations"], **({"runOnly": rules} if rules else {})}
            serious = [
                (v["id"], [node["html"] for node in v["nodes"]][:3])
                for v in page.evaluate("options => axe.run(options)", options)["violations"]
                if v["impact"] in ("serious", "critical")
            ]
            fits = page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert (where, scheme, width, serious, fits) == (where, scheme, width, [], True)

    asking, done, stuck = (
        first("tool:publish_report status:input_required"),
        first("tool:export_invoices outcome:succeeded"),
        first("attention:any"),
    )
    bulk = lens.post("/tasks/cancel", q="args.ledger:eu-payables", reason="hung")["id"]
    run = lens.post("/runs", server="research", tool="count_words", arguments={"text": "a b"})["id"]
    lens.post("/receivers", name="hook", url=f"{lens.url}/nowhere")
    lens.post("/receivers/hook/test")
    lens.post("/blocks", reason="Too many", tool="quote_fee", per_minute=20)
    opened = {
        "/": None,
        "/tasks": "Follow by id",
        "/tasks?q=stauts:x": None,
        "/tasks?q=nothing-matches": "Save view",
        f"/tasks/{asking}": "Answer",
        f"/tasks/{stuck}": "Cancel",
        f"/tasks/{done}": "Raw message",
        f"/tasks/{done}/events": None,
        f"/tasks/{done}/rerun": None,
        "/cancels": None,
        f"/cancels/{bulk}": None,
        f"/runs/{run}": None,
        "/servers": "Add a server",
        "/import": None,
        "/servers/billing": "Change the thresholds",
        "/agents": "Revoke",
        "/agents/refund-bot": "Block",
        "/servers/payments/tool?name=issue_refund": None,
        "/waterfall?q=label.user.id:u7": None,
        "/errors": None,
        "/blocks": "Lift",
        "/rules/1": "Edit",
        "/alerts": "Add a receiver",
        "/audit": "Verify",
        "/system": None,
        "/admin": "Add a user",
        "/account": None,
    }
    for path, button in opened.items():
        visit(page, path)
        check(path)
        if button:
            page.get_by_role("button", name=button).first.click()
            page.locator("#dialog[open]").wait_for()
            check(f"{path}: {button}")
    page.context.clear_cookies()
    for path in ("/login", "/nowhere"):
        page.goto(path)
        check(path)
