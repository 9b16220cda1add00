import os
import shutil
import signal
import threading

from playwright.sync_api import Error

from tests.support.processes import need

# The headless shell is Playwright's own choice. It has the same engine, and none of a browser's windows and services.
_PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
QUIET = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    # Each new context would render the browser's own toolbar, which takes twice the work of a page.
    "--disable-features=InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,WebUIOmniboxAimPopup,"
    "WebUIOmniboxFullPopup,WebUIOmniboxPopup,WebUIReloadButton,PaintHolding,Translate",
]


class Chromium:
    """Starts the browser when it is first needed, and again if it has had to be killed."""

    def __init__(self, playwright):
        self._playwright, self._browser = playwright, None

    def new_context(self, **options):
        if not (self._browser and self._browser.is_connected()):
            self._launch()
        return self._browser.new_context(**options)

    def close(self, context, patience=20):
        """On rare occasions Chromium never answers this request, and Playwright has no timeout for it."""
        watchdog = threading.Timer(patience, os.kill, [self.pid, signal.SIGKILL])
        watchdog.start()
        try:
            context.close()
        except Error:
            if self._browser.is_connected():
                raise
        finally:
            watchdog.cancel()

    def _launch(self):
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        self._browser = self._playwright.chromium.launch(executable_path=program or need("chromium"), args=QUIET)
        processes = self._browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        self.pid = next(process["id"] for process in processes if process["type"] == "browser")
