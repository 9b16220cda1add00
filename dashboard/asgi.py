"""Routes a connection to the gateway, a socket, our own MCP server or Django. The gateway skips Django, for speed."""

import os
from typing import Any

from django.conf import settings
from django.core.asgi import get_asgi_application

from dashboard.config.request_limits import with_limits

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
_django: Any = with_limits(get_asgi_application())

from dashboard.assistant import endpoint  # noqa: E402
from dashboard.live.consumer import socket_application  # noqa: E402
from tasks_bridge.capture.http.replies import Receive, Send  # noqa: E402
from tasks_bridge.capture.stdio import wire  # noqa: E402
from tasks_bridge.gateway.app import PREFIXES, Gateway  # noqa: E402


class Application:
    gateway: Gateway
    _assistant = endpoint.Endpoint()

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(PREFIXES):
            await self.gateway(scope, receive, send)
        elif scope["type"] == "http":
            await (self._assistant if scope["path"].rstrip("/") == endpoint.PATH else _django)(scope, receive, send)
        elif scope["type"] == "websocket":
            is_wrap = scope["path"].startswith(wire.PREFIX)
            await (self.gateway.serve_wrap if is_wrap else socket_application)(scope, receive, send)
        else:
            await self._lifespan(receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        self.gateway = Gateway(settings.JOURNAL_PATH)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.gateway.close()
        await send({"type": "lifespan.shutdown.complete"})


application = Application()
