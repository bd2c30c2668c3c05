"""An IT helpdesk agent, written with pydantic-ai. It does not import reachlab."""

from pydantic_ai import Agent

agent = Agent(name="helpdesk")


@agent.tool_plain
def search_wiki(query: str) -> str:
    """Search the wiki."""
    return f"One how-to guide matches {query!r}."


@agent.tool_plain
def search_directory(query: str) -> str:
    """Search the directory."""
    return f"One employee matches {query!r}."


@agent.tool_plain
def search_board(query: str) -> str:
    """Search the board."""
    return f"No current outage matches {query!r}."


@agent.tool_plain
def create_ticket(summary: str) -> str:
    """Create a ticket."""
    return f"Created a ticket: {summary}"
