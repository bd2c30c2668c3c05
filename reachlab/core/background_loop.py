"""The one background event loop, which lets blocking methods share the async logic.

A notebook's kernel already runs a loop, so `asyncio.run` cannot be used there.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.interrupts import wait_for_future

_CANCELLATION_TIMEOUT_SECONDS = 0.7
_start_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id: a fork does not inherit the thread.


def get_background_loop() -> asyncio.AbstractEventLoop:
    """Return the background loop, starting it on first use."""
    with _start_lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="reachlab", daemon=True).start()
        return loop


def is_on_background_loop() -> bool:
    """Whether the caller is running on the background loop."""
    return asyncio._get_running_loop() is get_background_loop()


def submit_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Schedule `coroutine` on the background loop, and return its future without waiting."""
    return asyncio.run_coroutine_threadsafe(coroutine, get_background_loop())


async def run_in_background[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine` from any loop. It runs on the background loop, which owns the connection pools."""
    return await (coroutine if is_on_background_loop() else asyncio.wrap_future(submit_coroutine(coroutine)))


@defer_interrupts
def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on the background loop and return its result. An interrupt cancels it."""
    if is_on_background_loop():
        coroutine.close()
        raise RuntimeError("An async tool cannot use a blocking method: await acall, arun or acompare.")
    finished: Future[None] = Future()

    async def run_and_signal() -> T:
        try:
            return await coroutine
        finally:
            finished.set_result(None)

    future = submit_coroutine(run_and_signal())
    try:
        wait_for_future(future)
    except BaseException:
        # One iteration later, so that `coroutine` has started and can record its cancellation.
        get_background_loop().call_soon_threadsafe(get_background_loop().call_soon, future.cancel)
        wait_for_future(finished, _CANCELLATION_TIMEOUT_SECONDS)
        raise
    return future.result()
