"""A load client for MCP 2026-07-28."""

import asyncio
import json
import random
import statistics
import time

import aiohttp

from tasks_bridge.protocol import requests, versions

WORDS = ["invoice", "report", "the", "customer", "of", "quarter", "shipped", "total:", "see", "and", "région", "42"]


def prose(chance: random.Random, size):
    return " ".join(chance.choices(WORDS, k=size // 6))


def request(method, params, *, takes_tasks=True):
    headers, body = requests.build(versions.TASKS_AS_EXTENSION, "1", method, params, {})
    message = json.loads(body)
    if not takes_tasks:
        message["params"]["_meta"][versions.META_CAPABILITIES] = {}
    return headers, json.dumps(message).encode()


def send_all(url, calls, at_once=8):
    """Returns the median latency in milliseconds."""
    latencies, waiting = [], iter(calls)

    async def send(session):
        for headers, body in waiting:
            started = time.perf_counter()
            async with session.post(url, headers=headers, data=body) as response:
                reply = await response.read()
            latencies.append(1000 * (time.perf_counter() - started))
            assert b'"result"' in reply and b'"isError":true' not in reply, reply[:300]

    async def send_together():
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(send(session) for _ in range(at_once)))

    asyncio.run(send_together())
    return statistics.median(latencies)
