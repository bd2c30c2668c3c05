"""The `Executor` interface, and the types that all executors share."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from reachlab.core.background_loop import submit_coroutine
from reachlab.core.errors import TransientError
from reachlab.core.record import Record
from reachlab.core.timeouts import await_with_timeout
from reachlab.core.tool import Tool
from reachlab.executors.environment import Environment
from reachlab.executors.options import format_location

START_TIMEOUT_SECONDS = 60
"""The timeout of an executor's startup, in addition to the call's own timeout."""
_STOP_TIMEOUT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class ExecutorDefaults:
    """The values used for `concurrency`, `timeout` and `retries` when a tool's settings omit them."""

    concurrency: int
    timeout: float
    retries: int


@dataclass(slots=True)
class Attempt:
    """One execution attempt of a call whose arguments have been validated."""

    arguments: dict[str, Any]
    timeout: float
    """Seconds, for propagation to the downstream service. `execute_attempt` cancels `run` on expiry."""
    emit: Callable[[Any], None] | None = None
    """The callback that receives each chunk of streamed output."""
    startup_ms: float = 0.0
    """Set by the executor: the duration of `start`."""
    future: Future[Any] | None = None
    """Set by the executor if another thread does the work, which may then outlive `execute_attempt`."""


class FutureWaiter(Protocol):
    """The strategy by which a caller waits for work on another thread."""

    is_blocking: bool
    """Whether a wait blocks the calling thread, as opposed to yielding to its event loop."""

    async def wait_until_done(self, future: Future[Any], seconds: float) -> bool:
        """Wait at most `seconds` for `future`, and return whether it is done. It is never cancelled."""


async def wait_for_result[T](future: Future[T], waiter: FutureWaiter, timeout_seconds: float) -> T:
    """Return the result of `future`, or raise `TimeoutError` after `timeout_seconds` without cancelling."""
    if not await waiter.wait_until_done(future, timeout_seconds):
        raise TimeoutError
    return future.result()


class Executor(ABC):
    """Executes the calls of one tool.

    The constructor validates the options (`InputError`) and starts no process or connection. The gateway
    admits at most `concurrency` concurrent calls to `execute_attempt`. `start`, `run` and `close` run on the
    background loop.
    """

    defaults: ExecutorDefaults
    read_only = False
    """Whether the executor guarantees read-only access. It is the default of the `read_only` setting."""
    lab_directory: Path | None = None
    """Set after construction, so that a sandbox can hide the lab's directory."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.concurrency = tool.settings.concurrency or self.defaults.concurrency
        self.environment = Environment()
        self.location = format_location(tool)

    def read_options[R: Record](self, options_type: type[R]) -> R:
        """Parse `tool.executor` as `options_type`, or raise an `InputError` that names the invalid option."""
        return options_type.parse_fields(
            self.environment.unwrap_secrets(self.tool.executor or {}), self.location
        )

    async def execute_attempt(self, attempt: Attempt, waiter: FutureWaiter) -> Any:
        """Return the result of `start` and `run`, or raise `TimeoutError` after `attempt.timeout`.

        This runs on the caller's thread, so it must await only through `waiter` if `waiter.is_blocking`. A
        subclass overrides it to avoid the switch to the background loop. The caller cancels `attempt.future`.
        """
        attempt.future = submit_coroutine(self._start_and_run(attempt))
        timeout_seconds = START_TIMEOUT_SECONDS + attempt.timeout + _STOP_TIMEOUT_SECONDS
        return await wait_for_result(attempt.future, waiter, timeout_seconds)

    async def start(self) -> None:  # noqa: B027
        """Prepare for a call, such as by starting a worker. This time does not count toward `timeout`."""

    @abstractmethod
    async def run(self, attempt: Attempt) -> Any:
        """Return the result, or raise `ToolError`, `TransientError` or `TimeoutError`.

        On cancellation, abort the work and leave the executor usable for the next call.
        """

    async def close(self) -> None:  # noqa: B027
        """Terminate all processes and close all connections."""

    def get_secrets(self) -> list[str]:
        """Return the credentials in use, which the gateway redacts from results and the log."""
        return self.environment.secrets

    def compute_code_hash(self) -> str:
        """Return a hash of the code that the tool's definition references, such as a WASM file.

        It is part of the tool's content hash, so changing the code invalidates approvals.
        """
        return ""

    async def _start_and_run(self, attempt: Attempt) -> Any:
        start_time = time.perf_counter()
        try:
            async with asyncio.timeout(START_TIMEOUT_SECONDS):
                await self.start()
        except TimeoutError:
            raise TransientError(f"The tool did not start within {START_TIMEOUT_SECONDS} s.") from None
        finally:
            attempt.startup_ms = (time.perf_counter() - start_time) * 1000
        return await await_with_timeout(attempt.timeout, self.run(attempt))
