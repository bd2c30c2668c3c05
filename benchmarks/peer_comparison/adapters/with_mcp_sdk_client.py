"""The official MCP server as a program reaches it: through the SDK's client, in the same process."""

from mcp import Client

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.with_mcp_sdk import build_server, count_successful_calls


def _prepare_calls(function):
    server = build_server(function)

    async def run_round(count, _):
        async with Client(server) as client:
            return await count_successful_calls(client, count)

    return run_round


def prepare_acall(*_):
    return _prepare_calls(workload.aget_forecast)


def prepare_call(*_):
    return _prepare_calls(workload.get_forecast)
