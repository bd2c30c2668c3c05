"""Read the `tools/list` entries of a running MCP server."""

from typing import Any

from reachlab.core.tool import Tool
from reachlab.sources.formats.documents import Document
from reachlab.sources.tools.definitions import DefinitionReader, emit_source_warning

_FIELDS = ("name", "title", "description", "inputSchema", "outputSchema", "annotations", "_meta")


def read_server_tools(server_name: str, instructions: str, definitions: list[dict[str, Any]]) -> list[Tool]:
    """Convert `definitions` to tools with no executor. One that cannot be used is skipped with a warning."""
    location, entries = f"MCP server {server_name!r}", []
    for definition in definitions:
        if (definition.get("execution") or {}).get("taskSupport") == "required":
            emit_source_warning(
                f"{location}: tool {definition['name']!r} is skipped: it runs only as an MCP task, which is "
                "not supported. To load it, make the server's task support for it optional."
            )
        else:
            entries.append({key: definition.get(key) for key in _FIELDS})
    tools = DefinitionReader(Document(entries, location), entries, (), trusted=False).read_tools()
    server_fields = {"mcp_server": server_name, "instructions": instructions}
    return [tool.model_copy(update=server_fields) for tool in tools]
