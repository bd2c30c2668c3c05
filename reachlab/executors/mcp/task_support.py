"""Find the tools that a server runs only as MCP tasks."""

from typing import Any

from mcp_types.version import MODERN_PROTOCOL_VERSIONS

_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"


def hides_task_support(client: Any) -> bool:
    """Return whether the server has tasks, on a revision whose `tools/list` has no `execution` field."""
    extensions = client.server_capabilities.extensions or {}
    return client.protocol_version in MODERN_PROTOCOL_VERSIONS and _TASKS_EXTENSION in extensions


def merge_task_support(
    definitions: list[dict[str, Any]], legacy_definitions: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return `definitions` with the `execution` that the server lists on revision 2025-11-25."""
    executions = {definition["name"]: definition.get("execution") for definition in legacy_definitions}
    return [definition | {"execution": executions.get(definition["name"])} for definition in definitions]
