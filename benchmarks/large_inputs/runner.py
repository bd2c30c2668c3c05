"""Large inputs through every interface, beside a tenth of each: `python -m benchmarks.speed wide`.

Each input has a real kernel of its own, in which scenarios.py does the timing.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jupyter_client import BlockingKernelClient, KernelManager

from benchmarks.peer_comparison.harness import BenchmarkError, Harness

INPUTS = {
    "tools": "1,000 tools",
    "result": "A 1 MB result",
    "run": "A 50-step run",
    "openapi": "A 5 MB OpenAPI file",
    "cached": "10,000 trials of 20 variants",
    "trials": "100,000 trials of 20 variants",
    "interrupt": "A million trials",
}
HEADER = "| Input | Work | A tenth | Whole | Growth | Limit | Met |\n|---|---|---|---|---|---|---|"
_MAX_MEGABYTES = {"trials": 500}
_INTERRUPTED_AFTER = (0.1, 1.0, 3.0)
_TIMEOUT_SECONDS = 900


def measure_large_input(harness: Harness, name: str, use_cpu_time: bool) -> Iterator[str]:
    """Yield the table rows of the input `name`."""
    with _start_kernel(harness, use_cpu_time) as (manager, client):
        rows = (
            _measure_interrupts(manager, client)
            if name == "interrupt"
            else _evaluate_in_kernel(client, f"measure_scenario({name!r})")
        )
        megabytes = _evaluate_in_kernel(client, "get_peak_megabytes()")
    for number, (label, tenth_seconds, full_seconds, limit) in enumerate(rows):
        growth = f"{full_seconds / tenth_seconds:.1f}x" if tenth_seconds else ""
        cells = [
            "" if number else INPUTS[name],
            label,
            _format_time(tenth_seconds),
            _format_time(full_seconds),
            growth,
            _format_time(limit),
        ]
        yield _format_row(*cells, _format_target_met(full_seconds, limit))
    max_megabytes = _MAX_MEGABYTES.get(name)
    memory_text = f"{megabytes:.0f} MB"
    yield _format_row(
        "",
        "The kernel's peak memory",
        "",
        memory_text,
        "",
        max_megabytes and f"{max_megabytes} MB",
        _format_target_met(megabytes, max_megabytes),
    )


def _measure_interrupts(manager: KernelManager, client: BlockingKernelClient) -> list[tuple]:
    _evaluate_in_kernel(client, "prepare_long_comparison()")
    latencies = []
    for seconds in _INTERRUPTED_AFTER:
        client.execute("%reach compare cases --model model --repeats 10", stop_on_error=False)
        time.sleep(seconds)
        start_time = time.perf_counter()
        manager.interrupt_kernel()
        reply = client.get_shell_msg(timeout=_TIMEOUT_SECONDS)["content"]
        _evaluate_in_kernel(client, "wait_until_idle()")
        latencies.append(time.perf_counter() - start_time)
        if reply.get("ename") != "KeyboardInterrupt":
            raise BenchmarkError(f"The comparison was not interrupted: {reply}.")
    return [(f"From an interrupt to idle, the worst of {len(latencies)}", None, max(latencies), 1)]


@contextmanager
def _start_kernel(
    harness: Harness, use_cpu_time: bool
) -> Iterator[tuple[KernelManager, BlockingKernelClient]]:
    manager = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    with (harness.directory / "kernel.log").open("a") as log:
        manager.start_kernel(cwd=str(harness.directory), env=harness.environment, stderr=log)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(_TIMEOUT_SECONDS)
        _evaluate_in_kernel(
            client,
            f"Scenarios(get_ipython(), {harness.url!r}, {use_cpu_time}).reset_lab()",
            "from benchmarks.large_inputs.scenarios import *",
        )
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def _evaluate_in_kernel(client: BlockingKernelClient, call: str, imports: str = ""):
    """Call a method of the kernel's `notebook`; with `imports`, assign `call` to `notebook`."""
    code = f"{imports}\nnotebook = {call}; got = 0" if imports else f"got = notebook.{call}"
    expressions = {"got": "__import__('IPython').display.JSON([got])"}
    message_id = client.execute(code, user_expressions=expressions, allow_stdin=True)
    while (reply := client.get_shell_msg(timeout=_TIMEOUT_SECONDS))["parent_header"]["msg_id"] != message_id:
        pass
    if reply["content"]["status"] != "ok":
        raise BenchmarkError("\n".join(reply["content"].get("traceback", [json.dumps(reply["content"])])))
    return reply["content"]["user_expressions"]["got"]["data"]["application/json"][0]


def _format_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _format_target_met(value: float, limit: float | None) -> str:
    return "" if limit is None else "yes" if value <= limit else "**no**"


def _format_row(*cells: str | None) -> str:
    return f"| {' | '.join(cell or '' for cell in cells)} |"
