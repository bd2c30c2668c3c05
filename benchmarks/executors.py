"""The time that each kind of executor adds to a call, with the gateway's defaults all on.

    python benchmarks/executors.py

"added" is the total time of `lab.call` minus the same work without the gateway. The WASM guest does no
work and has no baseline, so its figure includes instantiation.
Each executors_*.py beside this file adds rows.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

from timing import TimingRow, time_against_bare

import reachlab as rl

IDLE_GUEST = """(module (memory (export "memory") 1)
  (data (i32.const 8) "ok")
  (func (export "alloc") (param i32) (result i32)
    (drop (memory.grow (i32.shr_u (local.get 0) (i32.const 16)))) (drop (memory.grow (i32.const 1)))
    (i32.const 65536))
  (func (export "idle") (param i32 i32) (result i64) (i64.const 0x800000002)))"""
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def measure_executors(lab: rl.Lab, directory: Path) -> Iterator[TimingRow]:
    """Time the executors that need no service."""
    for name, isolation in (("kernel", "none"), ("worker", "process"), ("sandbox", "sandbox")):
        lab.tool(add, name=name, isolation=isolation)
        call = partial(lab.call, name, {"a": 1, "b": 2})
        yield time_against_bare(name, call, partial(add, 1, 2), target="0.3 ms" if name == "worker" else "")

    (directory / "idle.wat").write_text(IDLE_GUEST)
    wasm = {"kind": "wasm", "module": str(directory / "idle.wat"), "function": "idle", "input": "text"}
    lab.load([{"name": "wasm", "input_schema": TEXT, "executor": wasm}])
    yield time_against_bare("wasm", partial(lab.call, "wasm", {"text": "hello"}), target="0.3 ms")
    large_arguments = {"text": ("The quick brown fox jumps over the lazy dog. " * 25_000)[:1_000_000]}
    # The gateway validates, redacts and logs a large argument whatever runs it: this row shows that share.
    lab.tool(lambda text: "ok", name="idle", input_schema=TEXT)
    yield time_against_bare("kernel, 1 MB in", partial(lab.call, "idle", large_arguments), calls=100)
    yield time_against_bare(
        "wasm, 1 MB in", partial(lab.call, "wasm", large_arguments), calls=100, target="2 ms"
    )

    bare = partial(subprocess.run, ["echo", "hello"], capture_output=True, check=True)
    for name, isolation in (("shell", "process"), ("shell, sandboxed", "sandbox")):
        shell = {"kind": "shell", "command": ["echo", "{text}"]}
        lab.load([{"name": isolation, "input_schema": TEXT, "executor": shell, "isolation": isolation}])
        yield time_against_bare(name, partial(lab.call, isolation, {"text": "hello"}), bare, calls=100)


def main() -> None:
    """Print a row for each kind."""
    other_suites = [
        import_module(path.stem).measure_executors
        for path in sorted(Path(__file__).parent.glob("executors_*.py"))
    ]
    print(f"{'median ms':20}{'lab.call':>10}{'executor':>10}{'bare':>10}{'added':>10}{'ratio':>8}  target")
    for measure_rows in (measure_executors, *other_suites):
        with tempfile.TemporaryDirectory() as directory, rl.Lab(Path(directory) / "lab") as lab:
            for row in measure_rows(lab, Path(directory)):
                times = (row.call_ms, row.executor_ms, row.bare_ms, row.call_ms - row.bare_ms)
                ratio = f"{row.call_ms / row.bare_ms:.2f}" if row.bare_ms > 0.01 else ""
                print(f"{row.name:20}{''.join(f'{item:10.3f}' for item in times)}{ratio:>8}  {row.target}")


if __name__ == "__main__":
    main()
