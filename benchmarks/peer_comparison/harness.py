"""Start the server and one process per library, alternate their rounds, and verify the work."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
REACHLAB = "reachlab"
_NO_TELEMETRY = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "HF_HUB_OFFLINE": "1",
}
_INHERITED_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "SYSTEMROOT")


class BenchmarkError(Exception):
    """A workload did not complete correctly, so it has no measurement."""


class RoundResult(NamedTuple):
    """The timings and counts of one round."""

    seconds: float
    cpu_seconds: float
    correct_count: int
    requests: int


class Harness(ExitStack):
    """Owns the processes of a benchmark. `peers` is the Python of the peers' environment."""

    def __init__(self, peers: str, directory: Path) -> None:
        super().__init__()
        self.peers, self.directory = peers, directory
        self.missing: dict[str, str] = {}
        """Why a peer could not be imported, by its name."""
        # No key, proxy or tracing address of the user's reaches a benchmark process.
        self.environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        self.environment |= _NO_TELEMETRY | {"PYTHONPATH": str(ROOT), "XDG_DATA_HOME": str(directory)}
        self._server = self._start_process(sys.executable, "server")
        self.url = _read_response(self._server, "The scripted server")
        self._running: dict[str, subprocess.Popen] = {}

    def run_rounds(
        self, job: str, peers: Sequence[str], tools: int, counts: dict[str, int], round_count: int
    ) -> dict:
        """Return each library's rounds, after a warm-up. `counts` maps each library to its round size."""
        measurements: dict[str, list[RoundResult]] = {
            name: [] for name in (REACHLAB, *peers) if self._ensure_started(name)
        }
        names = list(measurements)
        for round_index in range(round_count + 1):
            for name in names:
                result = self._run_round(name, job, tools, counts[name], round_index)
                measurements[name] += [result] if round_index else []
            names.append(names.pop(0))
        return measurements

    def pop_request_counts(self) -> dict[str, int]:
        """Return and reset the request counts, keyed by the number of tools in the request."""
        print(file=self._server.stdin, flush=True)
        return _read_response(self._server, "The scripted server")

    def _run_round(self, name: str, job: str, tools: int, count: int, round_index: int) -> RoundResult:
        process = self._running[name]
        print(json.dumps([job, tools, count, round_index]), file=process.stdin, flush=True)
        measurements, request_counts = _read_response(process, name), self.pop_request_counts()
        if set(request_counts) - {str(tools)}:
            raise BenchmarkError(f"{name} did not send {tools} tools in every request: {request_counts}.")
        return RoundResult(*measurements, sum(request_counts.values()))

    def _ensure_started(self, name: str) -> bool:
        if name not in self._running or (name not in self.missing and self._running[name].poll() is not None):
            module = "with_" + name.lower().replace("-", "_").replace(" ", "_")
            process = self._start_process(
                sys.executable if name == REACHLAB else self.peers, "runner", module, self.url
            )
            self._running[name] = process
            if import_error := _read_response(process, name):
                self.missing[name] = import_error
        return name not in self.missing

    def _start_process(self, python: str, module: str, *arguments: str) -> subprocess.Popen:
        command, pipe = [python, "-m", f"benchmarks.peer_comparison.{module}", *arguments], subprocess.PIPE
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, cwd=self.directory, env=self.environment
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


def _read_response(process: subprocess.Popen, name: str):
    if line := process.stdout.readline():
        return json.loads(line)
    raise BenchmarkError(f"{name} stopped; its error is above.")
