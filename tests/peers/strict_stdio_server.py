"""A 2025 stdio server with the worst habits that real ones have.

It answers any id but a 32-bit integer as 0, shows a task only to its tenant, and forgets it once its result is read.
"""

import json
import sys

tasks = {}


def answer(method, params):
    tenant = params.get("_meta", {}).get("example.com/tenant")
    if method == "initialize":
        return {"protocolVersion": "2025-11-25", "capabilities": {"tasks": {}}, "serverInfo": {"name": "strict"}}
    if method == "tools/call":
        task = {"taskId": params["name"], "status": "working", "pollInterval": 500}
        tasks[tenant, params["name"]] = {**task, "status": "completed" if params["name"] == "finish" else "working"}
        return {"task": task}
    task = tasks[tenant, params["taskId"]]
    if method == "tasks/result":
        del tasks[tenant, params["taskId"]]
        return {"content": [{"type": "text", "text": "done"}]}
    if method == "tasks/cancel":
        task["status"] = "cancelled"
    return task


for request in map(json.loads, sys.stdin):
    if "id" in request:
        try:
            reply = {"result": answer(request["method"], request.get("params") or {})}
        except KeyError:
            reply = {"error": {"code": -32002, "message": "task not found"}}
        is_valid = isinstance(request["id"], int) and request["id"] < 2**31
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"] if is_valid else 0, **reply}), flush=True)
