"""Django writes a request's whole body to disk before it looks at who sent it. This stops that at a limit."""

from typing import Any

from tasks_bridge import limits
from tasks_bridge.gateway.replies import send_json


def with_body_limit(application: Any) -> Any:
    async def limited(scope: Any, receive: Any, send: Any) -> None:
        size = 0

        async def counting() -> Any:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size <= limits.REQUEST_BODY:
                return message
            detail = f"A request can be {limits.REQUEST_BODY // limits.MIB} MiB at most."
            await send_json(send, 413, {"detail": detail})
            return {"type": "http.disconnect"}

        await application(scope, counting, send)

    return limited
