"""The cluster side of a Dask tool. The tool runs in a child process, so that it can be killed."""

import asyncio
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Queue, get_client

from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import ToolError, TransientError
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt
from reachlab.executors.process.child_process import ChildProcess
from reachlab.executors.process.resource_limits import ResourceLimits
from reachlab.executors.process.worker_main import Runner
from reachlab.executors.process.worker_pool import PooledExecutor
from reachlab.executors.python.loader import load_pickled, load_reference


@dataclass(frozen=True)
class ToolBundle:
    """A tool's code: a pickled function or a reference, and the source files that it imports."""

    bundle_id: str
    tool_name: str
    settings: Settings
    pickled_function: bytes
    reference: str
    files: dict[str, bytes]


class _BundleExecutor(PooledExecutor):
    def __init__(self, bundle: ToolBundle) -> None:
        self._bundle, self._temporary_directory = bundle, tempfile.TemporaryDirectory(prefix="reachlab-")
        directory = Path(self._temporary_directory.name)
        for relative_path, source in bundle.files.items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(source)
        tool = Tool(name=bundle.tool_name, settings=bundle.settings, origin=directory / "spec")
        super().__init__(tool, ResourceLimits.from_tool(tool))

    def build_loader(self) -> Callable[[], Runner]:
        if self._bundle.pickled_function:
            return partial(load_pickled, self._bundle.pickled_function)
        return partial(load_reference, self._bundle.reference, self.directory)

    async def launch_worker(self, child: ChildProcess, command: list[str]) -> None:
        # The trailing arguments of `command` are the import path.
        await super().launch_worker(child, [*command, str(self.directory)])

    async def close(self) -> None:
        await super().close()
        self._temporary_directory.cleanup()


_executors: dict[str, _BundleExecutor] = {}


def run_remote_call(bundle: ToolBundle, arguments: dict[str, Any], timeout: float, queue_name: str) -> Any:
    """Run one call as a Dask task. Errors are returned: Dask logs a raised one with its arguments."""
    token_queue = Queue(queue_name, client=get_client())
    try:
        if not token_queue.get(batch=True):
            return TransientError("Its Dask worker was lost during the call, and the outcome is unknown.")
    finally:
        token_queue.close()

    async def run_attempt() -> Any:
        if bundle.bundle_id not in _executors:
            _executors[bundle.bundle_id] = _BundleExecutor(bundle)
        return await asyncio.wait_for(_executors[bundle.bundle_id].run(Attempt(arguments, timeout)), timeout)

    try:
        return run_blocking(run_attempt())
    except (ToolError, TimeoutError) as error:
        return error


def close_remote_executor(bundle_id: str) -> None:
    """Terminate the processes of the tool with `bundle_id` on this node."""
    if (executor := _executors.pop(bundle_id, None)) is not None:
        run_blocking(executor.close())
