"""The configuration sent to a WASM worker, and the encoding of a guest's input and output."""

import base64
import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

from reachlab.core.errors import ToolError
from reachlab.core.jsonable import to_json
from reachlab.executors.errors import ArgumentError

DataFormat = Literal["json", "msgpack", "text", "bytes"]


class GuestConfig(NamedTuple):
    """A WASM tool's options and grants, fully resolved."""

    module: bytes
    function: str | None
    input: DataFormat
    output: DataFormat
    batch: bool
    memory_mb: int
    mounts: list[tuple[str, str, bool]]
    """The name, resolved path and writability of each mount."""
    environment: dict[str, str]
    host_functions: dict[str, str]
    spec_directory: Path


def encode_value(value: Any, data_format: DataFormat) -> bytes:
    """Encode `value` as guest input. JSON has no binary type, so the `bytes` format takes Base64.

    >>> encode_value({"n": 1}, "json"), encode_value("hi", "text"), encode_value("AP8=", "bytes")
    (b'{"n":1}', b'hi', b'\\x00\\xff')
    """
    if data_format == "json":
        return to_json(value)[1].encode()
    try:
        if data_format == "msgpack":
            import msgpack

            return bytes(msgpack.packb(value))
        return (
            str.encode(value)
            if data_format == "text"
            else base64.b64decode("".join(str.split(value)), validate=True)
        )
    except (TypeError, ValueError, OverflowError) as error:
        expected = {
            "text": "a string",
            "bytes": "a string in Base64",
            "msgpack": "serializable as MessagePack",
        }
        raise ArgumentError(f"The input must be {expected[data_format]}: {error}.") from None


def decode_value(data: bytearray, data_format: DataFormat) -> Any:
    """Decode the guest output `data` as `data_format`."""
    if data_format == "bytes":
        return base64.b64encode(data).decode()
    try:
        if data_format == "msgpack":
            import msgpack

            return msgpack.unpackb(data, strict_map_key=False)
        return data.decode() if data_format == "text" else json.loads(data)
    except ValueError as error:
        raise ToolError(f"The module's output is not {data_format} ({error}): {bytes(data[:80])!r}") from None
