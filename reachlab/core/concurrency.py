"""Run coroutines concurrently."""

import asyncio
from collections.abc import Awaitable


async def gather_or_cancel(awaitables: list[Awaitable[None]]) -> None:
    """Await `awaitables` concurrently. On the first error, cancel the others and raise it unwrapped."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
