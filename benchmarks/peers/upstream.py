"""An MCP 2026-07-28 server that does no work, so that what stands in front of it is what gets measured.

Arguments: PORT [ADDRESSES], or `stdio`, where it also speaks 2025-11-25. A task's arguments say how it behaves.
"""

import asyncio
import json
import random
import sys
import time
import uuid
from collections import Counter

import uvloop
from aiohttp import web

TIME = "2027-01-01T00:00:00Z"
CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}
tasks, habits, created_at, polled_at, lateness = {}, {}, {}, {}, []
counts = Counter()


def read(task_id):
    task, now = tasks[task_id], time.time()
    if "result" in habits[task_id]:
        return {
            **task,
            "status": "completed",
            "result": {"content": [], "structuredContent": habits[task_id]["result"]},
        }
    if task_id in polled_at and not habits[task_id].get("by_agent"):
        # Tasklens waits as long as the task has run, from the hint up to 30 s.
        pause = max(task["pollIntervalMs"] / 1000, min(polled_at[task_id] - created_at[task_id], 30))
        lateness.append(now - polled_at[task_id] - pause)
    polled_at[task_id] = now
    if random.random() < habits[task_id].get("changes", 0):
        task["statusMessage"] = f"at={now:.4f}"
    return task


def answer(method, params):
    if method == "server/discover":
        capabilities = {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
        return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities, **CACHING}
    if method == "initialize" and sys.argv[1] == "stdio":
        about = {"name": "upstream", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "job")], **CACHING}
    if method == "tools/call" and params["name"] in ("echo", "hang"):
        return {
            "content": [{"type": "text", "text": params["arguments"]["text"] * params["arguments"].get("times", 1)}]
        }
    if method == "tools/call":
        habits[task_id := uuid.uuid4().hex] = habit = {k: v for k, v in params["arguments"].items() if k != "text"}
        times = {"createdAt": TIME, "lastUpdatedAt": TIME, "ttlMs": None, "pollIntervalMs": habit.get("hint", 600_000)}
        tasks[task_id] = {"taskId": task_id, "status": "working", **times}
        created_at[task_id] = time.time()
        return {**tasks[task_id], "resultType": "task"}
    if method == "tasks/cancel":
        tasks[params["taskId"]]["status"] = "cancelled"
        return {}
    return read(params["taskId"]) if method == "tasks/get" else None


def reply_to(message):
    result = answer(message["method"], message.get("params"))
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    reply = reply if result is None else {"result": {"resultType": "complete", **result}}
    return json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **reply})


async def stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for number in range(int(request.query.get("progress", 0))):
        params = {"progressToken": f"token-{number % int(request.query['tokens'])}", "progress": number}
        notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await response.write(f"data: {json.dumps(notification)}\n\n".encode())
    while True:
        await response.write(b'data: {"jsonrpc":"2.0","method":"notifications/message","params":{"data":"hi"}}\n\n')
        await asyncio.sleep(5)


async def handle(request):
    if request.path == "/polls":
        taken, lateness[:] = {"count": counts.pop("polls", 0), "lateness": lateness.copy()}, []
        return web.json_response(taken)
    if request.method == "GET":
        return await stream(request)
    message = json.loads(await request.read())
    if message["method"] == "tasks/get" and request.headers.get("user-agent", "").startswith("tasklens/"):
        counts["polls"] += 1
    if delay := habits.get(message.get("params", {}).get("taskId"), {}).get("delay"):
        await asyncio.sleep(delay)
    if message.get("params", {}).get("name") == "hang":
        await asyncio.sleep(600)
    if request.path == "/sse":
        return web.Response(text=f"event: message\ndata: {reply_to(message)}\n\n", content_type="text/event-stream")
    return web.Response(text=reply_to(message), content_type="application/json")


if sys.argv[1] == "stdio":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(reply_to(message), flush=True)
else:
    application = web.Application(client_max_size=10_000_000)
    application.router.add_route("*", "/{path}", handle)
    hosts = [f"127.0.0.{number + 1}" for number in range(int(sys.argv[2]) if sys.argv[2:] else 1)]
    options = {"access_log": None, "backlog": 4096, "handler_cancellation": True}
    web.run_app(application, host=hosts, port=int(sys.argv[1]), loop=uvloop.new_event_loop(), **options)
