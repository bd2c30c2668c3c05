"""The contract with wasmtime's private API: `call_export` must behave as the public `Func.__call__`.

Run this file before raising the upper bound on `wasmtime` in pyproject.toml.
"""

import pytest
from wasmtime import Engine, ExitTrap, Linker, Module, Store, Trap, WasiConfig, WasmtimeError

from reachlab.executors.wasm.instance import call_export

MODULE_TEXT = """(module
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (func (export "identity") (param i32) (result i32) (local.get 0))
    (func (export "divide") (param i32 i32) (result i32) (i32.div_s (local.get 0) (local.get 1)))
    (func (export "shift") (param i32 i32) (result i64)
        (i64.shl (i64.extend_i32_u (local.get 0)) (i64.extend_i32_u (local.get 1))))
    (func (export "exit") (param i32) (result i32) (call $exit (local.get 0)) (i32.const 0)))"""


@pytest.fixture
def store():
    store = Store(Engine())
    store.set_wasi(WasiConfig())
    return store


@pytest.fixture
def exports(store):
    linker = Linker(store.engine)
    linker.define_wasi()
    return linker.instantiate(store, Module(store.engine, MODULE_TEXT)).exports(store)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("identity", [2**31], -(2**31)),
        ("divide", [-6, 3], -2),
        ("shift", [5, 40], 5 << 40),
        ("shift", [1, 63], -(2**63)),
    ],
)
def test_result_equals_public_call_result(store, exports, name, arguments, expected):
    assert call_export(store, exports[name], *arguments) == exports[name](store, *arguments) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "error_type"),
    [("divide", [1, 0], Trap), ("exit", [3], ExitTrap), ("divide", [1], WasmtimeError)],
    ids=["trap", "exit", "missing argument"],
)
def test_error_type_equals_public_call_error_type(store, exports, name, arguments, error_type):
    with pytest.raises(error_type) as public_error:
        exports[name](store, *arguments)
    with pytest.raises(error_type) as private_error:
        call_export(store, exports[name], *arguments)
    assert private_error.type is public_error.type
