"""Calls a second over MCP with 16 clients: `reachlab serve` beside FastMCP.

    python -m benchmarks.serving --peers PYTHON

PYTHON is the interpreter of an environment that has fastmcp, uvloop and httptools. FastMCP gives JSON
replies, and is tried with and without sessions; the better counts. reachlab authenticates, validates, limits
and logs every call. Rounds alternate, so that noise affects both equally. Each figure is a median.
"""

import argparse
import asyncio
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.serving_load import (
    CURRENT,
    PREVIOUS,
    TOOL,
    Client,
    RunningServer,
    connect_clients,
    count_logged_calls,
    start_reachlab_server,
    start_server,
)

CLIENTS = 16
FASTMCP = f"""
import sys, uvicorn, fastmcp
server = fastmcp.FastMCP("benchmark")
@server.tool
{TOOL}
app = server.http_app(json_response=True, stateless_http=sys.argv[1] == "stateless")
uvicorn.run(app, port=int(sys.argv[2]), loop="uvloop", http="httptools", log_level="error", access_log=False)
"""
NO_TELEMETRY = {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off"}


async def run_round(target: RunningServer, revision: str, calls: int) -> tuple[float, float]:
    """Calls a second, and the server's CPU microseconds a call."""

    async def send_calls(client: Client) -> None:
        for _ in range(calls // CLIENTS):
            await client.call_add()

    async with connect_clients(target, [revision] * CLIENTS) as all_clients:
        start_time, start_cpu_seconds = time.perf_counter(), target.get_cpu_seconds()
        await asyncio.gather(*map(send_calls, all_clients))
        return calls / (time.perf_counter() - start_time), (
            target.get_cpu_seconds() - start_cpu_seconds
        ) / calls * 1e6


def compare_servers(targets: dict[str, RunningServer], revision: str, calls: int, round_count: int) -> None:
    measurements: dict[str, list[tuple[float, float]]] = {name: [] for name in targets}
    for target in targets.values():
        asyncio.run(run_round(target, revision, CLIENTS * 10))
    for _ in range(round_count):
        for name, target in targets.items():
            measurements[name].append(asyncio.run(run_round(target, revision, calls)))
    medians = {
        name: [median(item) for item in zip(*logged_count, strict=True)]
        for name, logged_count in measurements.items()
    }
    print(f"\nProtocol revision {revision}")
    for name, (rate, cpu_microseconds) in medians.items():
        print(f"  {name:20} {rate:7,.0f} calls/s {cpu_microseconds:7,.0f} µs of server CPU a call")
    rate, cpu_microseconds = medians.pop("reachlab")
    rates, cpus = zip(*medians.values(), strict=True)
    print(
        f"  {rate / max(rates):.1f}x by calls a second (target: 2x), "
        f"and {min(cpus) / cpu_microseconds:.1f}x by CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--calls", type=int, default=3200, help="in each round")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    calls = max(args.calls // CLIENTS, 1) * CLIENTS
    with tempfile.TemporaryDirectory() as name:
        with ExitStack() as stack:
            targets = {"reachlab": stack.enter_context(start_reachlab_server(Path(name)))}
            for kind in ("sessions", "stateless"):
                peer = start_server([args.peers, "-c", FASTMCP, kind], os.environ | NO_TELEMETRY)
                targets[f"FastMCP, {kind}"] = stack.enter_context(peer)
            for revision in (CURRENT, PREVIOUS):
                compare_servers(targets, revision, calls, args.turns)
        call_count, logged_count = 2 * (calls * args.turns + CLIENTS * 10), count_logged_calls(Path(name))
    print(f"\nreachlab logged {logged_count:,} of its {call_count:,} calls.")
    if logged_count != call_count:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
