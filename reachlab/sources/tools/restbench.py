"""Convert the tool definitions of RestBench, ToolBench and DRAFT, which list their parameters."""

import re
from typing import Any

_PATH_PARAMETER = re.compile(r"\{(\w+)\}")


def convert_restbench_tool(entry: dict[str, Any]) -> dict[str, Any]:
    """Return `entry` with one `parameters` list. An entry in any other format is returned unchanged.

    >>> entry = {"name": "a", "url": "/movie/{id}", "required_parameters": [], "optional_parameters": []}
    >>> convert_restbench_tool(entry)
    {'name': 'a', 'parameters': [{'name': 'id', 'required': True}]}
    """
    match entry:
        case {"required_parameters": list(required), "optional_parameters": list(optional), **fields}:
            pass
        case _:
            return entry
    fields.pop("ID", None)
    # These files declare a path parameter only in the URL.
    names = [parameter.get("name") for parameter in required + optional if isinstance(parameter, dict)]
    path_names = dict.fromkeys(_PATH_PARAMETER.findall(str(fields.pop("url", ""))))
    required = [{"name": name} for name in path_names if name not in names] + required
    if isinstance(example := fields.get("example"), dict) and isinstance(example.get("User Query"), str):
        fields["examples"] = [fields.pop("example")["User Query"]]
    required = [
        parameter | {"required": True} if isinstance(parameter, dict) else parameter for parameter in required
    ]
    return fields | {"parameters": required + optional}
