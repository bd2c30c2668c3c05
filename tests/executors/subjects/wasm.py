"""A WASM guest, built from C."""

import subprocess
from pathlib import Path

from tests.executors.subjects import FAILURE_MESSAGE, FLOOD_BYTES, SLEEP_SECONDS, Subject

_module_paths = {}


def compile_guest(request, name, *flags):
    """Compile one of the guests in tests/executors/guests, once per pytest session."""
    if name not in _module_paths:
        clang = request.getfixturevalue("program")("clang")
        module = request.getfixturevalue("tmp_path_factory").mktemp("guests") / f"{name}.wasm"
        source = Path(__file__).parent.parent / "guests" / f"{name}.c"
        subprocess.run([clang, "--target=wasm32-wasi", "-O1", *flags, "-o", module, source], check=True)
        _module_paths[name] = str(module)
    return _module_paths[name]


class WasmSubject(Subject):
    name = "wasm"

    def build_definition(self):
        macros = {
            "FAILURE": f'"{FAILURE_MESSAGE}"',
            "FLOOD_BYTES": FLOOD_BYTES,
            "SLEEP_SECONDS": SLEEP_SECONDS,
        }
        flags = [f"-D{name}={value}" for name, value in macros.items()]
        module = compile_guest(self.request, "probe", "-mexec-model=reactor", *flags)
        executor = {"kind": "wasm", "module": module, "function": "probe", "input": "text"}
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        return {"executor": executor, "input_schema": schema}

    def build_call(self, action, text="hello"):
        return "probe", {"text": f"{action:8}{text}"}
