"""The addresses that we give out."""

import json
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from tasks_bridge.gateway.app import PREFIX


def public_url(request: HttpRequest, path: str) -> str:
    return (settings.PUBLIC_URL or f"{request.scheme}://{request.get_host()}") + path


def gateway_url(request: HttpRequest, server: str) -> str:
    return public_url(request, PREFIX + server)


def trace_url(trace_id: str | None) -> str | None:
    """A trace id is always hexadecimal, so it needs no escaping."""
    return settings.TRACE_URL.replace("{trace_id}", trace_id) if trace_id and settings.TRACE_URL else None


def oauth_redirect_uri(request: HttpRequest, server: str) -> str:
    return public_url(request, f"/servers/{server}/authorised/{{issuer_hash}}")


def client_configuration(request: HttpRequest, servers: list[str], key: str = "YOUR_AGENT_KEY") -> dict[str, Any]:
    """What to put in an agent's settings: as mcp.json, and as URLs for clients that can't set a header."""
    urls = {name: gateway_url(request, name) for name in servers or ["SERVER"]}
    entries = {name: {"type": "http", "url": url, "headers": {"Tasklens-Key": key}} for name, url in urls.items()}
    return {
        "mcp_json": json.dumps({"mcpServers": entries}, indent=2),
        "urls": [f"{url}/{key}" for url in urls.values()],
    }
