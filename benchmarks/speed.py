"""Run reachlab and its peers on the same work, then reachlab on large inputs, and print Markdown tables.

    python -m benchmarks.speed                              # everything, in about ten minutes
    python -m benchmarks.speed step acall --peers PYTHON    # two rows, with peers that are installed

With no --peers, they are installed from benchmarks/peers.txt into .reachlab/peers.
docs/speed.md has the method.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Generator
from pathlib import Path

from benchmarks.large_inputs import runner as large_inputs
from benchmarks.peer_comparison.embedded import measure_embedded
from benchmarks.peer_comparison.harness import ROOT, BenchmarkError, Harness
from benchmarks.peer_comparison.rows import HEADER, Rows
from reachlab import ReachlabError

PEER_ROWS = ("trial", "step", "acall", "call", "verdict", "start")
ROWS = (*PEER_ROWS, "embedded", "wide")


def install_peers() -> str:
    """The Python of the peers' environment. Each is installed alone, so that a failure leaves the others."""
    environment_directory = ROOT / ".reachlab/peers"
    python = environment_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    uv = shutil.which("uv")
    if not python.exists():
        venv.create(environment_directory, with_pip=not uv, symlinks=os.name != "nt")
    install = [uv, "pip", "install", "-q", "-p", python] if uv else [python, "-m", "pip", "install", "-q"]
    for requirement in (ROOT / "benchmarks/peers.txt").read_text().splitlines():
        if not requirement.startswith("#"):
            subprocess.run([*install, requirement], stdout=sys.stderr, check=False)
    return str(python)


def print_table(head: str, sections: list[Generator[str]]) -> list[str]:
    """Print the lines as they are measured, and name the parts that failed."""
    failures = []
    if sections:
        print(f"\n{head}")
    for section in sections:
        try:
            for line in section:
                print(line, flush=True)
        except (BenchmarkError, ReachlabError) as failure:
            print(failure, file=sys.stderr)
            failures.append(section.__name__)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "rows", nargs="*", help=f"by default {' '.join(ROWS)}\nparts of wide: {' '.join(large_inputs.INPUTS)}"
    )
    parser.add_argument("--peers", metavar="PYTHON", help="the interpreter of an environment with the peers")
    parser.add_argument("--turns", type=int, default=5, help="timed rounds for each library")
    parser.add_argument("--cases", type=int, default=24, help="for the embedded model")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for tuning on a busy machine")
    args = parser.parse_args()
    selected = args.rows or ROWS
    if unknown := set(selected) - {*ROWS, *large_inputs.INPUTS}:
        parser.error(
            f"no row is named {unknown.pop()!r}. Choose from {', '.join([*ROWS, *large_inputs.INPUTS])}."
        )
    peer_rows = [name for name in PEER_ROWS if name in selected]
    peers = os.path.abspath(args.peers) if args.peers else install_peers() if peer_rows else ""
    start_time = time.perf_counter()
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}.")
    with tempfile.TemporaryDirectory() as directory, Harness(peers, Path(directory)) as harness:
        peer_sections = [
            getattr(Rows(harness, args.turns, args.cpu), f"measure_{name}")() for name in peer_rows
        ]
        peer_sections += [measure_embedded(Path(directory), args.cases)] if "embedded" in selected else []
        large_sections = [
            large_inputs.measure_large_input(harness, name, args.cpu)
            for name in large_inputs.INPUTS
            if {name, "wide"} & {*selected}
        ]
        failures = print_table(HEADER, peer_sections) + print_table(large_inputs.HEADER, large_sections)
    for name, problem in harness.missing.items():
        print(f"\n{name} is missing: {problem}.")
    print(f"\nMeasured in {time.perf_counter() - start_time:.0f} s, by {'CPU' if args.cpu else 'wall'} time.")
    if failures:
        raise SystemExit(f"Omitted, because the workload failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
