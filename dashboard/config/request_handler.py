"""Runs Django's requests on threads that are reused."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import connection, connections
from django.http import HttpRequest, HttpResponseBase

_MOST_IDLE_THREADS = 4


class RequestHandler(ASGIHandler):
    """Django's own handler changes threads ten times in a request, and opens SQLite again for each request."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: list[ThreadPoolExecutor] = []

    def load_middleware(self, is_async: bool = False) -> None:
        """Every view is synchronous, so the whole chain runs on the request's thread."""
        super().load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "request")
        try:
            async with ThreadSensitiveContext(executor=thread):
                await super().__call__(scope, receive, send)
        except BaseException:
            # The thread may still be at work.
            _retire(thread)
            raise
        if len(self._idle) < _MOST_IDLE_THREADS:
            self._idle.append(thread)
        else:
            _retire(thread)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)

    def get_response(self, request: HttpRequest) -> HttpResponseBase:
        response = super().get_response(request)
        if response.streaming or response.status_code >= 400:
            # A query may be left half read, and would keep later requests in its snapshot of the database.
            connection.close_at = time.monotonic()
        return response


def _retire(thread: ThreadPoolExecutor) -> None:
    thread.submit(connections.close_all)
    thread.shutdown(wait=False)
