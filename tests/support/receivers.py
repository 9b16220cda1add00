from aiohttp import web

from tests.support.processes import eventually


class Inbox:
    """A webhook's receiver on loopback. It answers with `status`."""

    def __init__(self, server):
        self.server, self.status, self.accepted = server, 200, []
        self.url = f"http://127.0.0.1:{server.port}/hook/path-that-is-secret"
        server.on["POST"] = self._answer

    def _answer(self, received, _):
        if self.status == 200:
            self.accepted.append(received)
        return web.Response(status=self.status, text="ok")

    def of_type(self, kind):
        return [received.message for received in self.accepted if received.message.get("type") == kind]

    def wait_for(self, kind, timeout=40):
        return eventually(lambda: self.of_type(kind), timeout)
