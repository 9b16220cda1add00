import pytest

from tests.browser.steps import visit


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
