import time

import pytest
from playwright.sync_api import expect

from tests.browser.steps import visit
from tests.support.instance import unique


@pytest.mark.parametrize("script", ["hx-ws.min", "connection"])
def test_a_page_goes_live_when_a_script_arrives_late(page, script):
    delayed = []

    def delay(route):
        delayed.append(route.request.url)
        page.wait_for_timeout(500)
        route.continue_()

    page.route(f"**/{script}*.js", delay)
    visit(page, "/account")
    assert delayed


def test_a_page_that_should_reload_lets_its_own_form_arrive(lens, open_page):
    """A new password ends the session that the page's socket has, maybe before the form's reply comes."""
    page = open_page(lens, lens.post("/users", name=unique("user"), role="viewer")["link"].removesuffix("?confirm"))
    visit(page, "/account")

    def reply_once_the_socket_has_closed(route):
        reply = route.fetch(max_redirects=0)
        # Access is checked every 2 s. A page that is being left tells Playwright nothing of its socket.
        time.sleep(3)
        route.fulfill(response=reply)

    page.route("**/account", reply_once_the_socket_has_closed, times=1)
    for label in ("New password", "New password confirmation"):
        page.get_by_label(label, exact=True).fill("correct horse staple")
    page.get_by_role("button", name="Save password").click()
    expect(page).to_have_url(f"{lens.url}/")
