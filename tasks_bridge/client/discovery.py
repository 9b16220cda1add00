"""Reads a server's Protected Resource Metadata (RFC 9728).

Call it only after a 401: on an open mcp 1.30 server, a request with no session harms other clients.
"""

import asyncio
import contextlib
import re

import aiohttp
from yarl import URL

from tasks_bridge import limits
from tasks_bridge.client import http
from tasks_bridge.protocol.facts import Protected
from tasks_bridge.protocol.jsontext import dump, parse_messages

WELL_KNOWN = "/.well-known/oauth-protected-resource"
METADATA_PARAMETER = re.compile(r'resource_metadata="?([^",\s]+)"?', re.IGNORECASE)
_TIMEOUT = 2.0
# Not signed_metadata, whose signature would cover the server's own `resource`.
_KEPT = ("resource", "authorization_servers", "scopes_supported", "bearer_methods_supported", "resource_name")


async def fetch(session: aiohttp.ClientSession, server: URL, challenge: str) -> Protected | None:
    # The server may name the path, but not another host for us to call.
    named = METADATA_PARAMETER.search(challenge)
    with contextlib.suppress(*http.NETWORK_ERRORS, ValueError):
        paths = [*([URL(named[1]).raw_path] if named else []), WELL_KNOWN + server.raw_path.rstrip("/"), WELL_KNOWN]
        async with asyncio.timeout(_TIMEOUT):
            for path in dict.fromkeys(paths):
                async with session.get(server.with_path(path, encoded=True), allow_redirects=False) as response:
                    body = await http.read_at_most(response, limits.STORED_RAW_MESSAGE)
                for found in parse_messages(body) or () if response.status == 200 else ():
                    if isinstance(found.get("resource"), str):
                        return Protected(dump({key: found[key] for key in _KEPT if key in found}))
    return None
