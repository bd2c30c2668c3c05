"""FastMCP's own `call_tool`, with no client and no transport."""

from fastmcp import FastMCP

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.with_mcp_sdk import count_successful_calls


def _prepare_calls(function):
    server = FastMCP("benchmark")
    server.tool(function, name="forecast", output_schema=None)
    return lambda count, _: count_successful_calls(server, count)


def prepare_acall(*_):
    return _prepare_calls(workload.aget_forecast)


def prepare_call(*_):
    return _prepare_calls(workload.get_forecast)
