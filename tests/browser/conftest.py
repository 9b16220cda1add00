import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.chromium import Chromium
from tests.support.processes import PEERS_CACHE, need

AXE = "axe-core@4.14.2"
# A button is on the page before its script has run. Playwright waits with a click until the pointer can reach it.
NO_CLICKS_WHILE_LOADING = """{
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("* { pointer-events: none !important }");
  document.adoptedStyleSheets = [sheet];
  addEventListener("DOMContentLoaded", () => (document.adoptedStyleSheets = []));
}"""
# A test waits this long only if it fails. On a busy machine, a heavy page can take over 15 s to render.
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


# Not for the whole session: Playwright runs an event loop, under which Django refuses database calls.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield Chromium(playwright)


def sign_in_as_admin(lens, page):
    """The page gets the cookie, without rendering the overview that the link leads to."""
    admin = next(user["id"] for user in lens.get("/users")["items"] if user["name"] == "admin")
    link = lens.post(f"/users/{admin}/link")["link"].removesuffix("?confirm")
    assert page.request.get(link, max_redirects=0, timeout=PATIENCE_MS).status == 302


@pytest.fixture
def open_page(browser):
    """Opens a signed-in page. A script error or a breach of the content security policy fails the test."""
    contexts, problems = [], []

    def open_(lens, link=None, **options):
        contexts.append(
            browser.new_context(base_url=lens.url, permissions=["clipboard-read", "clipboard-write"], **options)
        )
        page = contexts[-1].new_page()
        page.add_init_script(NO_CLICKS_WHILE_LOADING)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        if link is None:
            sign_in_as_admin(lens, page)
        # The empty overview reloads itself when the first task comes, which would interrupt a test's own steps.
        page.goto(link or "/account")
        return page

    yield open_
    for context in contexts:
        browser.close(context)
    assert problems == []


@pytest.fixture
def page(lens, open_page):
    return open_page(lens)


@pytest.fixture(scope="session")
def axe_source():
    folder = PEERS_CACHE / AXE
    script = folder / "node_modules/axe-core/axe.min.js"
    if not script.exists():
        subprocess.run(
            [need("npm"), "install", "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts", AXE], check=True
        )
    return script.read_text()
