"""Run a Python function in the kernel."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from reachlab.core.timeouts import await_with_timeout
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults, FutureWaiter, wait_for_result
from reachlab.executors.errors import convert_to_tool_error
from reachlab.executors.options import validate_function_reference
from reachlab.executors.python.declared_parameters import DeclaredParameters
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.executors.python.invocation import Invocation, import_function

_JobQueue = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class FunctionExecutor(Executor):
    """Runs an async function on the awaiting loop, and a synchronous one on the tool's own threads.

    The threads are daemons, unlike those of `ThreadPoolExecutor`, so a blocked thread does not delay
    interpreter exit.
    """

    defaults = ExecutorDefaults(concurrency=64, timeout=30, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._reference = str((tool.executor or {}).get("function", ""))
        if tool.function is None:
            validate_function_reference(tool, self._reference)
        self._directory, self._declared_parameters = tool.directory, DeclaredParameters(tool)
        self._invocation = Invocation(tool.function) if tool.function else None
        self._idle_queues: list[_JobQueue] = []
        self._is_closed = False

    async def execute_attempt(self, attempt: Attempt, waiter: FutureWaiter) -> Any:
        """Call the function. Only a blocking call of an async function uses the background loop."""
        if self._invocation is None:  # Import on a thread, since the import may be slow.
            await wait_for_result(self._submit_job(self._load_invocation), waiter, attempt.timeout)
        assert self._invocation
        self._declared_parameters.check_arguments(attempt.arguments)
        if not self._invocation.is_async:
            attempt.future = self._submit_job(self._invocation.call_function, attempt.arguments, attempt.emit)
            return await wait_for_result(attempt.future, waiter, attempt.timeout)
        if waiter.is_blocking:
            return await super().execute_attempt(attempt, waiter)
        return await await_with_timeout(attempt.timeout, self.run(attempt))

    async def run(self, attempt: Attempt) -> Any:
        """Await the async function on the running loop."""
        assert self._invocation
        return await self._invocation.acall_function(attempt.arguments, attempt.emit)

    async def close(self) -> None:
        """Stop the idle threads. A busy thread exits when its function returns."""
        self._is_closed = True
        while self._idle_queues:
            self._idle_queues.pop().put(None)
        if isinstance(function := self.tool.function, FrameworkFunction) and function.release:
            await function.release()

    def _submit_job(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call `function` on a thread. The future cannot be cancelled, and is done only when it returns."""
        try:
            job_queue = self._idle_queues.pop()
        except IndexError:
            job_queue = SimpleQueue()
            name = f"reachlab {self.tool.name}"
            threading.Thread(target=self._process_jobs, args=(job_queue,), name=name, daemon=True).start()
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        job_queue.put((future, partial(copy_context().run, function, *arguments)))
        return future

    def _load_invocation(self) -> None:
        self._invocation = Invocation(import_function(self._reference, self._directory))

    def _process_jobs(self, job_queue: _JobQueue) -> None:
        while not self._is_closed and (job := job_queue.get()):
            future, function = job
            try:
                resolve_future = partial(future.set_result, function())
            except BaseException as error:
                resolve_future = partial(future.set_exception, convert_to_tool_error(error))
            # Mark the thread idle before resolving the future, so that the caller's next call reuses it.
            self._idle_queues.append(job_queue)
            resolve_future()
            del job, future, function, resolve_future
