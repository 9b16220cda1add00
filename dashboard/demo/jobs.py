"""A demo server's tasks."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from mcp import MCPError

Json = dict[str, Any]
Work = Callable[["Job"], Awaitable[Json]]
TTL_SECONDS = 900


class Job:
    def __init__(self, arguments: Json, owner: str = "", *, obeys_cancel: bool = True) -> None:
        self.id = uuid.uuid4().hex[:20]
        self.arguments, self.owner = arguments, owner
        self.status, self.message = "working", ""
        self.created_at = self.updated_at = datetime.now(UTC)
        self.result: Json | None = None
        self.error: Json | None = None
        self.question: Json | None = None
        self.changed = asyncio.Event()
        self.on_progress: Callable[[int, int], Awaitable[None]] | None = None
        self._obeys_cancel = obeys_cancel
        self._answers: asyncio.Queue[Json] = asyncio.Queue()
        self._running: asyncio.Task[None] | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")

    def start(self, work: Work) -> None:
        self._running = asyncio.create_task(self._run(work))

    async def steps(self, what: str, count: int, seconds: float) -> None:
        for step in range(1, count + 1):
            self.set_status(f"{what} {step} of {count}")
            if self.on_progress:
                await self.on_progress(step - 1, count)
            await asyncio.sleep(seconds / count)

    def set_status(self, message: str, status: str = "working") -> None:
        self.status, self.message, self.updated_at = status, message, datetime.now(UTC)
        self.changed.set()
        self.changed = asyncio.Event()

    async def ask(self, message: str, schema: Json) -> Json:
        self.question = {"mode": "form", "message": message, "requestedSchema": schema}
        self.set_status("Waiting for a decision", "input_required")
        return await self._answers.get()

    def answer(self, answer: Json) -> None:
        if self.question:
            self.question = None
            self.set_status("Carrying on")
            self._answers.put_nowait(answer)

    def cancel(self) -> None:
        if self._obeys_cancel and not self.has_ended:
            self.stop()
            self.question = None
            self.set_status("Stopped on request", "cancelled")

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    async def _run(self, work: Work) -> None:
        try:
            self.result = await work(self)
            self.set_status("", "completed")
        except MCPError as error:
            self.error = error.error.model_dump(exclude_none=True)
            self.set_status(error.error.message, "failed")
