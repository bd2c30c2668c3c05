"""Convert tools and results to MCP's wire format."""

import json
from contextlib import suppress
from typing import Any

from mcp_types import ContentBlock, ToolAnnotations
from pydantic import TypeAdapter, ValidationError

from reachlab.core.content_blocks import format_model_text
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.gateway.result_handles import format_result_text

META_KEY = "reachlab/call"
_BLOCKS_ADAPTER = TypeAdapter(list[ContentBlock])
_BOOLEAN_SCHEMAS: dict[bool, dict[str, Any]] = {True: {}, False: {"not": {}}}


def build_tool_definition(tool: Tool) -> dict[str, Any]:
    """Build `tool`'s entry in `tools/list`. Its executor and gateway settings are not exposed."""
    definition = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": _normalize_object_schema(tool.input_schema),
    }
    if tool.title is not None:
        definition["title"] = tool.title
    # A tool with `task=True` may return a task status, which would not match its output schema.
    if tool.output_schema and tool.output_schema.get("type") == "object" and not tool.settings.task:
        definition["outputSchema"] = _normalize_object_schema(tool.output_schema)
    hints = {"readOnlyHint": tool.settings.read_only or None, "idempotentHint": tool.settings.idempotent}
    with suppress(ValidationError):  # One tool's invalid annotations must not fail the whole list.
        annotations = ToolAnnotations.model_validate(hints | tool.annotations)
        if annotation_fields := annotations.model_dump(by_alias=True, exclude_none=True):
            definition["annotations"] = annotation_fields
    return definition


def build_call_result(result: Result) -> dict[str, Any]:
    """Build the result of `tools/call`. Any status but `ok` sets `isError`, with text for the model."""
    metadata: dict[str, Any] = {"status": result.status, "id": result.id}
    if result.ticket:
        metadata["ticket"] = result.ticket
    if result.retry_after:
        metadata["retry_after"] = result.retry_after
    if not result.ok:
        text = format_pending_message(result) if result.status == "pending" else format_result_text(result)
        return {
            "resultType": "complete",
            "isError": True,
            "content": [_build_text_block(text)],
            "_meta": {META_KEY: metadata},
        }
    response = build_content(result.encoded or "null")
    if result.content:
        value = json.loads(result.encoded or "null")
        response.setdefault("structuredContent", value if isinstance(value, dict) else {"result": value})
        response["content"] = [*result.content, *response["content"]]
    replay_note = (
        result.replayed and "This is the outcome of the same call, made earlier. It did not run again."
    )
    response["content"] += [
        _build_text_block(f"[{note}]") for note in (result.fallback, result.note, replay_note) if note
    ]
    response["_meta"] = {META_KEY: metadata}
    return response


def format_pending_message(result: Result) -> str:
    """Format the text that the model receives for a call that is pending approval."""
    return (
        f"Pending (ticket {result.ticket}): {result.error} It has not run. To get its outcome, make the same "
        "call again with the same arguments: that opens no second ticket, and it runs only once."
    )


def build_content(encoded: str) -> dict[str, Any]:
    """Convert the JSON text `encoded` to MCP content. Content blocks, such as images, pass through.

    >>> build_content("[1,2]")["structuredContent"]
    {'result': [1, 2]}
    """
    value = json.loads(encoded)
    response: dict[str, Any] = {"resultType": "complete", "isError": False}
    if isinstance(value, str):
        response["content"] = [_build_text_block(value)]
    elif _are_content_blocks(blocks := value if isinstance(value, list) else [value]):
        response["content"] = blocks
    elif isinstance(value, dict) and _is_call_tool_result(value):
        response.update(value)
    else:
        response["content"] = [_build_text_block(format_model_text(encoded))]
        response["structuredContent"] = value if isinstance(value, dict) else {"result": value}
    return response


def _is_call_tool_result(value: dict[str, Any]) -> bool:
    if value.keys() != {"content", "structuredContent"} or not isinstance(value["structuredContent"], dict):
        return False
    return isinstance(value["content"], list) and _are_content_blocks(value["content"])


def _are_content_blocks(values: list[Any]) -> bool:
    """Return whether `values` round-trip as content blocks. Look-alike data would lose extra fields."""
    if not values or not all(isinstance(value, dict) and "type" in value for value in values):
        return False
    try:
        blocks = _BLOCKS_ADAPTER.validate_python(values, by_name=False)
    except ValidationError:
        return False
    return bool(_BLOCKS_ADAPTER.dump_python(blocks, mode="json", by_alias=True, exclude_unset=True) == values)


def _normalize_object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """MCP requires `type: object` at the root and, before revision 2026, no boolean property schemas."""
    schema = {**schema, "type": "object"}
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {
            name: _BOOLEAN_SCHEMAS[subschema] if isinstance(subschema, bool) else subschema
            for name, subschema in properties.items()
        }
    return schema


def _build_text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
