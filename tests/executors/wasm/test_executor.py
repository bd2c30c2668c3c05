import base64
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reachlab as rl
from tests.executors.subjects.wasm import compile_guest
from tests.support.specs import assert_error, assert_ok, load_tool

SPECS_DIRECTORY = Path(__file__).parents[3] / "tool_specs"
ECHO_BODY = (
    "(i64.or (i64.shl (i64.extend_i32_u (local.get 0)) (i64.const 32)) (i64.extend_i32_u (local.get 1)))"
)
COUNTER_BODY = (
    """(i32.store8 (i32.const 0) (i32.add (i32.load8_u (i32.const 0)) (i32.const 1))) (i64.const 1)"""
)
HOST_IMPORT = '(import "host" "ask" (func $ask (param i32 i32) (result i64)))'
HOST_CALL_BODY = "(call $ask (local.get 0) (local.get 1))"


def compute_md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.fixture
def load_guest_tool(lab, tmp_path):
    """Load a tool whose exported function has the WAT `body`. By default it echoes its input."""

    def load_from_spec(body=ECHO_BODY, options=(), imports="", **settings):
        (tmp_path / "guest.wat").write_text(f"""(module {imports} (memory (export "memory") 2)
            (func (export "alloc") (param i32) (result i32) (i32.const 1024))
            (func (export "run") (param i32 i32) (result i64) {body}))""")
        executor = {"kind": "wasm", "module": "guest.wat", "function": "run", **dict(options)}
        return load_tool(lab, tmp_path, executor, ["a"], **settings)

    return load_from_spec


@pytest.fixture
def load_wasi_tool(lab, tmp_path, request):
    def load_from_spec(options=(), **settings):
        module = compile_guest(request, "program")
        executor = {"kind": "wasm", "module": module, "args": ["{command}", "{name}"], **dict(options)}
        return load_tool(lab, tmp_path, executor, ["command", "name", "text"], **settings)

    return load_from_spec


def test_md5_tools_match_hashlib(lab):
    lab.load(SPECS_DIRECTORY / "md5.yaml")
    texts = ["é" * 3, "x" * 10**6, *("a" * length for length in range(130))]
    assert assert_ok(lab.call("md5", {"text": ""})) == compute_md5(b"")
    assert assert_ok(lab.call("md5_each", {"texts": []})) == []
    assert assert_ok(lab.call("md5_each", {"texts": texts})) == [compute_md5(text.encode()) for text in texts]
    for length in (0, 1, 55, 56, 63, 64, 119, 120, 256):
        data = bytes(range(256))[::-1][:length]
        assert assert_ok(lab.call("md5_binary", {"data": base64.b64encode(data).decode()})) == compute_md5(
            data
        )
    assert "Base64" in assert_error(lab.call("md5_binary", {"data": "not base64!"}), "invalid")


def test_build_script_produces_working_module(lab, tmp_path, program):
    program("clang")
    shutil.copytree(SPECS_DIRECTORY / "wasm", tmp_path / "wasm", ignore=shutil.ignore_patterns("md5.wasm"))
    subprocess.run(["sh", tmp_path / "wasm/build.sh", "c"], check=True)
    lab.load(shutil.copy(SPECS_DIRECTORY / "md5.yaml", tmp_path))
    assert assert_ok(lab.call("md5", {"text": "abc"})) == compute_md5(b"abc")


@pytest.mark.parametrize("data_format", ["json", "msgpack"])
def test_single_and_batched_values_round_trip(load_guest_tool, data_format):
    items = [{"k": [1, 2.5, None]}, "汉字", True]
    assert assert_ok(load_guest_tool(options={"input": data_format})(a=items)) == {"a": items}
    assert assert_ok(load_guest_tool(options={"input": data_format, "batch": True})(a=items)) == items


def test_guest_receives_valid_messagepack(load_guest_tool):
    encoded = assert_ok(load_guest_tool(options={"input": "msgpack", "output": "bytes"})(a=1))
    assert base64.b64decode(encoded) == b"\x81\xa1a\x01"


def test_each_call_gets_new_instance_and_batch_shares_one(load_guest_tool):
    call = load_guest_tool(COUNTER_BODY, {"output": "text", "batch": True})
    assert assert_ok(call(a=[0, 0])) == assert_ok(call(a=[0, 0])) == ["\1", "\2"]


@pytest.mark.parametrize(
    ("body", "options", "expected_message"),
    [
        ("(i64.const 0x7fff000000000010)", {}, "outside its memory"),
        ("(i64.const 4)", {}, "not json"),
        ("(call 1 (local.get 0) (local.get 1))", {}, "stack"),
        ("(nonsense)", {}, "not a WASM module"),
        (ECHO_BODY, {"function": "rnu"}, "no export is named 'rnu'"),
        (ECHO_BODY, {"function": "alloc"}, "must be (i32, i32) -> i64"),
        (ECHO_BODY, {"function": None}, "not a WASI program"),
    ],
)
def test_invalid_module_error_names_cause(load_guest_tool, body, options, expected_message):
    assert expected_message in assert_error(load_guest_tool(body, options)(a=1))


def test_host_function_requires_grant(load_guest_tool, tmp_path):
    (tmp_path / "hosted.py").write_text("def invert(a): return 1 / a")
    assert "host.ask, which is not granted" in assert_error(
        load_guest_tool(HOST_CALL_BODY, imports=HOST_IMPORT)(a=4)
    )
    call = load_guest_tool(HOST_CALL_BODY, {"host": {"ask": "hosted:invert"}}, imports=HOST_IMPORT)
    assert assert_ok(call(a=4)) == 0.25
    assert "ZeroDivisionError" in assert_error(call(a=0))


@pytest.mark.parametrize(
    ("options", "settings", "status"),
    [
        ({}, {}, "ok"),
        ({}, {"high_risk": True}, "ok"),
        ({}, {"read_only": False}, "pending"),
        ({}, {"folders": {"data": "read"}}, "pending"),
        ({}, {"env": ["COLOUR"]}, "pending"),
        ({"host": {"ask": "os:getcwd"}}, {}, "pending"),
    ],
)
def test_only_tool_without_capabilities_runs_without_approval(
    lab, load_guest_tool, options, settings, status
):
    load_guest_tool(options=options, **settings)
    lab.agent("analyst")
    lab.grant("probe", agent="analyst")
    assert lab.call("probe", {"a": 1}, agent="analyst").status == status


def test_wasi_program_reads_stdin_and_returns_stdout(load_wasi_tool):
    assert assert_ok(load_wasi_tool({"output": "json"})(command="cat", text="é")) == {
        "command": "cat",
        "text": "é",
    }
    call = load_wasi_tool({"input": "text"})
    assert [assert_ok(call(command="cat", text=text)) for text in ("long " * 9999, "")] == [
        "long " * 9999,
        "",
    ]
    assert_error(call(command="--help", text=""), "invalid")


def test_wasi_program_accesses_only_granted_resources(load_wasi_tool, tmp_path, monkeypatch):
    monkeypatch.setenv("COLOUR", "green")
    (tmp_path / "data").mkdir()
    for path in ("data/in.txt", "private.txt"):
        (tmp_path / path).write_text("words")
    call = load_wasi_tool()
    assert "status 1. Its stderr: cannot open" in assert_error(call(command="read", name="data/in.txt"))
    assert assert_ok(call(command="env", name="COLOUR")) == "unset"

    call = load_wasi_tool({"input": "text"}, folders={"data": "read", "out": "write"}, env=["COLOUR"])
    assert assert_ok(call(command="env", name="COLOUR", text="")) == "green"
    for path in ("data/in.txt", str(tmp_path / "data/in.txt")):
        assert assert_ok(call(command="read", name=path, text="")) == "words"
    assert_error(call(command="read", name="data/../private.txt", text=""))
    assert_error(call(command="write", name="data/in.txt", text="changed"))
    assert_ok(call(command="write", name="out/new.txt", text="made"))
    assert [(tmp_path / path).read_text() for path in ("data/in.txt", "out/new.txt")] == ["words", "made"]
    assert "contains the lab directory" in assert_error(load_wasi_tool(folders={".": "read"})(command="cat"))


def test_memory_output_and_time_limits_are_enforced(load_wasi_tool):
    call = load_wasi_tool(memory_mb=32)
    assert "of the 32 MB" in assert_error(call(command="leak"))
    assert "16 M" in assert_error(call(command="flood"))
    assert "CPU" in assert_error(load_wasi_tool(cpu_seconds=0.1)(command="spin"), "timeout")
    assert_error(load_wasi_tool(timeout=0.3)(command="spin"), "timeout")


def test_error_names_missing_module_or_package(lab, load_guest_tool, tmp_path, monkeypatch):
    with pytest.raises(rl.InputError, match=r"gone\.wasm"):
        load_tool(lab, tmp_path, {"kind": "wasm", "module": "gone.wasm"})
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    assert 'pip install ".[wasm]"' in load_guest_tool()(a=1).error
