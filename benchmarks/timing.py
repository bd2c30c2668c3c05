"""Time a call through the gateway beside the same work done bare."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import reachlab as rl


@dataclass(frozen=True)
class TimingRow:
    """Medians, in milliseconds."""

    name: str
    call_ms: float
    """The total time of `lab.call`."""
    executor_ms: float
    """The part of it that was spent in the executor."""
    bare_ms: float
    target: str = ""


def time_against_bare(
    name: str,
    call: Callable[[], rl.Result],
    bare: Callable[[], object] | None = None,
    *,
    calls: int = 2000,
    target: str = "",
) -> TimingRow:
    """Alternate short rounds of `call` and `bare`, so that noise affects both equally."""
    total_times, executor_times, bare_times = [], [], []
    for round_index in range(11):
        for _ in range(calls // 10):
            start_time = time.perf_counter()
            result = call()
            total_times.append(time.perf_counter() - start_time)
            executor_times.append(result.execution_ms)
            if not result.ok:
                raise RuntimeError(f"{name}: {result.error}")
        for _ in range(calls // 10 if bare else 0):
            start_time = time.perf_counter()
            bare()
            bare_times.append(time.perf_counter() - start_time)
        if round_index == 0:  # The first round is a warm-up.
            total_times, executor_times, bare_times = [], [], []
    return TimingRow(
        name, median(total_times) * 1000, median(executor_times), median(bare_times or [0]) * 1000, target
    )
