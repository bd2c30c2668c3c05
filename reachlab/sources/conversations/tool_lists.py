"""Read the tool definitions that a log records with each request."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import orjson

from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.sources.conversations.conversation import Omission
from reachlab.sources.conversations.values import decode_complete_json, find_first_value
from reachlab.sources.formats.documents import Document, check_depth
from reachlab.sources.tools.definitions import DefinitionReader

_GROUP_KEYS = ("functionDeclarations", "function_declarations", "tools")
_WRAPPER_KEYS = ("function", "custom", "toolSpec")
_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema"),
    *("params_json_schema", "args_schema", "schema"),
)
# Gemini's built-in tools, and Bedrock's markers, have no `type`.
_BUILT_IN_KEY_PREFIXES = (
    "google",
    "code",
    "url",
    "retrieval",
    "file",
    "computer",
    "systemTool",
    "cachePoint",
)


class ToolListReader:
    """Reads each distinct list once, since every request of an agent repeats the same list."""

    def __init__(self, omissions: Counter[Omission]) -> None:
        self._omissions = omissions
        self._tool_lists: dict[bytes, tuple[Tool, ...]] = {}

    def read_tools(self, entries: Any) -> tuple[Tool, ...] | None:
        """Return the tools in `entries`, or `None` if there are none."""
        if not entries:
            return None
        key = orjson.dumps(entries) if isinstance(entries, str) else repr(entries).encode()
        if key not in self._tool_lists:
            entries = decode_complete_json(entries, "the tool list")
            check_depth([entries], "the tool list")
            definitions = list(self._iter_definitions(entries))
            reader = DefinitionReader(Document(definitions, "tools"), definitions, (), trusted=False)
            self._tool_lists[key] = tuple(reader.read_tools())
        return self._tool_lists[key] or None

    def _iter_definitions(self, entries: Any) -> Iterator[dict[str, Any]]:
        if isinstance(entries, dict):  # The Vercel AI SDK and Langfuse key tools by name.
            bodies = {name: decode_complete_json(body, "a tool") for name, body in entries.items()}
            if all(isinstance(body, dict) for body in bodies.values()):
                entries = [{"name": name, **body} for name, body in bodies.items()]
        if not isinstance(entries, list):
            raise InputError(f"'tools' should be a list, not {entries!r:.60}.")
        for entry in entries:
            if not isinstance(entry := decode_complete_json(entry, "a tool"), dict):
                raise InputError(f"expected a tool, with a name and a description, not {entry!r:.60}.")
            if group := find_first_value(_GROUP_KEYS, entry):
                yield from self._iter_definitions(_drop_null_fields(decode_complete_json(group, "a tool")))
                continue
            fields = next((entry[key] for key in _WRAPPER_KEYS if isinstance(entry.get(key), dict)), entry)
            if _is_built_in(entry, fields):
                self._omissions[Omission.BUILT_IN_TOOLS] += "cachePoint" not in entry
            else:
                yield self._build_definition(fields)

    def _build_definition(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields.get("name"):
            raise InputError(f"a tool has no 'name': {fields!r:.80}.")
        schema = decode_complete_json(find_first_value(_SCHEMA_KEYS, fields), "a tool's schema")
        if isinstance(schema, dict) and len(schema) == 1:  # Bedrock and the Vercel AI SDK wrap it.
            schema = find_first_value(("json", "jsonSchema"), schema) or schema
        if schema is None:
            for name, value in fields.items():
                if isinstance(value, dict) and "properties" in value and not name.startswith("output"):
                    raise InputError(
                        f"the tool {fields['name']!r} has its schema under {name!r}. Use 'parameters'."
                    )
            self._omissions[Omission.WITHOUT_SCHEMA] += 1
        return {"name": fields["name"], "description": fields.get("description"), "parameters": schema}


def _drop_null_fields(value: Any) -> Any:
    """Remove the unset fields, which Gemini's SDK serializes as null at every level of a schema."""
    if isinstance(value, dict):
        return {key: _drop_null_fields(item) for key, item in value.items() if item is not None}
    return [_drop_null_fields(item) for item in value] if isinstance(value, list) else value


def _is_built_in(entry: dict[str, Any], fields: dict[str, Any]) -> bool:
    """Return whether `entry` is a tool that the provider defines and executes, such as web search."""
    if entry.get("type") in (None, "function", "custom"):
        set_keys = [key for key, value in entry.items() if value is not None]
        return bool(set_keys) and all(key.startswith(_BUILT_IN_KEY_PREFIXES) for key in set_keys)
    return not fields.get("name") or not find_first_value(("description", *_SCHEMA_KEYS), fields)
