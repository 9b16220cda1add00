from playwright.sync_api import expect


def visit(page, path):
    """Goes to a page, waits until it is live, and marks it so that a reload would show."""
    page.goto(path)
    expect(page.locator("#connection")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")


def was_not_reloaded(page):
    return page.evaluate("window.neverReloaded")


def dialog(page):
    return page.locator("#dialog")


def submit(page, button, **fields):
    for label, value in fields.items():
        dialog(page).get_by_label(label.replace("_", " ")).fill(value)
    dialog(page).get_by_role("button", name=button).click()


def row(page, task):
    return page.locator(f"#task-{task['id']}")
