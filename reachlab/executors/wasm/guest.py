"""The worker side of a WASM tool: compile the module once, and run each call in a new instance."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from wasmtime import (
    Caller,
    Config,
    Engine,
    ExitTrap,
    FuncType,
    Linker,
    Module,
    Trap,
    ValType,
    WasiConfig,
    WasmtimeError,
)

from reachlab.core.errors import ToolError, format_unknown_name
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.process.output_tail import OutputTail
from reachlab.executors.process.worker_main import EXIT_RESULT_TOO_LARGE, Runner
from reachlab.executors.python.invocation import Invocation, import_function
from reachlab.executors.wasm.instance import Instance, LinearMemory, call_export
from reachlab.executors.wasm.messages import DataFormat, GuestConfig, decode_value, encode_value

ERROR_FLAG = 1 << 31
"""Set in a reply's length when its bytes are an error message."""

_WASI_MODULES = ("wasi_snapshot_preview1", "wasi_unstable")


class Guest(Runner):
    """A compiled module, linked to WASI and its granted host functions."""

    def __init__(self, config: GuestConfig) -> None:
        self._config = config
        self._engine = Engine(_build_engine_config())
        self._stdout, self._stderr = bytearray(), OutputTail()
        self._used_instance: Instance | None = None
        self._next_instance: Instance | None = None
        try:
            module = Module(self._engine, config.module)
            self._check_exports(module)
            self._is_self_contained = not module.imports
            self._uses_wasi = any(module_import.module in _WASI_MODULES for module_import in module.imports)
            self._linked_module = self._create_linker(module).instantiate_pre(module)
        except WasmtimeError as error:
            raise ToolError(f"The file is not a WASM module that wasmtime can load: {error}") from None

    def run_call(self, request: tuple[list[bytes], list[str]], emit: Callable[[Any], None] | None) -> Any:
        """Run one call or one batch, and return the decoded result."""
        config = self._config
        messages, argv = request
        self._stdout, self._stderr = bytearray(), OutputTail()
        instance, self._next_instance = self._next_instance or Instance(self._engine, config.memory_mb), None
        self._used_instance = instance
        with ExitStack() as cleanup:
            if self._uses_wasi:
                instance.store.set_wasi(
                    self._build_wasi_config(argv, None if config.function else messages[0], cleanup)
                )
            try:
                instance.ensure_instantiated(self._linked_module)
                if config.function:
                    return self._call_function(instance, messages)
                instance.exports["_start"](instance.store)
            except ExitTrap as exit_trap:
                if exit_trap.code or config.function:
                    raise ToolError(
                        f"The module exited with status {exit_trap.code}.{self._format_stderr_tail()}"
                    ) from None
            except (Trap, WasmtimeError) as error:
                raise self._build_crash_error(error, instance) from None
        return decode_value(self._stdout, config.output)

    def prepare_next_call(self) -> None:
        """Close the used instance and create the next one, outside the caller's latency."""
        if (used_instance := self._used_instance) is None:
            return
        self._used_instance = None
        used_instance.store.close()
        self._next_instance = Instance(self._engine, self._config.memory_mb)
        # With no imports, instantiation has no side effects and is deterministic, so it can run early.
        if self._is_self_contained and used_instance.is_started:
            self._next_instance.ensure_instantiated(self._linked_module)

    def _call_function(self, instance: Instance, messages: list[bytes]) -> Any:
        config, store, exports = self._config, instance.store, instance.exports
        heap, function = LinearMemory(store, exports), exports[config.function]
        address, values, total_bytes = heap.write_bytes(b"".join(messages)), [], 0
        for index, message in enumerate(messages):
            reply = call_export(store, function, address, len(message))
            address += len(message)
            data = heap.read_bytes((reply >> 32) & 0xFFFFFFFF, reply & (ERROR_FLAG - 1))
            if reply & ERROR_FLAG:
                raise ToolError((f"Item {index}: " if config.batch else "") + data.decode(errors="replace"))
            if (total_bytes := total_bytes + len(data)) > MAX_RESULT_BYTES:
                raise build_size_limit_error()
            values.append(decode_value(data, config.output))
        return values if config.batch else values[0]

    def _check_exports(self, module: Module) -> None:
        exports = {export.name: export.type for export in module.exports}
        function = self._config.function
        if not function and "_start" not in exports:
            raise ToolError("The module is not a WASI program. Name the export to call with `function`.")
        required_exports = (
            {"memory": None, "alloc": "(i32) -> i32", function: "(i32, i32) -> i64"} if function else {}
        )
        for name, signature in required_exports.items():
            if name not in exports:
                raise ToolError(f"In the module, {format_unknown_name('export', name, exports)}")
            if signature and signature != _format_signature(exports[name]):
                raise ToolError(
                    f"The export {name!r} must be {signature}, not {_format_signature(exports[name])}."
                )

    def _create_linker(self, module: Module) -> Linker:
        for module_import in module.imports:
            if module_import.module not in _WASI_MODULES and (
                module_import.module != "host" or module_import.name not in self._config.host_functions
            ):
                raise ToolError(
                    f"The module imports {module_import.module}.{module_import.name}, which is not granted. "
                    "It may import WASI, and from `host` the functions listed under `host`."
                )
        linker = Linker(self._engine)
        linker.define_wasi()
        for name, reference in self._config.host_functions.items():
            function = partial(
                self._call_host_function, Invocation(import_function(reference, self._config.spec_directory))
            )
            signature = FuncType([ValType.i32(), ValType.i32()], [ValType.i64()])
            linker.define_func("host", name, signature, function, access_caller=True)
        return linker

    def _call_host_function(self, function: Invocation, caller: Caller, address: int, length: int) -> int:
        heap = LinearMemory(caller, caller)
        data_format: DataFormat = "msgpack" if self._config.input == "msgpack" else "json"
        arguments = decode_value(heap.read_bytes(address & 0xFFFFFFFF, length & 0xFFFFFFFF), data_format)
        try:
            data, flag = encode_value(function.call_function(arguments), data_format), 0
        except (ToolError, TimeoutError) as error:
            data, flag = str(error).encode(), ERROR_FLAG
        return heap.write_bytes(data) << 32 | flag | len(data)

    def _build_wasi_config(self, argv: list[str], stdin: bytes | None, cleanup: ExitStack) -> WasiConfig:
        wasi = WasiConfig()
        wasi.argv = argv
        wasi.env = self._config.environment.items()
        wasi.stderr_custom = self._stderr.append_bytes
        for name, path, is_writable in self._config.mounts:
            for guest_path in dict.fromkeys((name, path)):
                wasi.preopen_dir(path, guest_path, is_writable)
        if stdin is not None:
            file = cleanup.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            file.write(stdin)
            file.seek(0)
            wasi.stdin_file = f"/dev/fd/{file.fileno()}" if os.name == "posix" else file.name
            wasi.stdout_custom = self._capture_stdout
        return wasi

    def _capture_stdout(self, data: bytes) -> None:
        self._stdout += data
        if len(self._stdout) > MAX_RESULT_BYTES:
            os._exit(EXIT_RESULT_TOO_LARGE)  # A guest may ignore a failed write and continue.

    def _format_stderr_tail(self) -> str:
        return f" Its stderr: {stderr_tail}" if (stderr_tail := self._stderr.decode_text()) else ""

    def _build_crash_error(self, error: Exception, instance: Instance) -> ToolError:
        store, memory = instance.store, instance.exports.get("memory")
        cause = str(error).strip().splitlines()[-1].strip()
        # At the memory limit a guest sees only a failed allocation, and usually aborts.
        memory_usage = f"{memory.data_len(store) / 2**20:.0f} MB of memory" if memory else "no memory"
        return ToolError(
            f"The module crashed ({cause}), using {memory_usage} of the {self._config.memory_mb} MB "
            f"that memory_mb allows.{self._format_stderr_tail()}"
        )


def _build_engine_config() -> Config:
    config = Config()
    config.wasm_threads = False  # Shared memories are outside the store's limit.
    config.wasm_memory64 = False
    # Without a cache directory, each worker compiles the module.
    with suppress(WasmtimeError):
        config.cache = True
    return config


def _format_signature(export_type: object) -> str:
    if not isinstance(export_type, FuncType):
        return "something other than a function"
    parameters, results = ", ".join(map(str, export_type.params)), ", ".join(map(str, export_type.results))
    return f"({parameters}) -> {results or 'nothing'}"
