"""pydantic-evals around a bare SDK client, which is faster than around an agent."""

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.client import create_client


def prepare_trial(url, tool_count, api):
    client, fields = (
        create_client(url, api),
        {"model": "pick", "tools": workload.build_api_tools(tool_count, api)},
    )

    async def select_tool(query):
        messages = [{"role": "user", "content": query}]
        if api == "messages":
            return (
                (await client.messages.create(messages=messages, max_tokens=1024, **fields)).content[0].name
            )
        if api == "responses":
            return (await client.responses.create(input=messages, **fields)).output[0].name
        reply = await client.chat.completions.create(messages=messages, **fields)
        return reply.choices[0].message.tool_calls[0].function.name

    async def run_round(count, round_index):
        cases = [
            Case(inputs=query, expected_output=name)
            for query, name in workload.build_cases(count, tool_count, round_index)
        ]
        dataset = Dataset(name="selection", cases=cases, evaluators=[EqualsExpected()])
        report = await dataset.evaluate(select_tool, max_concurrency=workload.CONCURRENCY, progress=False)
        return round(report.averages().assertions * len(report.cases))

    return run_round
