"""FastMCP's proxy over one connected client. Arguments: PORT UPSTREAM_URL"""

import asyncio
import sys

import fastmcp
from fastmcp.server import create_proxy


async def main(port, url):
    fastmcp.settings.check_for_updates = "off"
    async with fastmcp.Client(url) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1", port=int(port), show_banner=False, log_level="error"
        )


asyncio.run(main(*sys.argv[1:]))
