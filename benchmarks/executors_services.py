"""HTTP and gRPC calls beside the bare client, against servers in another process that do no work.

"bare" is the same library used directly, making the same request from the same blocking caller: aiohttp, and
grpc.aio with a ready-made message. The "async" rows await both sides on reachlab's own loop, so neither hops
between threads. httpx's blocking client is there since it is what most notebooks would use.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import grpc
import httpx
from aiohttp import web
from google.protobuf.wrappers_pb2 import StringValue
from timing import TimingRow, time_against_bare

import reachlab as rl
from reachlab.core.background_loop import run_blocking

PROTO = """syntax = "proto3"; message Text { string value = 1; }
service Echo { rpc Say(Text) returns (Text) { option idempotency_level = NO_SIDE_EFFECTS; } }"""
TARGET = "1.5 x bare"


def measure_executors(lab: rl.Lab, directory: Path) -> Iterator[TimingRow]:
    """Start the servers, and time each client."""
    with subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        url, address = server.stdout.readline().decode().split()
        schema = {"type": "object", "properties": {"value": {"type": "string"}}}
        lab.load([{"name": "get", "input_schema": schema, "executor": {"kind": "http", "url": url}}])
        (directory / "echo.proto").write_text(PROTO)
        lab.load(directory / "echo.proto", endpoints=address, settings={"read_only": True})
        arguments = {"value": "hello"}

        async def connect_clients() -> tuple[aiohttp.ClientSession, Any]:
            return aiohttp.ClientSession(), grpc.aio.insecure_channel(address)

        session, channel = run_blocking(connect_clients())
        stub = channel.unary_unary("/Echo/Say", StringValue.SerializeToString, StringValue.FromString)

        async def send_get() -> Any:
            async with session.get(url, params=arguments) as response:
                return await response.json()

        async def call_echo() -> Any:
            return await stub(StringValue(value="hello"), timeout=30)

        for kind, name, bare in (("http", "get", send_get), ("grpc", "Say", call_echo)):
            yield time_against_bare(
                kind, partial(lab.call, name, arguments), lambda b=bare: run_blocking(b()), target=TARGET
            )
            yield run_blocking(_compare_async(f"{kind}, async", partial(lab.acall, name, arguments), bare))
        with httpx.Client(trust_env=False) as client:
            call = partial(lab.call, "get", arguments)
            yield time_against_bare(
                "http, beside httpx", call, lambda: client.get(url, params=arguments).json()
            )
        run_blocking(session.close())
        run_blocking(channel.close())
        lab.close()


async def _compare_async(
    name: str, call: Callable[[], Awaitable[rl.Result]], bare: Callable[[], Awaitable[Any]]
) -> TimingRow:
    total_times, executor_times, bare_times = [], [], []
    for _ in range(2000):
        start_time = time.perf_counter()
        result = await call()
        midpoint = time.perf_counter()
        await bare()
        bare_times.append(time.perf_counter() - midpoint)
        total_times.append(midpoint - start_time)
        executor_times.append(result.execution_ms)
        if not result.ok:
            raise RuntimeError(f"{name}: {result.error}")
    return TimingRow(
        name, median(total_times) * 1000, median(executor_times), median(bare_times) * 1000, TARGET
    )


async def _run_servers() -> None:
    async def handle_get(request: web.BaseRequest) -> web.Response:
        return web.json_response(dict(request.query))

    async def call_echo(request: bytes, _: Any) -> bytes:
        return request

    site = await asyncio.get_running_loop().create_server(
        web.Server(handle_get, access_log=None), "127.0.0.1", 0
    )
    methods = {"Say": grpc.unary_unary_rpc_method_handler(call_echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"http://127.0.0.1:{site.sockets[0].getsockname()[1]}/ 127.0.0.1:{port}", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    asyncio.run(_run_servers())
