"""A pool of reusable worker processes for one Python or WASM tool."""

import asyncio
import os
import pickle
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from reachlab.core.errors import ToolError
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults, FutureWaiter
from reachlab.executors.process.child_process import ChildProcess
from reachlab.executors.process.python_paths import get_import_path
from reachlab.executors.process.resource_limits import SINGLE_THREAD_ENVIRONMENT, ResourceLimits
from reachlab.executors.process.worker_channel import SUPPORTS_BLOCKING_CALLS, WorkerProcess
from reachlab.executors.process.worker_main import Runner, WorkerSetup

_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; from reachlab.executors.process.worker_main import main; main()"
)


class PooledExecutor(Executor):
    """Starts a worker only when none is idle, so the pool never exceeds `concurrency`."""

    defaults = ExecutorDefaults(concurrency=4, timeout=30, retries=2)
    allow_pickle = False

    def __init__(self, tool: Tool, limits: ResourceLimits) -> None:
        super().__init__(tool)
        self.directory = tool.directory.resolve()
        self._limits = limits
        self._idle_workers: list[WorkerProcess] = []
        self._workers: set[WorkerProcess] = set()
        self._is_closed = False

    @abstractmethod
    def build_loader(self) -> Callable[[], Runner]:
        """Return a picklable function that a new worker calls once to create its `Runner`."""

    async def launch_worker(self, child: ChildProcess, command: list[str]) -> None:
        """Start a worker's process."""
        await child.spawn_process(command, self.directory, SINGLE_THREAD_ENVIRONMENT | os.environ)

    def build_request(self, arguments: dict[str, Any]) -> Any:
        """Return the request that the `Runner` receives for `arguments`."""
        return arguments

    async def execute_attempt(self, attempt: Attempt, waiter: FutureWaiter) -> Any:
        """Run a blocking call on the caller's thread if a worker is idle, to save two thread switches."""
        if not (waiter.is_blocking and SUPPORTS_BLOCKING_CALLS and (worker := self._pop_idle_worker())):
            return await super().execute_attempt(attempt, waiter)
        try:
            request = self._serialize_request(attempt)
            return worker.send_request_blocking(request, attempt.emit, attempt.timeout)
        finally:
            self._idle_workers.append(worker)

    async def start(self) -> None:
        """Start a worker if none is idle."""
        self._idle_workers.append(self._pop_idle_worker() or await self._start_worker())

    async def run(self, attempt: Attempt) -> Any:
        """Run the attempt in an idle worker."""
        worker = self._pop_idle_worker() or await self._start_worker()
        try:
            return await worker.send_request(self._serialize_request(attempt), attempt.emit)
        finally:
            self._idle_workers.append(worker)

    async def close(self) -> None:
        """Kill all workers, including busy ones."""
        self._is_closed = True
        for worker in self._workers:
            worker.kill()
        await asyncio.gather(*(worker.wait_for_exit() for worker in self._workers))

    def _serialize_request(self, attempt: Attempt) -> bytes:
        return pickle.dumps((self.build_request(attempt.arguments), bool(attempt.emit)))

    def _pop_idle_worker(self) -> WorkerProcess | None:
        """Remove and return a live idle worker, or return `None`. This method is thread-safe."""
        try:
            while not (worker := self._idle_workers.pop()).is_alive:
                pass
        except IndexError:
            return None
        return worker

    async def _start_worker(self) -> WorkerProcess:
        setup = WorkerSetup(
            self.build_loader(), self._limits.memory_mb, self._limits.cpu_seconds, self.allow_pickle
        )
        worker = WorkerProcess(self._limits, self.allow_pickle)
        try:
            await self.launch_worker(
                worker, [sys.executable, "-u", "-X", "utf8", "-c", _BOOTSTRAP_CODE, *get_import_path()]
            )
            self._workers.add(worker)
            worker.exit_future.add_done_callback(lambda _: self._workers.discard(worker))
            if self._is_closed:
                raise ToolError("The tool was removed, or its lab was closed.")
            await worker.send_request(pickle.dumps(setup))
        except BaseException as error:
            worker.kill()
            if isinstance(error, ToolError | TimeoutError):
                raise ToolError(f"The tool could not be loaded: {error}") from None
            raise
        return worker
