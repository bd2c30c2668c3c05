"""A client session with an MCP server object in this process."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from reachlab.executors.connection_cache import ConnectionCache


class InProcessSession:
    """Stays open between calls, so that the server's lifespan runs once. Use it on the background loop."""

    def __init__(self, create_client: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        self._create_client = create_client
        self._task: asyncio.Task[None] | None = None
        self._close_requested = asyncio.Event()

    async def ensure_client(self) -> Any:
        """Return the connected client. After a failed start, the next call starts the server again."""
        if self._task is None or self._task.done():
            self._client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._run_client())
        return await asyncio.shield(self._client)

    async def close(self) -> None:
        """End the session and the server's lifespan."""
        if self._task:
            self._close_requested.set()
            if not self._client.done():
                self._task.cancel()
            await asyncio.wait([self._task])

    async def _run_client(self) -> None:
        # A client's context manager must exit in the task that entered it.
        try:
            async with self._create_client() as client:
                self._client.set_result(client)
                await self._close_requested.wait()
        except Exception as error:
            if self._client.done():
                raise
            self._client.set_exception(error)


sessions: ConnectionCache[InProcessSession] = ConnectionCache()
"""Keyed by the server object's `id`."""
