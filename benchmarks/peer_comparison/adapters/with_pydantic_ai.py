"""pydantic-ai, with no instrumentation."""

from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.client import create_client


def _create_model(url, api):
    client = create_client(url, api)
    if api != "messages":
        model_class = OpenAIResponsesModel if api == "responses" else OpenAIChatModel
        return model_class("steps", provider=OpenAIProvider(openai_client=client))
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel(
        "steps", provider=AnthropicProvider(anthropic_client=client), settings={"max_tokens": 1024}
    )


def prepare_step(url, tool_count, api):
    tool_definitions = [
        Tool(workload.aget_forecast, name=name, description=text)
        for name, text in workload.build_descriptions(tool_count).items()
    ]
    agent = Agent(_create_model(url, api), tools=tool_definitions)

    async def run_round(count, _):
        runs = [await agent.run(workload.QUESTION) for _ in range(count // workload.STEPS)]
        return sum(run.usage.tool_calls + (run.output == workload.ANSWER) for run in runs)

    return run_round
