"""One instance of a WASM module: its memory, and calls into it."""

from ctypes import byref
from typing import Any

from wasmtime import Caller, Engine, Func, Memory, Store, WasmtimeError, _ffi
from wasmtime._func import enter_wasm
from wasmtime._instance_pre import InstancePre

from reachlab.core.errors import ToolError
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error

_MAX_TABLE_ELEMENTS = 1_000_000
_Values = _ffi.wasmtime_val_t * 2
_I32: Any = _ffi.WASMTIME_I32.value


class LinearMemory:
    """An instance's linear memory."""

    def __init__(self, store: Store | Caller, exports: Any) -> None:
        self._store = store
        self._memory: Memory = exports["memory"]
        self._alloc: Func = exports["alloc"]

    def write_bytes(self, data: bytes) -> int:
        address: int = call_export(self._store, self._alloc, len(data)) & 0xFFFFFFFF
        if data and not address:
            raise ToolError("The module ran out of memory for its input. To allow more, raise memory_mb.")
        self._get_view(address, len(data))[:] = data
        return address

    def read_bytes(self, address: int, length: int) -> bytearray:
        if length > MAX_RESULT_BYTES:
            raise build_size_limit_error()
        return bytearray(self._get_view(address, length))

    def _get_view(self, address: int, length: int) -> memoryview:
        if address + length > self._memory.data_len(self._store):
            raise ToolError("The module returned a pointer outside its memory.")
        if not length:
            return memoryview(bytearray())
        return memoryview(self._memory.get_buffer_ptr(self._store, length, address)).cast("B")


class Instance:
    """A store and a module instance that serve a single call."""

    def __init__(self, engine: Engine, memory_mb: int) -> None:
        self.store = Store(engine)
        self.store.set_limits(memory_mb * 2**20, _MAX_TABLE_ELEMENTS, instances=1, tables=4, memories=1)
        self.exports: Any = {}
        self.is_started = False

    def ensure_instantiated(self, linked_module: InstancePre) -> None:
        if not self.is_started:
            self.exports = linked_module.instantiate(self.store).exports(self.store)
            if "_initialize" in self.exports:
                self.exports["_initialize"](self.store)
            self.is_started = True


def call_export(store: Store | Caller, function: Func, *arguments: int) -> int:
    """Call a function of up to two i32s that returns an integer. wasmtime still checks the types.

    `Func.__call__` builds a dozen type objects for each call, which takes longer than making the instance.
    """
    parameters, results = _Values(), _Values()
    for value, argument in zip(parameters, arguments, strict=False):
        value.kind, value.of.i32 = _I32, argument
    with enter_wasm(store) as trap:
        target = byref(function._func)
        if error := _ffi.wasmtime_func_call(
            store._context(), target, parameters, len(arguments), results, 1, trap
        ):
            raise WasmtimeError._from_ptr(error)
    return int(results[0].of.i32 if results[0].kind == _I32 else results[0].of.i64)
