"""The limit on a tool's concurrent calls, for callers on any thread or event loop."""

import threading
from collections import OrderedDict
from concurrent.futures import Future
from typing import Any

from reachlab.gateway.call import CallError
from reachlab.gateway.execution.waiters import Waiter

MAX_QUEUE_LENGTH = 10_000


class ConcurrencyLimiter:
    """Assigns `size` slots in FIFO order."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.busy_count = 0
        self._timed_out_futures: set[Future[Any]] = set()
        self._queue: OrderedDict[Future[None], None] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def queued_count(self) -> int:
        """The number of calls that are waiting for a slot."""
        return len(self._queue)

    def acquire_slot(self) -> Future[None] | None:
        """Acquire a slot and return `None`. If none is free, return a future to pass to `wait_for_slot`."""
        with self._lock:
            if self.busy_count < self.size:
                self.busy_count += 1
                return None
            if len(self._queue) >= MAX_QUEUE_LENGTH:
                raise CallError(
                    "limited",
                    "pool",
                    f"{MAX_QUEUE_LENGTH:,} calls are already queued for this tool.",
                    retry_after=1,
                )
            slot_future: Future[None] = Future()
            self._queue[slot_future] = None
            return slot_future

    async def wait_for_slot(self, slot_future: Future[None], waiter: Waiter, timeout: float) -> None:
        """Wait for a slot. Raise `CallError` if calls that timed out occupy every slot.

        There is no overall timeout: each earlier call has its own, so the queue otherwise advances.
        """
        try:
            while not await waiter.wait_until_done(slot_future, timeout):
                if len(self._timed_out_futures) >= self.size:
                    message = "The tool's pool is full of calls that timed out and are still running."
                    raise CallError("unavailable", "pool", message, retry_after=timeout)
        except BaseException:
            with self._lock:
                has_slot = self._queue.pop(slot_future, True)
            if has_slot:
                self.release_slot()
            raise

    def release_slot(self) -> None:
        """Release a slot, or transfer it to the first queued call."""
        with self._lock:
            if not self._queue:
                self.busy_count -= 1
                return
            slot_future, _ = self._queue.popitem(last=False)
        slot_future.set_result(None)

    def release_slot_after(self, future: Future[Any]) -> None:
        """Release a slot when `future`, which cannot be cancelled, is done, so that the limit is enforced."""

        def handle_done(_: Future[Any]) -> None:
            self._timed_out_futures.discard(future)
            self.release_slot()

        self._timed_out_futures.add(future)
        future.add_done_callback(handle_done)
