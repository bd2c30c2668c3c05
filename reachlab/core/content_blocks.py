"""Format results that contain MCP content blocks or bytes as text for a model, without Base64."""

import json
import re
from dataclasses import dataclass
from typing import Any

from reachlab.core.jsonable import dump_json

Block = dict[str, Any]
_BINARY_HINT = re.compile(r'"(?:type":"(?:image|audio|resource)"|base64":")')


@dataclass(frozen=True, slots=True)
class ValueWithContent:
    """An MCP tool's structured result, and the content blocks that do not merely repeat it."""

    value: Any
    content: list[Block]


def format_model_text(encoded: str, content: list[Block] | None = None, handle: str | None = None) -> str:
    """Return the text of `content`, followed by that of the JSON `encoded`, whose handle is `handle`.

    >>> format_model_text('{"count":0}', [{"type": "image", "mimeType": "image/png", "data": "AAEC"}])
    '[image/png: 3 bytes of binary data, not shown]\\n{"count":0}'
    """
    if encoded.startswith('"'):
        text = str(json.loads(encoded))
    elif not _BINARY_HINT.search(encoded):
        text = encoded
    else:
        value = omit_binary_data(json.loads(encoded), handle)
        is_block_list = isinstance(value, list) and all(map(_is_block, value))
        text = "\n".join(map(_format_block, value)) if is_block_list else dump_json(value)
    return f"{format_blocks(content)}\n{text}" if content else text


def format_blocks(blocks: list[Block]) -> str:
    """Return the text of each of `blocks`, or a placeholder for its binary data."""
    return "\n".join(map(_format_block, omit_binary_data(blocks)))


def omit_binary_data(value: Any, handle: str | None = None) -> Any:
    """Return the JSON `value` with a placeholder for each Base64 string of a content block or of bytes."""

    def omit_in_child(key: str | int, child: Any) -> Any:
        token = str(key).replace("~", "~0").replace("/", "~1")
        return omit_binary_data(child, handle and f"{handle}/{token}")

    match value:
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(media_type)}:
            return value | {"data": _format_placeholder(data, media_type, handle and f"{handle}/data")}
        case {"type": "resource", "resource": {"blob": str(data), "uri": _}}:
            resource, blob_handle = value["resource"], handle and f"{handle}/resource/blob"
            placeholder = _format_placeholder(data, resource.get("mimeType"), blob_handle)
            return value | {"resource": {**resource, "blob": placeholder}}
        case {"base64": str(data)} if len(value) == 1:
            return {"base64": _format_placeholder(data, None, handle and f"{handle}/base64")}
        case dict():
            return {key: omit_in_child(key, child) for key, child in value.items()}
        case list():
            return [omit_in_child(index, child) for index, child in enumerate(value)]
    return value


def _format_placeholder(data: str, media_type: str | None, handle: str | None) -> str:
    size = f"{len(data.rstrip('=')) * 3 // 4:,} bytes of binary data, not shown"
    hint = f". To give it to a tool as Base64, pass {handle}" if handle else ""
    return f"[{media_type}: {size}{hint}]" if media_type else f"[{size}{hint}]"


def _is_block(value: Any) -> bool:
    """Return whether `value` is a content block. Look-alike data with other fields is not."""
    return (
        isinstance(value, dict)
        and value.get("type") in ("text", "image", "audio", "resource", "resource_link")
        and (
            value["type"] == "resource_link"
            or value.keys() <= {"type", "text", "data", "mimeType", "resource", "annotations", "_meta"}
        )
    )


def _format_block(block: Block) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio", "data": str(placeholder), "mimeType": str()}:
            return placeholder
        case {"type": "resource", "resource": {"uri": uri, "text": text} | {"uri": uri, "blob": text}}:
            return f"Resource {uri}:\n{text}"
    return dump_json({key: value for key, value in block.items() if key not in ("icons", "_meta")})
