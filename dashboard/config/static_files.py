"""Serves the static files ahead of Django, with the headers of its SecurityMiddleware."""

import io
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.staticfiles.finders import get_finders
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.middleware.security import SecurityMiddleware
from servestatic import ServeStaticASGI


def with_static_files(application: Any) -> Any:
    """ServeStatic's middleware is asynchronous, and would split the chain."""
    files = ServeStaticASGI(application)
    for finder in get_finders():
        for storage in finder.storages.values():  # type: ignore[attr-defined]
            files.add_files(storage.location, settings.STATIC_URL)

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        await files(scope, receive, partial(_send_secured, scope, send) if scope["path"] in files.files else send)

    return serve


async def _send_secured(scope: Any, send: Any, message: Any) -> None:
    if message["type"] == "http.response.start":
        request, response = ASGIRequest(scope, io.BytesIO()), HttpResponse()
        del response["Content-Type"]
        SecurityMiddleware(lambda _: response).process_response(request, response)
        message["headers"] += [(name.lower().encode(), value.encode()) for name, value in response.items()]
    await send(message)
