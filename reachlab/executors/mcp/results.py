"""Convert the result of MCP's `tools/call` to a tool's value or error."""

import json
from contextlib import suppress
from typing import Any

from mcp import MCPError
from mcp_types import CallToolResult, TextContent

from reachlab.core.content_blocks import Block, ValueWithContent, format_blocks, omit_binary_data
from reachlab.core.errors import ToolError
from reachlab.core.jsonable import dump_json

_NOT_JSON = object()


def convert_result(result: CallToolResult) -> Any:
    """Return the structured content, or else the text or the content blocks. Raise `ToolError` if it failed.

    Blocks that add to the structured content are returned with it, as a `ValueWithContent`.
    """
    structured = result.structured_content
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if result.is_error:
        raise ToolError(_format_error(result, texts))
    if structured is None:
        return "\n".join(texts) if len(texts) == len(result.content) else _dump_blocks(result.content)
    # Servers wrap a non-object value as {"result": ...}, and send it unwrapped in the text block.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    is_wrapped = is_wrapped and structured not in map(_parse_json, texts)
    value = structured["result"] if is_wrapped else structured
    extra_blocks = _dump_blocks(_remove_copies(result.content, value))
    return ValueWithContent(value, extra_blocks) if extra_blocks else value


def convert_protocol_error(error: MCPError) -> ToolError:
    """Return a JSON-RPC error's code, message and data as a `ToolError`."""
    details = "" if error.error.data in (None, "", {}) else f" {dump_json(error.error.data)[:2000]}"
    return ToolError(f"The server returned error {error.code}: {error.error.message[:2000]}{details}")


def _remove_copies(blocks: list[Any], value: Any) -> list[Any]:
    """Return `blocks` without the text that repeats `value`. An SDK sends a list as one block per item."""
    if isinstance(value, list):
        items = _flatten_list(value)
        if len(items) == len(blocks) and all(map(_is_copy, blocks, items, strict=True)):
            return []
    fields = [field for field in value.values() if isinstance(field, str)] if isinstance(value, dict) else []
    return [
        block
        for block in blocks
        if not (_is_copy(block, value) or (isinstance(block, TextContent) and block.text in fields))
    ]


def _flatten_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [item for child in value for item in _flatten_list(child)]
    return [] if value is None else [value]


def _is_copy(block: Any, value: Any) -> bool:
    return isinstance(block, TextContent) and (block.text == value or _parse_json(block.text) == value)


def _parse_json(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return _NOT_JSON


def _dump_blocks(blocks: list[Any]) -> list[Block]:
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]


def _format_error(result: CallToolResult, texts: list[str]) -> str:
    parts = [format_blocks(_dump_blocks(result.content))]
    structured = result.structured_content
    if structured not in (None, {}) and structured not in map(_parse_json, texts):
        parts.append(dump_json(omit_binary_data(structured)))
    return "\n".join(filter(None, parts)) or "The tool failed with no error message."
