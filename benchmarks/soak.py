"""Keep `reachlab serve` busy for two minutes. It must log every call, and its memory must not grow.

    python -m benchmarks.soak [--seconds 120] [--rate CALLS_A_SECOND]

Half of the 16 clients speak each protocol revision, and all of them reconnect at each sample.
"""

import argparse
import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.serving_load import (
    CURRENT,
    PREVIOUS,
    Client,
    RunningServer,
    connect_clients,
    count_logged_calls,
    start_reachlab_server,
)

REVISIONS = [CURRENT, PREVIOUS] * 8
SAMPLES = 24
ALLOWED_GROWTH_MB = 3
"""SQLite's page cache alone fills to 2 MB."""


async def send_calls(client: Client, deadline: float, interval: float) -> None:
    while (start_time := time.monotonic()) < deadline:
        await client.call_add()
        await asyncio.sleep(start_time + interval - time.monotonic())


async def run_soak_test(target: RunningServer, seconds: float, interval: float) -> tuple[int, list[float]]:
    """How many calls were answered, and the server's resident megabytes over time."""
    answered, memory = 0, []
    for _ in range(SAMPLES):
        async with connect_clients(target, REVISIONS) as all_clients:
            run_client = partial(send_calls, deadline=time.monotonic() + seconds / SAMPLES, interval=interval)
            await asyncio.gather(*map(run_client, all_clients))
        answered += sum(client.response_count for client in all_clients)
        memory.append(target.process.memory_info().rss / 1e6)
    return answered, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--rate", type=float, help="calls a second (default: as many as it can take)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        with start_reachlab_server(Path(name)) as target:
            interval = len(REVISIONS) / args.rate if args.rate else 0
            answered, memory = asyncio.run(run_soak_test(target, args.seconds, interval))
        logged_count = count_logged_calls(Path(name))
    quarter = SAMPLES // 4  # The first one warms up.
    growth = median(memory[-quarter:]) - median(memory[quarter : 2 * quarter])
    print(f"{answered:,} calls were answered, and {logged_count:,} logged.")
    print("Resident MB:", *(f"{item:.1f}" for item in memory))
    print(f"From the second quarter to the last it grew by {growth:.1f} MB (allowed: {ALLOWED_GROWTH_MB}).")
    if logged_count != answered or growth > ALLOWED_GROWTH_MB:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
