"""Lint checks, each of which yields findings for a tool or a tool list."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from reachlab.core.listing import join_truncated
from reachlab.core.schema_references import SchemaResolver
from reachlab.core.tokens import estimate_tokens
from reachlab.core.tool import Tool
from reachlab.lint.description_patterns import (
    classify_action,
    get_topic_coverage,
    is_supported_language,
    is_vague,
)
from reachlab.lint.enum_detection import find_enum_values, split_sentences
from reachlab.lint.similar_tools import find_similar_tools
from reachlab.models.encoding import MAX_TOOLS, encode_json
from reachlab.models.tool_names import sanitize_name

LANGUAGE_DEPENDENT_CHECKS = ("vague", "takes", "returns", "when", "limits", "enum")
"""The checks that support only English and Chinese."""
TOPICS = {
    "takes": ("what it takes", "Name its inputs and their form, such as 'a ticker symbol like AAPL'."),
    "returns": ("what it returns", "Name what comes back: 'Returns ...'."),
    "when": ("when to use it", "Add 'Use it when ...', in the words of a real request."),
    "limits": ("what it cannot do", "Add 'Not for ...', with the nearest thing that it does not do."),
}

_MAX_TOOL_TOKENS = 1000
_MAX_DESCRIPTION_LENGTH = 1024
_COMPOSITION_KEYWORDS = ("anyOf", "oneOf", "allOf")


class Finding(NamedTuple):
    """One lint finding. `tool` is empty if the finding applies to the whole tool list."""

    tool: str
    check: str
    message: str
    fix: str


def estimate_tool_tokens(tool: Tool) -> int:
    """Estimate the number of tokens that `tool` adds to every request."""
    return estimate_tokens(encode_json([tool.name, tool.description, tool.input_schema]))


def check_tool(tool: Tool, strict: bool) -> Iterator[tuple[str, str, str]]:
    """Yield `(check, message, fix)` for each finding that involves only `tool`."""
    yield from _check_description(tool, strict)
    yield from _check_parameter_descriptions(tool)
    yield from _check_enums(tool)
    yield from _check_provider_limits(tool)
    if (token_count := estimate_tool_tokens(tool)) > _MAX_TOOL_TOKENS:
        yield (
            "tokens",
            f"It adds about {token_count:,} tokens to every request.",
            "Remove text that does not affect tool selection.",
        )


def check_tool_list(tools: dict[str, Tool]) -> Iterator[Finding]:
    """Yield the findings that involve several tools. `tools` is keyed by registered name."""
    registered_names = {tool.name: name for name, tool in tools.items()}
    similar_names: dict[str, list[str]] = {}
    for pair in find_similar_tools(list(tools.values())):
        if not pair.has_cross_reference:
            similar_names.setdefault(pair.second, []).append(pair.first)
    for name, other_names in similar_names.items():
        message = (
            f"Its description is similar to that of {join_truncated(other_names)}, "
            "and neither mentions the other."
        )
        yield Finding(
            registered_names[name],
            "lookalike",
            message,
            f"Say how they differ: 'For ..., use {other_names[0]}.'",
        )
    if len(tools) > MAX_TOOLS:
        message = f"There are {len(tools):,} tools, and OpenAI accepts at most {MAX_TOOLS} per request."
        yield Finding("", "provider", message, "Set top_k to send only the most relevant tools.")


def _check_description(tool: Tool, strict: bool) -> Iterator[tuple[str, str, str]]:
    if not tool.description.strip():
        yield "missing", "It has no description.", "Say what it does, takes and returns, and when to use it."
    elif is_supported_language(tool.description):
        if is_vague_description := is_vague(tool):
            yield (
                "vague",
                "The description has too few specific terms.",
                "Name the entities that users ask about.",
            )
        # A specific description rarely needs all four topics, and a write action's result is implied.
        required_topics = set(TOPICS) if strict or is_vague_description else set()
        if not strict and classify_action(tool.description) in ("add", "change", "remove", "send"):
            required_topics.discard("returns")
        for check, is_covered in get_topic_coverage(tool).items():
            if check in required_topics and not is_covered:
                yield check, f"It does not say {TOPICS[check][0]}.", TOPICS[check][1]


def _check_parameter_descriptions(tool: Tool) -> Iterator[tuple[str, str, str]]:
    undescribed_paths = [
        path
        for path, subschemas in _iter_parameters(tool)
        if not any(
            _get_description(subschema) or "const" in subschema or "properties" in subschema
            for subschema in subschemas
        )
        and not _find_parameter_sentences(tool, path)
    ]
    if undescribed_paths:
        yield (
            "parameters",
            f"No description for {join_truncated(undescribed_paths)}.",
            "Give each one's meaning, form and an example.",
        )


def _check_enums(tool: Tool) -> Iterator[tuple[str, str, str]]:
    for path, subschemas in _iter_parameters(tool) if is_supported_language(tool.description) else ():
        is_constrained = any(
            subschema.keys() & {"enum", "const", "pattern", "format", "properties"}
            for subschema in subschemas
        )
        if is_constrained or any(subschema.get("type") in ("boolean", "object") for subschema in subschemas):
            continue
        text = "\n".join([*map(_get_description, subschemas), *_find_parameter_sentences(tool, path)])
        values = [value for value in find_enum_values(text) if value not in tool.parameters]
        is_numeric = any(subschema.get("type") in ("integer", "number") for subschema in subschemas)
        if len(values) > 1 and (not is_numeric or all(value.isdigit() for value in values)):
            message = f"{path} lists its values in prose only: {join_truncated(values)}."
            yield "enum", message, "If there are no others, add them as an enum, so that they are enforced."


def _check_provider_limits(tool: Tool) -> Iterator[tuple[str, str, str]]:
    if (wire_name := sanitize_name(tool.name)) != tool.name:
        message = "OpenAI accepts only names of up to 64 letters, digits, dashes and underscores."
        yield "provider", message, f"Rename it. Until then reachlab sends it as {wire_name!r}."
    if (length := len(tool.description)) > _MAX_DESCRIPTION_LENGTH:
        message = (
            f"The description has {length:,} characters; Azure OpenAI allows {_MAX_DESCRIPTION_LENGTH:,}."
        )
        yield "provider", message, "Move details into the parameters' descriptions."
    if keywords := [key for key in _COMPOSITION_KEYWORDS if key in tool.input_schema]:
        message = f"OpenAI and Anthropic reject {keywords[0]} at the root of a schema."
        yield "provider", message, "Put the alternatives inside a parameter, or split the tool."
    for path, subschemas in _iter_parameters(tool):
        if any(subschema.get("type") == "array" and "items" not in subschema for subschema in subschemas):
            yield (
                "provider",
                f"{path} is an array with no items, which OpenAI rejects.",
                "Add its items' type.",
            )


def _iter_parameters(tool: Tool) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each parameter's dotted path and subschemas. A shared definition is visited once."""
    visited_ids: set[int] = set()
    resolver, keywords = SchemaResolver(tool.input_schema), ("items", *_COMPOSITION_KEYWORDS)
    pending = [("", resolver.collect_subschemas(tool.input_schema, keywords))]
    for prefix, parent_schemas in pending:
        child_schemas = {}
        for subschema in parent_schemas:
            if (
                isinstance(properties := subschema.get("properties"), dict)
                and id(subschema) not in visited_ids
            ):
                visited_ids.add(id(subschema))
                child_schemas.update(properties)
        for name, schema in child_schemas.items():
            subschemas = resolver.collect_subschemas(schema, keywords)
            pending.append((f"{prefix}{name}.", subschemas))
            yield prefix + name, subschemas


def _get_description(subschema: dict[str, Any]) -> str:
    return str(subschema.get("description") or "").strip()


def _find_parameter_sentences(tool: Tool, path: str) -> list[str]:
    """Return the sentences of the tool's description that mention the parameter at `path`."""
    if (name := path.rpartition(".")[2]) not in tool.description:
        return []
    name = re.escape(name)
    mention_pattern = re.compile(
        rf"[`'\"]{name}[`'\"]|^\W*{name} ?[:：(]"
        rf"|\b{name} ?(?:parameter|argument|must be|can be|is one of|参数)",
        re.ASCII,
    )
    return list(filter(mention_pattern.search, split_sentences(tool.description)))
