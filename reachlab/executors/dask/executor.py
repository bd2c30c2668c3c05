"""Run a Python tool on a Dask cluster."""

import asyncio
import uuid
from functools import cached_property, partial
from typing import Any

from distributed import Client, Queue

from reachlab.core.errors import ToolError, TransientError
from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.connection_cache import ConnectionCache
from reachlab.executors.dask.worker import ToolBundle, close_remote_executor, run_remote_call
from reachlab.executors.options import validate_function_reference
from reachlab.executors.python.code_bundle import find_source_files, pickle_function
from reachlab.executors.python.declared_parameters import DeclaredParameters

_CONNECT_TIMEOUT_SECONDS = 10


class _Options(Record):
    kind: str
    scheduler: str
    function: str | None = None


class _SchedulerConnection:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client: Any = None
        self._connect_lock = asyncio.Lock()

    async def get_client(self) -> Any:
        async with self._connect_lock:
            if self._client is None or self._client.status != "running":
                await self.close()
                try:
                    self._client = await Client(
                        self._address,
                        asynchronous=True,
                        set_as_default=False,
                        timeout=_CONNECT_TIMEOUT_SECONDS,
                    )
                except OSError as error:
                    raise TransientError(f"The Dask scheduler cannot be reached: {error}") from None
        return self._client

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()


_connections: ConnectionCache[_SchedulerConnection] = ConnectionCache()


class DaskExecutor(Executor):
    """Sends the function's code with each call, and runs it in a worker process on a cluster node."""

    defaults = ExecutorDefaults(concurrency=16, timeout=60, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._options = self.read_options(_Options)
        if tool.function is None:
            validate_function_reference(tool, self._options.function or "")
        self._client: Any = None
        self._declared_parameters = DeclaredParameters(tool)

    async def start(self) -> None:
        """Connect to the scheduler."""
        address = self._options.scheduler
        self._client = await _connections.acquire_connection(
            address, self, lambda: _SchedulerConnection(address)
        ).get_client()

    async def run(self, attempt: Attempt) -> Any:
        """Submit the call. Dask reruns a task whose worker dies, so a single-use token guards each start."""
        self._declared_parameters.check_arguments(attempt.arguments)
        token_queue = await Queue(f"reachlab-{uuid.uuid4().hex}", client=self._client)
        task = None
        try:
            await token_queue.put(1)
            # Inside a partial, Dask neither scans the arguments for task keys nor shows them on its
            # dashboard.
            call = partial(
                run_remote_call, self._bundle, attempt.arguments, attempt.timeout, token_queue.name
            )
            task = self._client.submit(call, key=f"{token_queue.name}-call", retries=0)
            outcome = await task
        except OSError as error:
            raise TransientError(f"Dask connection lost; the outcome is unknown: {error}") from None
        except (Exception, asyncio.CancelledError) as error:
            if (current_task := asyncio.current_task()) and current_task.cancelling():
                raise
            raise ToolError(f"Dask failed, and the outcome is unknown: {error!r}") from None
        finally:
            if task is not None:
                task.release()
            token_queue.close()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def close(self) -> None:
        """Terminate this tool's processes on every cluster node."""
        try:
            if self._client is not None and self._client.status == "running":
                cleanup = self._client.run(close_remote_executor, self._bundle.bundle_id, on_error="ignore")
                await asyncio.wait_for(cleanup, _CONNECT_TIMEOUT_SECONDS)
        except OSError:
            pass  # The cluster has shut down, which terminated the processes.
        finally:
            await _connections.release_connections(self)

    @cached_property
    def _bundle(self) -> ToolBundle:
        tool, directory = self.tool, self.tool.directory.resolve()
        pickled_function, reference = b"", self._options.function or ""
        modules = {reference.partition(":")[0]}
        if tool.function is not None:
            pickled_function, modules = pickle_function(tool.function)
        files = {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in find_source_files(modules, [str(directory)])
        }
        return ToolBundle(uuid.uuid4().hex, tool.name, tool.settings, pickled_function, reference, files)
