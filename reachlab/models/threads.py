"""Await a blocking function without blocking the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


async def run_in_thread[T](function: Callable[[], T]) -> T:
    """Await `function` in a daemon thread, so that an abandoned call cannot block interpreter exit."""
    future: Future[T] = Future()

    def run_function() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    # Wrapped first, so that the result arrives after any callback that `function` schedules on the loop.
    result = asyncio.wrap_future(future)
    threading.Thread(target=run_function, name="reachlab-model", daemon=True).start()
    return await result
