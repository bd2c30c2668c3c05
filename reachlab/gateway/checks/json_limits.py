"""Encode arguments and results as JSON, within the gateway's size and depth limits."""

from typing import Any

from reachlab.core.jsonable import NotJSONError, to_json
from reachlab.executors.errors import MAX_RESULT_BYTES
from reachlab.gateway.call import CallError

MAX_ARGUMENT_BYTES = MAX_RESULT_BYTES
"""Equal to the result limit, so that any handle can be used as an argument."""
MAX_DEPTH = 64


def encode_arguments(arguments: Any) -> tuple[Any, str]:
    """Return a copy of `arguments` as JSON values, and its text. A non-JSON value raises `CallError`."""
    try:
        json_value, text, _ = to_json(arguments, strict=True)
    except NotJSONError as error:
        message = f"{error.field or 'arguments'}: JSON cannot represent {error.description}."
        raise CallError("invalid", "json", message, field=error.field or None) from None
    if len(text) > MAX_DEPTH * 2:
        if _exceeds_size(text, MAX_ARGUMENT_BYTES):
            raise build_size_error()
        if _exceeds_depth(json_value, MAX_DEPTH):
            raise CallError("invalid", "size", f"The arguments are nested more than {MAX_DEPTH} deep.")
    return json_value, text


def encode_result(value: Any) -> tuple[Any, str, bool]:
    """Like `to_json`, but a result over `MAX_RESULT_BYTES` raises `CallError`."""
    encoded = to_json(value)
    if _exceeds_size(encoded[1], MAX_RESULT_BYTES):
        message = f"The tool ran, but its result is over the limit of {MAX_RESULT_BYTES >> 20} MiB."
        raise CallError("error", "size", f"{message} Request less data, or write it to a file.")
    return encoded


def build_size_error() -> CallError:
    """Build the error for arguments over `MAX_ARGUMENT_BYTES`."""
    return CallError(
        "invalid", "size", f"The arguments are over the limit of {MAX_ARGUMENT_BYTES >> 20} MiB."
    )


def _exceeds_size(text: str, max_bytes: int) -> bool:
    return len(text) > max_bytes // 4 and len(text.encode()) > max_bytes


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        if not level:
            break
        children = (
            container.values() if type(container) is dict else container
            for container in level
            if type(container) in (dict, list)
        )
        level = [item for items in children for item in items if type(item) in (dict, list)]
    return bool(level)
