"""Send a tool's streamed output as MCP progress notifications."""

import asyncio
import math
from collections import deque
from typing import Any, Self

from mcp.server.session import ServerSession

from reachlab.core.jsonable import dump_json

_MAX_QUEUED_CHUNKS = 10_000
"""The queue size for a slow client. When it is full, the oldest chunk is dropped."""


class ProgressReporter:
    """An async context manager that sends chunks in order, and flushes them before the call's result."""

    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._chunks: deque[Any] = deque(maxlen=_MAX_QUEUED_CHUNKS)
        self._wakeup_event = asyncio.Event()
        self._is_closed = False
        self._last_progress: float | None = None

    def enqueue_chunk(self, chunk: Any) -> None:
        """Queue `chunk` from any thread. `{"progress": 1, "total": 3, "message": ...}` is sent unchanged."""
        if not self._is_closed:
            self._chunks.append(chunk)
            self._loop.call_soon_threadsafe(self._wakeup_event.set)

    async def __aenter__(self) -> Self:
        self._sender = asyncio.create_task(self._send_notifications())
        return self

    async def __aexit__(self, exception_type: object, *_: object) -> None:
        self._is_closed = True
        self._wakeup_event.set()
        if exception_type:
            self._sender.cancel()
        else:
            await self._sender

    async def _send_notifications(self) -> None:
        while self._chunks or not self._is_closed:
            if not self._chunks:
                await self._wakeup_event.wait()
                self._wakeup_event.clear()
                continue
            progress, total, message = self._parse_chunk(self._chunks.popleft())
            # MCP requires `progress` to increase strictly, even when a tool is retried.
            if self._last_progress is not None and progress <= self._last_progress:
                progress = math.nextafter(self._last_progress, math.inf)
            self._last_progress = progress
            await self._session.report_progress(progress, total, message)

    def _parse_chunk(self, chunk: Any) -> tuple[float, float | None, str | None]:
        if isinstance(chunk, dict) and chunk.keys() <= {"progress", "total", "message"}:
            match chunk.get("progress"), chunk.get("total"), chunk.get("message"):
                case (int() | float() as progress, int() | float() | None as total, str() | None as message):
                    return progress, total, message
        return (self._last_progress or 0) + 1, None, chunk if isinstance(chunk, str) else dump_json(chunk)
