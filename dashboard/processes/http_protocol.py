"""Serves a request that offers an upgrade we don't take, such as the `Upgrade: h2c` of Java's HttpClient."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class HttpProtocol(HttpToolsProtocol):
    """The parser stops before the body of any request with an Upgrade header, so it is given the request without."""

    def _should_upgrade(self) -> bool:
        # While this is true, uvicorn starts nothing for the request.
        return any(name == b"upgrade" for name, _ in self.headers)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.logger.warning(message := "Invalid HTTP request received.")
                return self.send_400_response(message)
            except httptools.HttpParserUpgrade as stop:
                if self.scope["method"] == "GET" and super()._should_upgrade():
                    return self.handle_websocket_upgrade()
                data = self._head_without_upgrade() + data[stop.args[0] :] if self._should_upgrade() else b""

    def _head_without_upgrade(self) -> bytes:
        start = b"%s %s HTTP/%s" % (self.scope["method"].encode(), self.url, self.scope["http_version"].encode())
        fields = [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return b"\r\n".join([start, *fields, b"", b""])
