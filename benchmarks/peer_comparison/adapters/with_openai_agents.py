"""The OpenAI Agents SDK, with tracing off."""

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.client import create_client


def prepare_step(url, tool_count, api):
    set_tracing_disabled(True)
    tool_definitions = [
        function_tool(workload.aget_forecast, name_override=name, description_override=text)
        for name, text in workload.build_descriptions(tool_count).items()
    ]
    model_class = OpenAIResponsesModel if api == "responses" else OpenAIChatCompletionsModel
    agent = Agent("forecaster", model=model_class("steps", create_client(url)), tools=tool_definitions)

    async def run_round(count, _):
        runs = [await Runner.run(agent, workload.QUESTION) for _ in range(count // workload.STEPS)]
        call_count = sum(
            isinstance(getattr(item, "output", None), dict) for run in runs for item in run.new_items
        )
        return call_count + sum(run.final_output == workload.ANSWER for run in runs)

    return run_round
