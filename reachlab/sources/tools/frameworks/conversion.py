"""Build a `Tool` from a framework's definition."""

from collections.abc import Mapping
from typing import Any

from reachlab.core.jsonable import to_json
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.executors.python.framework_function import FrameworkFunction


def build_framework_tool(
    definition: Mapping[str, Any],
    function: FrameworkFunction | None,
    *,
    needs_approval: bool = False,
    timeout: float | None = None,
) -> Tool:
    """Build a tool from an OpenAI function `definition`. Its schema is copied, and not normalized."""
    location = f"tool {definition['name']!r}"
    settings = ({"approval": True} if needs_approval else {}) | ({"timeout": timeout} if timeout else {})
    fields = {
        "name": definition["name"],
        "description": definition.get("description") or "",
        "input_schema": to_json(definition.get("parameters") or {"type": "object", "properties": {}})[0],
        "strict": definition.get("strict"),
        "settings": Settings.parse_fields(settings, location),
        "function": function,
        "accepts_naive_times": True,
    }
    return Tool.parse_fields(fields, location)
