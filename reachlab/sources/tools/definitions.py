"""Read tool definitions in the MCP, OpenAI, Anthropic, Bedrock, BFCL, plugin and spec formats."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.listing import join_truncated
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.sources.formats.documents import Document
from reachlab.sources.formats.yaml_values import KeyPath
from reachlab.sources.tools.definition_formats import (
    UNSENT_KEYS,
    complete_parameter_lists,
    find_parameter_key,
    is_app_only,
    is_built_in_tool,
    list_gemini_built_ins,
    unwrap_definition,
)
from reachlab.sources.tools.frameworks.detection import is_framework_object, read_framework_object
from reachlab.sources.tools.functions import build_function_tool
from reachlab.sources.tools.restbench import convert_restbench_tool
from reachlab.sources.tools.schemas import (
    BOOLEAN_STRINGS,
    coerce_value,
    is_sample_arguments,
    read_input_schema,
    read_schema,
)

FIELD_ALIASES = {
    "name": ("name_for_model", "tool_name"),
    "description": ("description_for_model",),
    "input_schema": (
        "inputSchema",
        "parameters",
        "parametersJsonSchema",
        "parameters_json_schema",
        "params_json_schema",
        "schema",
    ),
    "output_schema": ("outputSchema",),
    "annotations": (),
    "version": (),
    "examples": (),
    "executor": (),
    "root": (),
}
_FIELDS_BY_ALIAS = {alias: name for name, aliases in FIELD_ALIASES.items() for alias in (name, *aliases)}
_GROUP_KEYS = ("function", "functionDeclarations", "function_declarations", "tools")
_PRIVILEGED_FIELDS = {"executor", "root", *Settings.model_fields}
# Keys of other formats that do not affect tool selection.
_IGNORED_KEYS = {
    *("type", "icons", "_meta", "meta", "execution", "cache_control", "category", "tags"),
    *("name_for_human", "description_for_human"),
}
_SPAN_START_KEYS = {"start_time", "startTime", "startTimeUnixNano"}
_MCP_TEXT_KEYS = ("title", "mcp_server")
"""Fields only if their value is a string, since other formats may use these keys too."""
_UNCHECKED_KEYS = {*_IGNORED_KEYS, *UNSENT_KEYS, *_MCP_TEXT_KEYS, "app_only"}


class SourceWarning(UserWarning):
    """Part of a source could not be used; the rest was read."""


def emit_source_warning(message: str) -> None:
    # `message` includes the input location, so use a dummy filename to suppress reachlab's source line.
    warnings.warn_explicit(escape_invisible(message), SourceWarning, "<reachlab>", 1, module="reachlab")


def is_definition(value: Any) -> bool:
    """Return whether the mapping `value` is one tool definition rather than a map of tools by name."""
    if any(isinstance(value.get(key), Mapping) and "name" in value[key] for key in ("function", "toolSpec")):
        return True
    has_name = isinstance(value.get("name", value.get("name_for_model")), str)
    return has_name and (value.keys() == {"name"} or len(value.keys() & _FIELDS_BY_ALIAS.keys()) > 1)


def find_unknown_keys(
    keys: Collection[str], known_keys: Collection[str], strict: bool
) -> Iterator[tuple[str, bool]]:
    """Yield each key not in `known_keys`, and whether it is a mistake rather than another program's field."""
    for key in keys:
        if key not in known_keys and not str(key).startswith("x-"):
            yield key, strict or bool(get_close_matches(str(key).lower()[:100], known_keys, n=1, cutoff=0.8))


class DefinitionReader:
    """Reads the tool definitions at one key path in a document.

    In the user's own spec, an invalid definition raises `InputError`. In a third-party list, which the user
    cannot be expected to fix, it emits a warning and the other tools load.
    """

    def __init__(
        self, document: Document, value: Any, keys: KeyPath, *, spec: bool = False, trusted: bool = True
    ):
        document.check_comments()
        self._document = document
        self._is_trusted = trusted
        self._tools_by_unsent_key: dict[str, list[str]] = defaultdict(list)
        self._entries = list(self._iter_entries(value, keys))
        has_privileged_fields = any(
            isinstance(entry, dict) and _PRIVILEGED_FIELDS & entry.keys() for _, entry in self._entries
        )
        self.is_spec = trusted and (spec or has_privileged_fields)
        self._ignored_keys: dict[str, None] = {}
        if has_privileged_fields and not trusted:
            emit_source_warning(
                f"{document.name}: executors and settings are ignored, since only local spec files may "
                "define them. To use them, save the spec, review it, and load that file."
            )

    def read_tools(self) -> list[Tool]:
        tools: dict[tuple[str, str], Tool] = {}
        for keys, entry in self._entries:
            tool = entry if isinstance(entry, Tool) else self._build_tool(entry, keys)
            if tool is not None and (first := tools.setdefault((tool.name, tool.version), tool)) is not tool:
                if self.is_spec or first != tool:
                    self._report_error(keys, f"two tools are named {tool.name!r}", "The first is kept.")
                else:
                    emit_source_warning(
                        f"{self._document.name}: the tool {tool.name!r} is listed more than once."
                    )
        if self._ignored_keys:
            emit_source_warning(
                f"{self._document.name}: these fields are ignored: "
                f"{', '.join(list(self._ignored_keys)[:12])}."
            )
        for key, names in self._tools_by_unsent_key.items():
            emit_source_warning(
                f"{self._document.name}: the field {key!r} of {join_truncated(names)} is not sent to the "
                "model, so a comparison does not measure its effect, and an export omits it."
            )
        return list(tools.values())

    def _iter_entries(self, value: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        if isinstance(value, Mapping) and is_definition(value):
            yield from self._unwrap_entry(value, keys)
        elif isinstance(value, Mapping):
            for name, body in value.items():
                fields = {"description": body} if body is None or isinstance(body, str) else body
                if isinstance(fields, Mapping) and not any(
                    _FIELDS_BY_ALIAS.get(key) == "name" for key in fields
                ):
                    fields = {"name": name, **fields}
                yield from self._unwrap_entry(fields, (*keys, name))
        elif isinstance(value, (list, tuple)):
            for index, entry in enumerate(value):
                yield from self._unwrap_entry(entry, (*keys, index))
        elif value is not None:
            raise InputError(
                f"{self._document.format_location(*keys)}: expected a list of tools, not {value!r:.60}."
            )

    def _unwrap_entry(self, entry: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        if is_framework_object(entry):
            for definition in read_framework_object(entry, self._document.format_location(*keys)):
                yield from self._unwrap_entry(definition, keys)
            return
        if isinstance(entry, BaseModel) and not isinstance(entry, Tool):
            entry = entry.model_dump(by_alias=True, exclude_none=True)
        if isinstance(entry, Tool):
            yield keys, entry
        elif callable(entry):
            try:
                yield keys, build_function_tool(entry)
            except InputError as error:
                raise InputError(f"{self._document.format_location(*keys)}: {error}") from None
        elif not isinstance(entry, Mapping):
            location = self._document.format_location(*keys)
            raise InputError(
                f"{location}: expected a tool, with a name and a description, not {entry!r:.60}."
            )
        elif (definition := unwrap_definition(entry)) is not None:
            yield keys, definition
        elif entry.keys() == {"cachePoint"}:
            return  # Bedrock's marker for the end of a cached prompt prefix.
        elif group_key := next((key for key in _GROUP_KEYS if isinstance(entry.get(key), list)), None):
            if entry.get("type") == "namespace":
                self._tools_by_unsent_key["namespace"].append(repr(entry.get("name")))
            yield from self._iter_entries(entry[group_key], (*keys, group_key))
            yield from ((keys, built_in) for built_in in list_gemini_built_ins(entry))
        else:
            yield keys, convert_restbench_tool(complete_parameter_lists(entry))

    def _build_tool(self, entry: dict[str, Any], keys: KeyPath) -> Tool | None:
        if is_built_in_tool(entry, {_FIELDS_BY_ALIAS.get(key) for key in entry if entry[key] is not None}):
            reason = f"{entry['type']!r} is a provider's built-in tool, with no definition"
            self._report_error(keys, reason, "It is skipped.")
            return None
        if "description" not in entry and not _SPAN_START_KEYS.isdisjoint(entry):
            raise InputError(
                f"{self._document.format_location(*keys)}: this is a span of a trace, not a tool definition. "
                "Read traces with lab.import_log, or reachlab import-log."
            )
        fields = self._normalize_fields(entry, keys)
        if "name" not in fields:
            raise InputError(f"{self._document.format_location(*keys)}: this tool has no 'name'.")
        subject = f"tool {fields['name']!r}"
        if is_app_only(entry):
            fields["app_only"] = True
        fields |= {key: entry[key] for key in _MCP_TEXT_KEYS if isinstance(entry.get(key), str)}
        if entry.get("type") == "custom" and "input_schema" not in fields:
            fields["input_schema"] = {"properties": {"input": {"type": "string"}}, "required": ["input"]}
            emit_source_warning(
                f"{self._document.format_location(*keys)}: {subject} is a custom tool, which takes free "
                "text. It is sent as a function with the string parameter 'input'."
            )
        for key in (*UNSENT_KEYS, "examples"):
            if entry.get(key) and key not in fields:
                self._tools_by_unsent_key[key].append(repr(fields["name"]))
        if not self._read_schemas(fields, keys, subject):
            return None
        if isinstance(fields.get("version"), float) and not self._document.is_yaml:
            self._report_error(
                (*keys, "version"), f"{subject}: quote the version, since 1.10 and 1.1 are one number", ""
            )
        for key in ("name", "description", "version"):
            if type(fields.get(key)) in (int, float):
                fields[key] = str(fields[key])
        for key in ("examples", "rules", "env"):
            if isinstance(fields.get(key), str):
                fields[key] = [fields[key]]
        if isinstance(approval := fields.get("approval"), str):
            fields["approval"] = (BOOLEAN_STRINGS | {"always": True, "never": False}).get(
                approval.lower(), approval
            )
        if "smoke_test" in fields:
            fields["smoke_test"] = coerce_value(fields["smoke_test"], fields["input_schema"])
        settings = {key: fields.pop(key) for key in Settings.model_fields if key in fields}
        fields["settings"] = self._document.parse_record(Settings, settings, keys, subject)
        return self._document.parse_record(Tool, fields | {"origin": self._document.path}, keys, subject)

    def _normalize_fields(self, entry: dict[str, Any], keys: KeyPath) -> dict[str, Any]:
        """Return the fields of `entry`, with aliases replaced by reachlab's field names."""
        known_keys = [*_FIELDS_BY_ALIAS, *Settings.model_fields]
        is_strict = self.is_spec or (self._document.is_yaml and self._is_trusted)
        candidate_keys = [key for key in entry if key not in _UNCHECKED_KEYS]
        unknown_keys = dict(find_unknown_keys(candidate_keys, known_keys, is_strict))
        for key, is_mistake in unknown_keys.items():
            if is_mistake and self._is_trusted:
                raise InputError(
                    f"{self._document.format_location(*keys, key)}: "
                    f"{format_unknown_name('field', str(key), known_keys)}"
                )
            self._ignored_keys[repr(key)] = None
        fields: dict[str, Any] = {}
        for key, value in entry.items():
            if value is None or key not in known_keys or (key in _PRIVILEGED_FIELDS and not self._is_trusted):
                continue
            name = _FIELDS_BY_ALIAS.get(key, key)
            if fields.setdefault(name, value) != value:
                raise InputError(
                    f"{self._document.format_location(*keys, key)}: "
                    f"{key!r} duplicates the field {name!r}. Keep one."
                )
        if not fields.get("input_schema") and (key := find_parameter_key(entry, unknown_keys)) is not None:
            raise InputError(
                f"{self._document.format_location(*keys, key)}: tool {fields.get('name')!r} seems to declare "
                f"parameters in {key!r}, which is not a known field. Put their JSON Schema in 'input_schema'."
            )
        examples = fields.get("examples")
        if (
            not is_strict
            and isinstance(examples, list)
            and not all(isinstance(example, str) for example in examples)
        ):
            # In other formats, `examples` are sample arguments rather than requests.
            del fields["examples"]
        return fields

    def _read_schemas(self, fields: dict[str, Any], keys: KeyPath, subject: str) -> bool:
        schema = fields.get("input_schema")
        if is_sample_arguments(schema):
            reason = f"{subject}: its schema is not JSON Schema, but looks like sample arguments"
            self._report_error(keys, reason, "Their names are kept, with no types.")
            schema = {"properties": {name: {} for name in fields["input_schema"]}}
        try:
            fields["input_schema"] = read_input_schema(schema)
        except InputError as error:
            reason = f"{subject}: its schema is not JSON Schema: {error}"
            self._report_error(keys, reason, "The tool is skipped.")
            self._document.skipped_tools[str(fields["name"])] = reason
            return False
        for key, is_mistake in find_unknown_keys(fields["input_schema"], ("properties", "required"), False):
            if is_mistake and key not in ("minProperties", "maxProperties"):
                self._report_error(
                    keys,
                    f"{subject}: its schema has {key!r}, probably a typo of 'properties' or 'required'",
                    "",
                )
        try:
            if "output_schema" in fields:
                fields["output_schema"] = read_schema(fields["output_schema"])
        except InputError as error:
            self._report_error(
                keys, f"{subject}: its output schema is not JSON Schema: {error}", "It is skipped."
            )
            del fields["output_schema"]
        return True

    def _report_error(self, keys: KeyPath, reason: str, outcome: str) -> None:
        message = f"{self._document.format_location(*keys)}: {reason.rstrip('.')}."
        if self.is_spec:
            raise InputError(message)
        emit_source_warning(f"{message} {outcome}".strip())
