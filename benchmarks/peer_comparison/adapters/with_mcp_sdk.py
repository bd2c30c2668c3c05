"""The official MCP server's own `call_tool`, with no client and no transport. It only validates."""

from mcp.server.mcpserver import MCPServer

from benchmarks.peer_comparison import workload


def build_server(function):
    server = MCPServer("benchmark")
    server.add_tool(function, name="forecast", structured_output=False)
    return server


async def count_successful_calls(target, count):
    results = (await target.call_tool("forecast", workload.ARGUMENTS) for _ in range(count))
    return sum(["celsius" in result.content[0].text async for result in results])


def prepare_acall(*_):
    server = build_server(workload.aget_forecast)
    return lambda count, _: count_successful_calls(server, count)


def prepare_call(*_):
    server = build_server(workload.get_forecast)
    return lambda count, _: count_successful_calls(server, count)
