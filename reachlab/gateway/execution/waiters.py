"""Blocking and non-blocking waits, which let `call` and `acall` share one coroutine.

Every `await` in the gateway ends in a waiter. `LOOP_WAITER` yields to the caller's event loop.
`THREAD_WAITER` blocks, so the coroutine completes on the caller's thread, without the cost of a switch to
another loop.
"""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol

from reachlab.core.background_loop import is_on_background_loop, run_blocking
from reachlab.core.interrupts import sleep_interruptibly, wait_for_future
from reachlab.executors.base import FutureWaiter


class Waiter(FutureWaiter, Protocol):
    """A strategy for sleeping and for waiting on a future."""

    async def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`."""


class _LoopWaiter:
    is_blocking = False

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait_until_done(self, future: Future[Any], seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        wakeup_future = loop.create_future()

        def set_wakeup() -> None:
            # Checking `done()` first would race with the SIGINT handler of `asyncio.run`, which cancels.
            with suppress(asyncio.InvalidStateError):
                wakeup_future.set_result(None)

        future.add_done_callback(
            lambda _: wakeup_future.done() or loop.is_closed() or loop.call_soon_threadsafe(set_wakeup)
        )
        timer = loop.call_later(seconds, set_wakeup)
        try:
            await wakeup_future
        finally:
            timer.cancel()
        return future.done()


class _ThreadWaiter:
    is_blocking = True

    async def sleep(self, seconds: float) -> None:
        sleep_interruptibly(seconds)

    async def wait_until_done(self, future: Future[Any], seconds: float) -> bool:
        return wait_for_future(future, seconds)


LOOP_WAITER: Waiter = _LoopWaiter()
THREAD_WAITER: Waiter = _ThreadWaiter()


def run_coroutine_inline[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion on this thread. It must wait only through `THREAD_WAITER`."""
    if asyncio._get_running_loop() is not None and is_on_background_loop():
        return run_blocking(coroutine)  # This raises an error that explains the deadlock.
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("A blocking call tried to wait on an event loop.")
