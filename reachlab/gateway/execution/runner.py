"""Run an admitted call with the circuit breaker, the concurrency limit, the timeout and retries."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from reachlab.core.backoff import compute_backoff
from reachlab.core.errors import MissingDependencyError, ReachlabError, StoreError, TransientError
from reachlab.core.interrupts import raise_pending_interrupt
from reachlab.executors.base import Attempt
from reachlab.executors.errors import ArgumentError
from reachlab.gateway.call import CallError
from reachlab.gateway.checks.json_limits import encode_arguments
from reachlab.gateway.execution.waiters import Waiter
from reachlab.gateway.registered_tool import RegisteredTool

MAX_BACKOFF_SECONDS = 10
TRANSIENT_CAUSES = ("timeout", "transient")
"""The causes that are retried, and that count against the breaker."""


class CallExecution:
    """The attempts of one call. Read its counters after `run` ends, whatever the outcome.

    `recheck_call(is_retry)` is called after each wait, so that a ban stops a call that has not started yet.
    It returns the arguments to use from then on. `on_attempt` is called just before each attempt.
    """

    attempts = 0
    queue_ms = 0.0
    execution_ms = 0.0
    pool_busy: int | None = None
    """The number of the tool's running and queued calls when this one arrived."""

    def __init__(
        self,
        registered_tool: RegisteredTool,
        arguments: dict[str, Any],
        waiter: Waiter,
        recheck_call: Callable[[bool], dict[str, Any]],
        on_attempt: Callable[[], None] | None,
        emit: Callable[[Any], None] | None,
    ) -> None:
        self._registered_tool = registered_tool
        self._arguments = arguments
        self._waiter = waiter
        self._recheck_call = recheck_call
        self._on_attempt = on_attempt
        self._emit = emit

    async def run(self) -> Any:
        """Return the tool's value, or raise `CallError`."""
        registered_tool = self._registered_tool
        is_probe = registered_tool.breaker.admit_call()
        has_responded = None
        start_time = time.perf_counter()
        try:
            while True:
                try:
                    value = await self._run_attempt()
                except CallError as error:
                    if error.cause not in TRANSIENT_CAUSES:
                        if error.cause == "tool":
                            has_responded = registered_tool.last_call_failed = True
                        raise
                    has_responded = False
                    if (
                        is_probe
                        or self.attempts > registered_tool.retries
                        or not await self._wait_before_retry(error)
                    ):
                        raise
                else:
                    has_responded, registered_tool.last_call_failed = True, False
                    return value
        finally:
            registered_tool.breaker.record_outcome(is_probe, has_responded)
            if self.attempts:
                self.execution_ms = (time.perf_counter() - start_time) * 1000 - self.queue_ms

    async def _wait_before_retry(self, error: CallError) -> bool:
        """Sleep before a retry, and return whether the retry is still allowed.

        If `error.retry_after` exceeds `MAX_BACKOFF_SECONDS`, return `False` and leave the retry to the
        caller.
        """
        if (retry_after := error.retry_after or 0) > MAX_BACKOFF_SECONDS:
            return False
        backoff_seconds = compute_backoff(
            self.attempts,
            self._registered_tool.settings.backoff,
            max_seconds=MAX_BACKOFF_SECONDS,
            jitter=(0.5, 1),
        )
        await self._waiter.sleep(retry_after + backoff_seconds)
        try:
            self._arguments = self._recheck_call(True)
        except CallError, StoreError:
            return False
        return self._registered_tool.breaker.state == "closed"

    async def _run_attempt(self) -> Any:
        registered_tool, pool = self._registered_tool, self._registered_tool.pool
        assert registered_tool.executor
        if self._waiter.is_blocking:
            raise_pending_interrupt()
        if self.pool_busy is None:
            self.pool_busy = pool.busy_count + pool.queued_count
        attempt = Attempt(self._arguments, registered_tool.timeout, self._emit)
        if slot_future := pool.acquire_slot():
            await self._wait_for_slot(slot_future)
        try:
            if slot_future and not self.attempts:
                self._arguments = self._recheck_call(False)
            if self._on_attempt:
                self._on_attempt()
            self.attempts += 1
            try:
                attempt.arguments = _copy_arguments(self._arguments)
                return await registered_tool.executor.execute_attempt(attempt, self._waiter)
            except Exception as error:
                raise _to_call_error(error, registered_tool) from None
        finally:
            self.queue_ms += attempt.startup_ms
            if attempt.future is None or attempt.future.done() or attempt.future.cancel():
                pool.release_slot()
            else:
                pool.release_slot_after(attempt.future)

    async def _wait_for_slot(self, slot_future: Future[None]) -> None:
        registered_tool, start_time = self._registered_tool, time.perf_counter()
        try:
            await registered_tool.pool.wait_for_slot(slot_future, self._waiter, registered_tool.timeout)
        finally:
            self.queue_ms += (time.perf_counter() - start_time) * 1000


def _copy_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Copy nested arguments, so that a tool that mutates them affects neither a retry nor the result."""
    for value in arguments.values():
        if type(value) in (dict, list):
            copied_arguments: dict[str, Any] = encode_arguments(arguments)[0]
            return copied_arguments
    return arguments


def _to_call_error(error: Exception, registered_tool: RegisteredTool) -> CallError:
    if isinstance(error, TimeoutError):
        message = (
            f"The tool timed out: {error}"
            if str(error)
            else f"The tool did not respond within {registered_tool.timeout:g} s"
        )
        outcome_note = (
            "" if registered_tool.settings.is_repeatable else " The call may or may not have taken effect."
        )
        return CallError("timeout", "timeout", f"{message.rstrip('.')}.{outcome_note}")
    if isinstance(error, ArgumentError):
        return CallError("invalid", "arguments", str(error))
    if isinstance(error, MissingDependencyError):
        return CallError("unavailable", "executor", str(error))
    if isinstance(error, TransientError):
        return CallError("error", "transient", str(error), retry_after=error.retry_after)
    typed_message = f"{type(error).__name__}: {error}".removesuffix(": ")
    return CallError(
        "error", "tool", error.format_for_caller() if isinstance(error, ReachlabError) else typed_message
    )
