"""The tools and requests that every library gets. The peers import this, so it needs no library."""

CONCURRENCY = 32
STEPS = 10
QUESTION, ANSWER = "What is the weather in Oslo?", "Done."
ARGUMENTS = {"city": "Oslo", "days": 3}
RESULT = {"city": "Oslo", "days": 3, "celsius": 4}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}


def get_forecast(city: str, days: int) -> dict:
    """Get the weather forecast for a city."""
    return {"city": city, "days": days, "celsius": 4}


async def aget_forecast(city: str, days: int) -> dict:
    """Get the weather forecast for a city."""
    return {"city": city, "days": days, "celsius": 4}


def list_daily_forecasts(city: str, days: int) -> list[dict]:
    """A result of about 40 bytes a day."""
    return [{"city": city, "day": 10_000 + day, "celsius": 4.5} for day in range(days)]


def build_descriptions(tool_count: int, edit: int = 0) -> dict[str, str]:
    """Each tool's description by its name. An edit rewords the first."""
    texts = {
        f"tool_{number}": f"Get the forecast of service {number} for a city, for a number of days ahead."
        for number in range(tool_count)
    }
    return texts | ({"tool_0": f"{texts['tool_0']} Edit {edit}"} if edit else {})


def build_mcp_tools(tool_count: int) -> list[dict]:
    """The tools as MCP lists them."""
    return [
        {"name": name, "description": text, "inputSchema": SCHEMA}
        for name, text in build_descriptions(tool_count).items()
    ]


def build_cases(count: int, tool_count: int, round_index: int = 0) -> list[tuple[str, str]]:
    """Requests and the tool that each expects. Each round's differ, so none is cached."""
    return [
        (f"Turn {round_index}, request {n} is for tool_{n % tool_count}", f"tool_{n % tool_count}")
        for n in range(count)
    ]


def build_api_tools(tool_count: int, api: str) -> list[dict]:
    """The tools as `api` takes them."""
    tools = [{"name": name, "description": text} for name, text in build_descriptions(tool_count).items()]
    if api == "messages":
        return [tool | {"input_schema": SCHEMA} for tool in tools]
    if api == "responses":
        return [tool | {"type": "function", "parameters": SCHEMA, "strict": False} for tool in tools]
    return [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in tools]
