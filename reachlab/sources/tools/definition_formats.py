"""What the tool formats of providers add to a name, a description and a schema."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from reachlab.sources.tools.schemas import is_type_name

UNSENT_KEYS = ("strict", "input_examples", "defer_loading", "allowed_callers", "format", "response")
"""Keys that change what a provider shows its model or lets it generate, and that a `Tool` does not keep."""
_PARAMETER_KEY = re.compile(r"arg|param|input|schema|properties|signature|fields", re.IGNORECASE)
_VERSIONED_TYPE = re.compile(r"\w+_\d{8}")


def unwrap_definition(entry: Mapping[str, Any]) -> dict[Any, Any] | None:
    """Return the definition inside an OpenAI or Bedrock wrapper, or `None` if `entry` is not one."""
    match entry:
        case {"function": {**definition}, **others} | {"custom": {**definition}, **others}:
            return others | definition
        case {"toolSpec": {"inputSchema": {"json": schema}, **definition}}:
            return definition | {"inputSchema": schema}
        case {"toolSpec": {**definition}}:
            return definition
        case {"systemTool": {**definition}} if len(entry) == 1:
            return {"type": str(definition.get("name"))}
    return None


def complete_parameter_lists(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return `entry` with both of ToolBench's parameter lists, if it has either one."""
    keys = ("required_parameters", "optional_parameters")
    return dict(entry) | {key: entry.get(key) or [] for key in keys if not entry.keys().isdisjoint(keys)}


def list_gemini_built_ins(entry: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return an entry for each built-in tool, such as `googleSearch`, beside Gemini's declarations."""
    keys = [key for key in entry if entry[key] is not None]
    built_in_keys = [key for key in keys if key not in ("functionDeclarations", "function_declarations")]
    return [{"type": key} for key in built_in_keys] if built_in_keys != keys else []


def is_built_in_tool(entry: Mapping[str, Any], field_names: Collection[str | None]) -> bool:
    """Return whether the provider has the definition. Anthropic's have a name, and a date in their type."""
    if not isinstance(tool_type := entry.get("type"), str) or tool_type == "function":
        return False
    return "name" not in field_names or (
        "input_schema" not in field_names and bool(_VERSIONED_TYPE.fullmatch(tool_type))
    )


def is_app_only(entry: Mapping[str, Any]) -> bool:
    """Return whether `app_only`, or the metadata of MCP Apps or OpenAI's Apps SDK, hides the tool."""
    match entry.get("_meta") or entry.get("meta"):
        case {"ui": {"visibility": list(audiences)}}:
            return "model" not in audiences
        case {"openai/visibility": "private"}:
            return True
    return entry.get("app_only") is True


def find_parameter_key(entry: Mapping[Any, Any], unknown_keys: Collection[Any]) -> Any:
    """Return the first of `unknown_keys` whose name or value suggests that it declares parameters.

    >>> find_parameter_key({"owner": "ops", "args": ["city"]}, ["owner", "args"])
    'args'
    """
    for key in unknown_keys:
        value = entry[key]
        if re.search("output|return|result|response", str(key), re.IGNORECASE) or not value:
            continue
        has_schema = isinstance(value, Mapping) and ("properties" in value or is_type_name(value.get("type")))
        if has_schema or is_type_name(value) or (_PARAMETER_KEY.search(str(key)) and value is not True):
            return key
    return None
