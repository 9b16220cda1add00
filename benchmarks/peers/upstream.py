"""An MCP 2026-07-28 server that does no work, so that what stands in front of it is what gets measured."""

import json
import sys
import uuid
from collections import Counter

import uvloop
from aiohttp import web

TIME = "2027-01-01T00:00:00Z"
CACHING = {"ttlMs": 3_600_000, "cacheScope": "public"}
tasks, counts = {}, Counter()


def answer(method, params):
    if method == "server/discover":
        capabilities = {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
        return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities, **CACHING}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "job")], **CACHING}
    if method == "tools/call" and params["name"] == "echo":
        return {"content": [{"type": "text", "text": params["arguments"]["text"]}]}
    if method == "tools/call":
        task_id, hint = uuid.uuid4().hex, params["arguments"].get("hint", 600_000)
        tasks[task_id] = {
            "taskId": task_id,
            "status": "working",
            "createdAt": TIME,
            "lastUpdatedAt": TIME,
            "ttlMs": None,
            "pollIntervalMs": hint,
        }
        return {**tasks[task_id], "resultType": "task"}
    if method == "tasks/cancel":
        tasks[params["taskId"]]["status"] = "cancelled"
        return {}
    return tasks[params["taskId"]] if method == "tasks/get" else None


async def handle(request):
    if request.method == "GET":
        return web.json_response({"counts": counts, "tasks": list(tasks)})
    message = json.loads(await request.read())
    counts[message["method"]] += 1
    result = answer(message["method"], message.get("params"))
    reply = (
        {"error": {"code": -32601, "message": "Method not found"}}
        if result is None
        else {"result": {"resultType": "complete", **result}}
    )
    text = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **reply})
    if request.path == "/sse":
        return web.Response(text=f"event: message\ndata: {text}\n\n", content_type="text/event-stream")
    return web.Response(text=text, content_type="application/json")


application = web.Application(client_max_size=10_000_000)
application.router.add_route("*", "/{path}", handle)
web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), loop=uvloop.new_event_loop(), access_log=None)
