"""The options that several executor kinds share."""

import pytest

import reachlab as rl
from tests.support.specs import load_tool


@pytest.mark.parametrize("reference", ["files", "files:", ":compress", "files.py:compress"])
@pytest.mark.parametrize("kind", ["in_process", "worker", "dask", "wasm"])
def test_invalid_function_reference_is_rejected_on_load(lab, tmp_path, kind, reference):
    executor = {
        "dask": {"kind": "dask", "scheduler": "tcp://127.0.0.1:1", "function": reference},
        "wasm": {"kind": "wasm", "module": "guest.wasm", "host": {"compress": reference}},
    }.get(kind, {"kind": "python", "function": reference})
    settings = {"isolation": "none"} if kind == "in_process" else {}
    with pytest.raises(rl.InputError, match=r'executor: write .*function.* as "module:name"'):
        load_tool(lab, tmp_path, executor, **settings)
