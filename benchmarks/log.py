"""Time queries on a log of a million calls.

    python -m benchmarks.log [--calls N] [--keep DIRECTORY]

Each is timed in a process of its own, with its libraries imported and the file in the system's cache.
The memory is that process's peak.
"""

import argparse
import json
import resource
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import reachlab as rl
from tests.support import logs

TOOL_COUNT = 30
_BATCH_SIZE = 50_000


def build_log(directory: Path, calls: int) -> None:
    """A week of noisy calls with about 300 bytes of payload each. Models make a third of them."""
    rng = np.random.default_rng(0)
    timestamps = logs.generate_timestamps(rng, calls, logs.WEEK_SECONDS)
    cities = [f"{name} {number}" for name in ("Lisbon", "Kraków", "San Francisco") for number in range(300)]
    argument_texts = [json.dumps({"city": city, "date": "2027-01-31", "units": "metric"}) for city in cities]
    days = [{"day": day, "high": 21.5, "low": 12.25, "sky": "light rain"} for day in range(3)]
    result_texts = [json.dumps({"city": city, "days": days}) for city in cities]
    with rl.Lab(directory) as lab:
        for start in range(0, calls, _BATCH_SIZE):
            size = len(times := timestamps[start : start + _BATCH_SIZE])
            tool, city = rng.integers(TOOL_COUNT, size=size), rng.integers(len(cities), size=size)
            kind, by_model = rng.choice(4, size, p=[0.95, 0.02, 0.025, 0.005]), rng.random(size) < 1 / 3
            run = np.char.mod("r%010x", (start + np.arange(size)) // 8).astype(object)
            model_columns = {
                "run": run,
                "conversation": run,
                "step": 1,
                "variant": "base",
                "model": "openai:model",
            }
            logs.insert_calls(
                lab,
                times,
                tool=np.char.mod("get_forecast_%d", tool),
                hash=np.char.mod("%016x", tool),
                agent=rng.choice(["owner", "analyst", "support"], size),
                status=np.array(["ok", "error", "invalid", "timeout"])[kind],
                cause=np.array([None, "tool", "schema:enum", "timeout"])[kind],
                error=np.where(kind, "The service said that it has no forecast for this place.", None),
                attempts=(kind != 2) * 1,
                gateway_ms=rng.lognormal(-3, 0.3, size),
                queue_ms=rng.exponential(5, size) * (rng.random(size) < 0.1),
                execution_ms=np.where(kind == 3, 30_000, rng.lognormal(2 + tool / 10, 0.6) * (kind != 2)),
                model_ms=np.where(by_model, rng.lognormal(6.5, 0.5, size), None),
                arguments=np.array(argument_texts, object)[city],
                result=np.where(kind, None, np.array(result_texts, object)[city]),
                **{name: np.where(by_model, value, None) for name, value in model_columns.items()},
            )


def compute_latency_with_pandas(lab: rl.Lab) -> pd.DataFrame:
    """The same headline percentiles, the usual way."""
    with closing(sqlite3.connect(lab.folder / "lab.sqlite")) as connection:
        calls = pd.read_sql("SELECT * FROM calls", connection)
    executed = calls[calls["attempts"] > 0]
    total = executed["gateway_ms"] + executed["queue_ms"] + executed["execution_ms"]
    return total.groupby(executed["tool"]).quantile(np.array([0.5, 0.95, 0.99])).unstack()


QUERIES = {
    "latency table": (lambda lab: lab.latency()[["p50_ms", "p95_ms", "p99_ms"]], 5),
    "pandas.read_sql and a group-by": (compute_latency_with_pandas, 1),
    "last 100 calls": (lambda lab: lab.calls(last=100), 21),
    "diagnosis": (lambda lab: pd.DataFrame(lab.diagnose()), 1),
    "advice": (lambda lab: pd.DataFrame(lab.advise()), 1),
}


def time_query(name: str, directory: Path) -> tuple[float, float, float, pd.DataFrame]:
    """The median wall and CPU seconds, the peak megabytes, and the answer."""
    query, repeats = QUERIES[name]
    wall_times, cpu_times = [], []
    with rl.Lab(directory) as lab:
        lab.latency(last=1), lab.diagnose(last=1)
        for _ in range(repeats):
            wall, cpu_seconds = time.perf_counter(), time.process_time()
            answer = query(lab)
            wall_times.append(time.perf_counter() - wall)
            cpu_times.append(time.process_time() - cpu_seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
    return median(wall_times), median(cpu_times), peak, answer


def main() -> None:
    parser = argparse.ArgumentParser(description="Time queries on a large log.")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="build the lab here, or use it again")
    args = parser.parse_args()
    workers = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as temporary_directory, workers:
        directory = args.keep or Path(temporary_directory) / "lab"
        if not directory.exists():
            workers.submit(build_log, directory, args.calls).result()
        results = {name: workers.submit(time_query, name, directory).result() for name in QUERIES}
    for name, (wall, cpu_seconds, peak, _) in results.items():
        print(f"{name:32}{wall * 1000:10,.1f} ms{cpu_seconds * 1000:10,.1f} ms of CPU{peak:7,.0f} MB")
    reachlab_result, pandas_result = results["latency table"], results["pandas.read_sql and a group-by"]
    np.testing.assert_allclose(reachlab_result[3], pandas_result[3], atol=1e-5)
    print(
        f"The two tables agree, and reachlab's is {pandas_result[0] / reachlab_result[0]:.1f} times as fast."
    )
    print("Targets: the table in 1,000 ms and 500 MB, 3 times as fast; the last 100 calls in 20 ms.")


if __name__ == "__main__":
    main()
