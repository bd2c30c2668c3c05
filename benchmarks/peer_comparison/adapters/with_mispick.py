"""mispick's selection and metrics, with one repeat and no report."""

import os

from mispick.metrics import compute
from mispick.models.anthropic import AnthropicBackend
from mispick.models.ollama import OpenAICompatibleBackend
from mispick.select import RunConfig, run_selection
from mispick.types import Query, Tool, ToolSet

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.client import create_client


def _create_evaluator(script, url, tool_count, api="chat"):
    os.environ["ANTHROPIC_API_KEY"] = "none"  # Its constructor takes no key.
    backend = AnthropicBackend(script) if api == "messages" else OpenAICompatibleBackend(script, base_url=url)
    backend._client = create_client(url, api)

    async def evaluate_cases(cases, edit=0):
        texts = workload.build_descriptions(tool_count, edit).items()
        tool_definitions = ToolSet(
            tools=[Tool(name=n, description=d, input_schema=workload.SCHEMA) for n, d in texts]
        )
        queries = [Query(id=query, text=query, expected=name) for query, name in cases]
        config = RunConfig(k=1, temperature=0, concurrency=workload.CONCURRENCY)
        return compute(await run_selection(backend, tool_definitions, queries, config=config)).accuracy.hits

    return evaluate_cases


def prepare_trial(url, tool_count, api):
    evaluate_cases = _create_evaluator("pick", url, tool_count, api)
    return lambda count, round_index: evaluate_cases(workload.build_cases(count, tool_count, round_index))


def prepare_verdict(url, tool_count):
    evaluate_cases, hits = _create_evaluator("edited", url, tool_count), {}

    async def run_round(count, edit):
        hits[edit] = await evaluate_cases(workload.build_cases(count, tool_count), edit)
        return int(hits[edit] > hits[0])

    return run_round
