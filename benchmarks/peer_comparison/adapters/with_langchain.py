"""LangChain's tools, and its model in a plain loop, which is faster than its agent. Nothing is governed."""

from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from openai import DefaultAioHttpClient

from benchmarks.peer_comparison import workload
from benchmarks.peer_comparison.adapters.client import create_client


def _create_model(url, api):
    if api != "messages":
        return ChatOpenAI(
            model="steps",
            base_url=url,
            api_key="none",
            http_async_client=DefaultAioHttpClient(),
            use_responses_api=api == "responses",
        )
    from langchain_anthropic import ChatAnthropic

    client = create_client(url, api)
    return ChatAnthropic(
        model="steps", base_url=str(client.base_url), api_key="none", max_tokens=1024, async_client=client
    )


def build_model_and_tools(url, tool_count, api):
    model = _create_model(url, api)
    texts = workload.build_descriptions(tool_count).items()
    return model, [
        StructuredTool.from_function(None, workload.aget_forecast, name, text) for name, text in texts
    ]


def count_steps(messages):
    call_count = sum(message.type == "tool" and message.status == "success" for message in messages)
    return call_count + (messages[-1].text == workload.ANSWER)


def prepare_step(url, tool_count, api):
    model, tool_definitions = build_model_and_tools(url, tool_count, api)
    bound, by_name = model.bind_tools(tool_definitions), {tool.name: tool for tool in tool_definitions}

    async def run_agent():
        messages = [HumanMessage(workload.QUESTION)]
        while (reply := await bound.ainvoke(messages)).tool_calls:
            messages += [reply, *[await by_name[call["name"]].ainvoke(call) for call in reply.tool_calls]]
        return count_steps([*messages, reply])

    async def run_round(count, _):
        return sum([await run_agent() for _ in range(count // workload.STEPS)])

    return run_round


def prepare_acall(*_):
    tool = StructuredTool.from_function(coroutine=workload.aget_forecast)

    async def run_round(count, _):
        return sum([await tool.ainvoke(workload.ARGUMENTS) == workload.RESULT for _ in range(count)])

    return run_round


def prepare_call(*_):
    tool = StructuredTool.from_function(workload.get_forecast)
    return lambda count, _: sum(tool.invoke(workload.ARGUMENTS) == workload.RESULT for _ in range(count))
