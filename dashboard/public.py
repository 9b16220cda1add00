"""The addresses that we give out."""

from django.conf import settings
from django.http import HttpRequest

from tasks_bridge.gateway.app import PREFIX


def gateway_url(request: HttpRequest, server: str) -> str:
    base = settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}"
    return f"{base}{PREFIX}{server}"
