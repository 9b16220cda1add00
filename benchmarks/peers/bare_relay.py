"""uvicorn and aiohttp with nothing between them: the least that our libraries cost. Arguments: PORT UPSTREAM_URL"""

import sys
from functools import cache

import aiohttp
import uvicorn
from yarl import URL

UPSTREAM = URL(sys.argv[2])


@cache
def session():
    return aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout())


async def relay(scope, receive, send):
    chunks = [await receive()]
    while chunks[-1].get("more_body"):
        chunks.append(await receive())
    headers = [(name.decode(), value.decode()) for name, value in scope["headers"]]
    async with session().post(UPSTREAM, data=b"".join(c["body"] for c in chunks), headers=headers) as response:
        await send({"type": "http.response.start", "status": response.status, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": await response.read()})


uvicorn.run(relay, port=int(sys.argv[1]), lifespan="off", access_log=False, proxy_headers=False)
