"""LangChain's agent, which is a LangGraph graph, with no checkpoints."""

from langchain.agents import create_agent

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.with_langchain import build_model_and_tools, count_steps


def prepare_step(url, tool_count, api):
    agent = create_agent(*build_model_and_tools(url, tool_count, api))

    async def run_round(count, _):
        runs = [
            await agent.ainvoke({"messages": [workload.QUESTION]}) for _ in range(count // workload.STEPS)
        ]
        return sum(count_steps(run["messages"]) for run in runs)

    return run_round
