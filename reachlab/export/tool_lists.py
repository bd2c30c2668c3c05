"""Export a variant as the tool list of MCP or of a model API."""

from collections.abc import Callable
from typing import Any

from reachlab.core.tool import Tool
from reachlab.models.anthropic.messages import build_messages_tools
from reachlab.models.backend import ToolSet
from reachlab.models.encoding import MAX_TOOLS
from reachlab.models.openai.chat import build_chat_tools
from reachlab.models.openai.responses import build_responses_tools
from reachlab.models.tool_names import build_wire_names

_API_FORMATS: dict[str, tuple[str, Callable[[ToolSet], Any]]] = {
    "openai": ("OpenAI", build_chat_tools),
    "responses": ("OpenAI", build_responses_tools),
    "anthropic": ("Anthropic", build_messages_tools),
}


def build_mcp_tool_list(tools: list[Tool]) -> dict[str, Any]:
    """Build the result of an MCP `tools/list` request."""
    return {"tools": [_build_mcp_tool(tool) for tool in tools]}


def build_api_tool_list(tools: list[Tool], add_note: Callable[[str], None], format_name: str) -> Any:
    """Build the `tools` field of a request to the API of `format_name`, as a comparison sends it."""
    provider, build_tools = _API_FORMATS[format_name]
    tool_set = ToolSet(tools)
    if renames := [
        f"{name} as {wire_name}"
        for name, wire_name in build_wire_names(tool_set).items()
        if wire_name != name
    ]:
        add_note(f"Tool names that {provider} rejects are renamed: {', '.join(renames)}.")
    if provider == "OpenAI" and len(tools) > MAX_TOOLS:
        add_note(f"OpenAI accepts at most {MAX_TOOLS} tools per request, and there are {len(tools):,}.")
    return build_tools(tool_set)


def _build_mcp_tool(tool: Tool) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": tool.name,
        **({"description": tool.description} if tool.description else {}),
        "inputSchema": {"type": "object", **tool.input_schema},
    }
    # MCP's output schemas describe objects only.
    if tool.output_schema and tool.output_schema.get("type") == "object":
        entry["outputSchema"] = tool.output_schema
    if annotations := ({"readOnlyHint": True} if tool.settings.read_only else {}) | tool.annotations:
        entry["annotations"] = annotations
    if tool.title is not None:
        entry["title"] = tool.title
    if tool.app_only:
        entry["_meta"] = {"ui": {"visibility": ["app"]}}
    return entry
