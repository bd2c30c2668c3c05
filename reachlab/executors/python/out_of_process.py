"""Run a Python function in worker processes, which are sandboxed if `isolation` is `sandbox`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.options import validate_function_reference
from reachlab.executors.process.child_process import ChildProcess
from reachlab.executors.process.python_paths import PACKAGE_DIRECTORY, get_import_path
from reachlab.executors.process.resource_limits import ResourceLimits
from reachlab.executors.process.sandbox import Sandbox
from reachlab.executors.process.worker_main import Runner
from reachlab.executors.process.worker_pool import PooledExecutor
from reachlab.executors.python.code_bundle import find_source_files, pickle_function
from reachlab.executors.python.declared_parameters import DeclaredParameters
from reachlab.executors.python.loader import load_pickled, load_reference


class _Options(Record):
    kind: str
    function: str


class WorkerExecutor(PooledExecutor):
    """Pickles a decorated function on its first call. `module:name` is imported only in the workers."""

    def __init__(self, tool: Tool, is_sandboxed: bool) -> None:
        super().__init__(tool, ResourceLimits.from_tool(tool))
        self._sandbox = Sandbox(tool) if is_sandboxed else None
        self._declared_parameters = DeclaredParameters(tool)
        # Unpickling the result of a spec's function would import its module in the kernel.
        self.allow_pickle = tool.function is not None and self._sandbox is None
        if tool.function is None:
            self._reference = self.read_options(_Options).function
            validate_function_reference(tool, self._reference)

    def build_loader(self) -> Callable[[], Runner]:
        """Return the loader for the pickled or referenced function."""
        return self._loader_and_modules[0]

    def build_request(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return `arguments`, or raise `ArgumentError` if one of them is undeclared."""
        self._declared_parameters.check_arguments(arguments)
        return arguments

    async def launch_worker(self, child: ChildProcess, command: list[str]) -> None:
        """Start a worker. A sandbox mounts reachlab and the source files that the function imports."""
        if self._sandbox is None:
            return await super().launch_worker(child, command)
        source_paths = find_source_files(
            self._loader_and_modules[1], [str(self.directory), *get_import_path()]
        )
        return await self._sandbox.launch_process(
            child, command, [PACKAGE_DIRECTORY, *source_paths], self.lab_directory
        )

    @cached_property
    def _loader_and_modules(self) -> tuple[Callable[[], Runner], set[str]]:
        if self.tool.function is None:
            return partial(load_reference, self._reference, self.directory), {self._reference.split(":")[0]}
        pickled_function, modules = pickle_function(self.tool.function)
        return partial(load_pickled, pickled_function), modules
