"""The rows of the table: each job, its peers and its target ratio."""

import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean, median

from benchmarks.peer_comparison.harness import REACHLAB, BenchmarkError, Harness
from benchmarks.peer_comparison.server import CASE_COUNT

HEADER = "| Work | reachlab | Peers | Ratio | Target | Met |\n|---|---|---|---|---|---|"
_API_LABELS = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
_UNSUPPORTED_APIS = {"mispick": "responses", "openai-agents": "messages"}
_EVALUATORS = {"mispick": 320, "pydantic-evals": 320, "Inspect AI": 32}
_AGENTS = {"LangChain": 50, "LangGraph": 20, "openai-agents": 30, "pydantic-ai": 20}
_CALLERS = {"LangChain": 2000, "MCP SDK": 2000, "MCP SDK client": 500, "FastMCP": 500}
_EDITS = 5
_MAX_STARTUP_SECONDS = 0.3
_STARTUP_SCRIPTS = {
    "`import reachlab; reachlab.Lab()`": ("", "import reachlab; reachlab.Lab()"),
    "`%load_ext reachlab`": (
        "from IPython import InteractiveShell; shell = InteractiveShell.instance()",
        "shell.run_line_magic('load_ext', 'reachlab'); shell.user_ns['lab']",
    ),
}
_IMPORTS = {
    "LangChain": "from langchain.agents import create_agent",
    "openai-agents": "from agents import Agent",
    "pydantic-ai": "from pydantic_ai import Agent",
}
_TIMING_SCRIPT = "import time\n{}\nbegan = time.{clock}()\n{}\nprint(time.{clock}() - began)"


@dataclass(frozen=True)
class Rows:
    """Each public method yields lines of the table. With `cpu`, the clock is the process's CPU time."""

    harness: Harness
    round_count: int
    use_cpu_time: bool

    def measure_trial(self) -> Iterator[str]:
        for api, api_label in _API_LABELS.items():
            measurements = self._measure_job(f"trial:{api}", 30, 320, _select_peers(_EVALUATORS, api))
            yield format_row(
                f"A selection trial on {api_label}: 30 tools, 32 at a time", measurements, "ms", 3
            )

    def measure_step(self) -> Iterator[str]:
        for api, api_label in _API_LABELS.items():
            for tools in (5, 30, 100):
                measurements = self._measure_job(f"step:{api}", tools, 100, _select_peers(_AGENTS, api))
                yield format_row(f"A ReAct step on {api_label}: {tools} tools", measurements, "ms", 3)

    def measure_acall(self) -> Iterator[str]:
        measurements = self._measure_job("acall", 0, 2000, _CALLERS)
        bare = {REACHLAB: measurements[REACHLAB], "MCP SDK": measurements.pop("MCP SDK")}
        yield format_row("A governed call to an async tool", measurements, "µs", 2)
        yield format_row("The same, beside the server's method with no client", bare, "µs", 2)

    def measure_call(self) -> Iterator[str]:
        measurements, label = (
            self._measure_job("call", 0, 2000, _CALLERS),
            "A governed call to a plain function",
        )
        ungoverned = {REACHLAB: measurements[REACHLAB], "LangChain": measurements.pop("LangChain")}
        bare = {REACHLAB: measurements[REACHLAB], "MCP SDK": measurements.pop("MCP SDK")}
        yield format_row(label, measurements, "µs", 2)
        yield format_row("The same, beside the server's method with no client", bare, "µs", 2)
        yield format_row("The same, beside a call with no timeout", ungoverned, "µs", 1)

    def measure_verdict(self) -> Iterator[str]:
        rounds = self.harness.run_rounds(
            "verdict", ["mispick"], 30, {REACHLAB: CASE_COUNT, "mispick": CASE_COUNT}, _EDITS
        )
        if any(
            result.requests != CASE_COUNT or not result.correct_count for result in rounds.get("mispick", ())
        ):
            raise BenchmarkError(f"mispick did not complete the workload: {rounds['mispick']}.")
        # The stopping point of a comparison is random, and a median would hide the long ones.
        for field, unit in (("requests", "requests"), ("seconds", "s")):
            measurements = {
                name: mean(getattr(result, field) for result in round_results)
                for name, round_results in rounds.items()
            }
            gain_summary = (
                f"gain found in {sum(result.correct_count for result in rounds[REACHLAB])} of {_EDITS} edits"
            )
            yield format_row(
                f"From an edit to a verdict ({gain_summary})", {"mispick": None} | measurements, unit, 3
            )

    def measure_start(self) -> Iterator[str]:
        reachlab_times: dict[str, list] = {
            name: [] for name in (*_STARTUP_SCRIPTS, "`reachlab --help`, with Python's own start")
        }
        peer_times: dict[str, list] = {name: [] for name in _IMPORTS}
        for number in range(4):
            for name, times in reachlab_times.items():
                times.append(
                    self._time_script(sys.executable, *_STARTUP_SCRIPTS[name])
                    if name in _STARTUP_SCRIPTS
                    else self._time_help()
                )
            for name, times in peer_times.items():
                if number < 2:  # They are slow, and the target does not depend on them.
                    times.append(self._time_script(self.harness.peers, "", _IMPORTS[name]))
        peers = {name: None if None in times else median(times[1:]) for name, times in peer_times.items()}
        for name, times in reachlab_times.items():
            seconds = median(times[1:])
            target = f"{_MAX_STARTUP_SECONDS} s"
            yield format_row(name, {REACHLAB: seconds} | peers, "s", target, seconds <= _MAX_STARTUP_SECONDS)

    def _measure_job(
        self, job: str, tools: int, count: int, peers: dict[str, int]
    ) -> dict[str, float | None]:
        """Return the median seconds per operation for each library."""
        counts = {REACHLAB: count} | peers
        measurements: dict[str, float | None] = dict.fromkeys(counts)
        for name, round_results in self.harness.run_rounds(
            job, list(peers), tools, counts, self.round_count
        ).items():
            expected = counts[name], counts[name] if tools else 0
            if any((result.correct_count, result.requests) != expected for result in round_results):
                raise BenchmarkError(f"{name} did not complete {counts[name]} in {job!r}: {round_results}.")
            measurements[name] = (
                median(t.cpu_seconds if self.use_cpu_time else t.seconds for t in round_results)
                / counts[name]
            )
        return measurements

    def _time_script(self, python: str, setup_code: str, code: str) -> float | None:
        script = _TIMING_SCRIPT.format(
            setup_code, code, clock="process_time" if self.use_cpu_time else "perf_counter"
        )
        process = self._run_process([python, "-c", script], check=python != self.harness.peers)
        return None if process.returncode else float(process.stdout.split()[-1])

    def _time_help(self) -> float:
        import resource

        def read_clock() -> float:
            return (
                sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                if self.use_cpu_time
                else time.perf_counter()
            )

        start_time = read_clock()
        self._run_process([sys.executable, "-m", "reachlab", "--help"], check=True)
        return read_clock() - start_time

    def _run_process(self, command: list[str], check: bool) -> subprocess.CompletedProcess:
        process_options = {"cwd": self.harness.directory, "env": self.harness.environment}
        return subprocess.run(command, capture_output=True, check=check, **process_options)


def _select_peers(round_sizes: dict[str, int], api: str) -> dict[str, int]:
    return {name: size for name, size in round_sizes.items() if _UNSUPPORTED_APIS.get(name) != api}


def format_row(
    label: str, measurements: dict, unit: str, target: float | str, is_met: bool | None = None
) -> str:
    """A row, with the ratio of the best peer's figure to reachlab's. A missing peer's figure is `None`."""

    def format_value(value: float | None) -> str:
        if value is None:
            return "missing"
        scaled = value * {"ms": 1e3, "µs": 1e6}.get(unit, 1)
        return f"{scaled:,.{0 if scaled >= 20 else 2}f} {unit}"

    peers = {name: value for name, value in measurements.items() if name != REACHLAB}
    ratio = min((value / measurements[REACHLAB] for value in peers.values() if value), default=None)
    if not isinstance(target, str):
        target, is_met = f"{target}x", None if None in peers.values() else ratio >= target
    cells = [
        label,
        format_value(measurements[REACHLAB]),
        ", ".join(f"{name} {format_value(value)}" for name, value in peers.items()),
        f"{ratio:.2f}x" if ratio else "none",
        target,
        {True: "yes", False: "**no**", None: "unknown"}[is_met],
    ]
    return f"| {' | '.join(cells)} |"
