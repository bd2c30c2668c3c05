"""Run a WebAssembly module in worker processes, so that even a sleeping guest can be killed."""

import os
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from importlib.util import find_spec
from typing import Any

from reachlab.core.errors import InputError, ToolError, require_extra
from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.errors import ArgumentError
from reachlab.executors.options import validate_function_reference
from reachlab.executors.process.argv_template import ArgvTemplate
from reachlab.executors.process.child_process import ChildProcess
from reachlab.executors.process.mounts import Mount, get_granted_variables, resolve_mounts
from reachlab.executors.process.resource_limits import ResourceLimits
from reachlab.executors.process.worker_main import Runner
from reachlab.executors.process.worker_pool import PooledExecutor
from reachlab.executors.wasm.loader import load_guest
from reachlab.executors.wasm.messages import DataFormat, GuestConfig, encode_value

_DEFAULT_MEMORY_MB = 256
# Without these, glibc releases large buffers after each call, and the next call page-faults them in again.
_MALLOC_ENVIRONMENT = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(16 * 2**20))


class _Options(Record):
    kind: str
    module: str
    function: str | None = None
    input: DataFormat = "json"
    output: DataFormat | None = None
    batch: bool = False
    args: list[Any] = []  # noqa: RUF012
    host: dict[str, str] = {}  # noqa: RUF012


class WasmExecutor(PooledExecutor):
    """Calls the export `function` by reachlab's calling convention, or runs a WASI program if it is unset."""

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool, ResourceLimits.from_tool(tool, limit_memory=False))
        self._options = options = self.read_options(_Options)
        self._args = ArgvTemplate([options.module, *options.args], tool)
        self._args.validate_command()
        self._validate_options()
        self._input_parameter = (
            self._get_input_parameter() if options.batch or options.input in ("text", "bytes") else None
        )
        with require_extra("wasm"):
            for package in ("wasmtime", "msgpack"):
                if find_spec(package) is None:
                    raise ModuleNotFoundError(name=package)
        self.read_only = not (tool.settings.folders or tool.settings.env or options.host)
        try:
            # Read once, so that the code which runs is the code which was hashed and approved.
            self._module = (self.directory / options.module).read_bytes()
        except OSError as error:
            raise InputError(f"{self.location}: cannot read {error.filename}: {error.strerror}.") from None

    def compute_code_hash(self) -> str:
        """Return the SHA-256 of the module."""
        return sha256(self._module).hexdigest()

    async def launch_worker(self, child: ChildProcess, command: list[str]) -> None:
        """Start a worker."""
        await child.spawn_process(command, self.directory, _MALLOC_ENVIRONMENT | os.environ)

    def build_loader(self) -> Callable[[], Runner]:
        """Return the loader that compiles the module in a worker."""
        options = self._options
        config = GuestConfig(
            module=self._module,
            function=options.function,
            input=options.input,
            output=options.output or (options.input if options.function else "text"),
            batch=options.batch,
            memory_mb=self.tool.settings.memory_mb or _DEFAULT_MEMORY_MB,
            mounts=[
                (mount.name, str(mount.path.resolve()), mount.is_writable) for mount in self._resolve_mounts()
            ],
            environment=get_granted_variables(self.tool),
            host_functions=options.host,
            spec_directory=self.directory,
        )
        return partial(load_guest, config)

    def build_request(self, arguments: dict[str, Any]) -> tuple[list[bytes], list[str]]:
        """Return the encoded input messages and the argv for the guest."""
        options, name = self._options, self._input_parameter
        if name and name not in arguments:
            raise ArgumentError(f"{name}: this argument is required.")
        value: Any = arguments[name] if name else arguments
        if options.batch and not isinstance(value, list):
            raise ArgumentError(f"{name}: a batch must be a list.")
        messages = [encode_value(item, options.input) for item in (value if options.batch else [value])]
        return messages, self._args.build_argv(arguments) if options.args else [options.module]

    def _validate_options(self) -> None:
        options = self._options
        if self.tool.settings.network:
            raise InputError(
                f"{self.location}: WASM has no network access. Grant a host function that makes the request."
            )
        if options.batch and not options.function:
            raise InputError(f"{self.location}: a batch needs a function to call for each item.")
        for name, reference in options.host.items():
            validate_function_reference(self.tool, reference, f"the host function {name!r}")

    def _get_input_parameter(self) -> str:
        """Return the one parameter that is sent as the input. All others must appear in `args`."""
        names = [name for name in self.tool.parameters if name not in self._args.parameter_names]
        if len(names) != 1:
            mode = "a batch" if self._options.batch else f"{self._options.input} input"
            raise InputError(
                f"{self.location}: {mode} needs exactly one parameter, but there are {len(names)}."
            )
        return names[0]

    def _resolve_mounts(self) -> list[Mount]:
        mounts = resolve_mounts(self.tool, self.directory)
        for mount in mounts:
            if self.lab_directory and mount.path.resolve() in self.lab_directory.parents:
                raise ToolError(
                    f"The granted directory {mount.name!r} contains the lab directory, "
                    "which WASI cannot hide. Grant a directory that does not contain it."
                )
        return mounts
