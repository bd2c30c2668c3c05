"""The same agent in each framework and SDK. `url` is the base URL of the loopback model."""

import json
import time

MODEL, SYSTEM_PROMPT = "scripted", "You are a help desk."
QUERY = "Where is parcel 7, and is it raining in Oslo?"


def track_parcel(number: int) -> str:
    """Find a parcel."""
    time.sleep(0.05)
    return "In Bergen"


def get_weather(city: str) -> str:
    """Get the weather."""
    raise RuntimeError("Station offline")


TOOLS = {function.__name__: function for function in (track_parcel, get_weather)}
SCHEMAS = {
    "track_parcel": {"type": "object", "properties": {"number": {"type": "integer"}}},
    "get_weather": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def execute_tool(name, arguments):
    """Return the result text, and whether it is an error."""
    try:
        return TOOLS[name](**arguments), False
    except RuntimeError as error:
        return str(error), True


def run_pydantic_ai(url):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def get_weather(city: str) -> str:
        """Get the weather."""
        raise ModelRetry("Station offline")

    Agent.instrument_all()
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="none"))
    Agent(model, name="desk", instructions=SYSTEM_PROMPT, tools=[track_parcel, get_weather]).run_sync(QUERY)


def run_langchain(url, callbacks=()):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_openai import ChatOpenAI

    agent = create_agent(
        ChatOpenAI(model=MODEL, base_url=url, api_key="none"),
        list(TOOLS.values()),
        system_prompt=SYSTEM_PROMPT,
        middleware=[ToolRetryMiddleware(max_retries=0)],  # It returns the exception to the model.
        name="desk",
    )
    return agent.invoke({"messages": [("user", QUERY)]}, {"callbacks": list(callbacks)})


def run_openai_agents(url):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=url, api_key="none"))
    tools = [function_tool(function) for function in TOOLS.values()]
    Runner.run_sync(Agent("desk", instructions=SYSTEM_PROMPT, model=model, tools=tools), QUERY)


def run_openai(url):
    from openai import OpenAI

    client = OpenAI(base_url=url, api_key="none")
    tools = [
        {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": schema}}
        for (name, tool), schema in zip(TOOLS.items(), SCHEMAS.values(), strict=True)
    ]
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": QUERY}]
    reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools).choices[0].message
    messages = [*messages, reply]
    for call in reply.tool_calls:
        text, _ = execute_tool(call.function.name, json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
    client.chat.completions.create(model=MODEL, messages=messages, tools=tools)


def run_anthropic(url, wrap=lambda function: function):
    from anthropic import Anthropic

    create_message = wrap(Anthropic(base_url=url, api_key="none").messages.create)
    tools = [
        {"name": name, "description": tool.__doc__, "input_schema": SCHEMAS[name]}
        for name, tool in TOOLS.items()
    ]
    options = {"model": MODEL, "max_tokens": 99, "system": SYSTEM_PROMPT, "tools": tools}
    messages = [{"role": "user", "content": QUERY}]
    reply = create_message(messages=messages, **options)
    results = []
    for call in reply.content:
        text, is_error = execute_tool(call.name, call.input)
        results.append({"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": is_error})
    messages = [*messages, {"role": "assistant", "content": reply.content}]
    create_message(messages=[*messages, {"role": "user", "content": results}], **options)


def run_gemini(url):
    from google import genai

    client = genai.Client(api_key="none", http_options={"base_url": url})
    config = {"system_instruction": SYSTEM_PROMPT, "tools": list(TOOLS.values())}
    client.models.generate_content(model=MODEL, contents=QUERY, config=config)


def run_gemini_manually(url, wrap):
    from google import genai
    from google.genai import types

    client = genai.Client(api_key="none", http_options={"base_url": url})
    declarations = [
        types.FunctionDeclaration(name=name, description=tool.__doc__, parameters=SCHEMAS[name])
        for name, tool in TOOLS.items()
    ]
    config = types.GenerateContentConfig(
        system_instruction=SYSTEM_PROMPT, tools=[types.Tool(function_declarations=declarations)]
    )
    generate_content = wrap(client.models.generate_content)
    contents = [types.UserContent(QUERY)]
    reply = generate_content(model=MODEL, contents=contents, config=config)
    results = []
    for call in reply.function_calls:
        text, is_error = execute_tool(call.name, call.args)
        response = {"error" if is_error else "result": text}
        results.append(types.Part.from_function_response(name=call.name, response=response))
    contents = [*contents, reply.candidates[0].content, types.UserContent(results)]
    generate_content(model=MODEL, contents=contents, config=config)
