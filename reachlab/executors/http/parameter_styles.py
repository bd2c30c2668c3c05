"""Serialize path, query, header and cookie parameters in OpenAPI's styles."""

import re
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import quote, unquote

from pydantic import Field

from reachlab.core.jsonable import dump_json
from reachlab.core.record import Record
from reachlab.executors.errors import ArgumentError
from reachlab.executors.options import format_value

FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
MULTIPART_CONTENT_TYPE = "multipart/form-data"
HEADER_NAME_PATTERN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
RESERVED_HEADERS = {"host", "content-length", "content-type", "transfer-encoding", "connection", "cookie"}
"""Headers that control routing and message framing. An argument must not set them."""

Style = Literal["simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject", "json"]
SlashPolicy = Literal["refuse", "encode", "keep"]
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_MAX_DECODE_PASSES = 4


class HttpParameter(Record):
    """The location of an argument in the request, and its serialization style."""

    location: Literal["path", "query", "header", "cookie", "body"] = Field(alias="in")
    name: str | None = None
    """The name in the request, if it differs from the argument's name."""
    style: Style | None = None
    explode: bool | None = None
    slashes: SlashPolicy | None = None
    """How a slash in a path value is handled."""
    content_type: str | None = None
    """The content type of this part of a multipart body."""


@lru_cache(maxsize=256)
def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def percent_encode(value: Any) -> str:
    text = format_value(value)
    return text if text.isalnum() and text.isascii() else quote(text, safe="")


def serialize_pairs(name: str, value: Any, parameter: HttpParameter) -> list[str]:
    """Return the `name=value` pairs for a query, a form or a cookie.

    >>> serialize_pairs("tag", ["a b", "c"], HttpParameter.parse_fields({"in": "query"}, ""))
    ['tag=a%20b', 'tag=c']
    """
    style, key = parameter.style or "form", percent_encode(name)
    if style == "json":
        return [f"{key}={percent_encode(dump_json(value))}"]
    if value is None:
        return []
    if not isinstance(value, list | dict):
        return [f"{key}={percent_encode(value)}"]
    if style == "deepObject":
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return [
            pair for subkey, item in entries for pair in serialize_pairs(f"{name}[{subkey}]", item, parameter)
        ]
    if not (style == "form" if parameter.explode is None else parameter.explode):
        return (
            [f"{key}={_DELIMITERS.get(style, ',').join(map(percent_encode, _flatten_items(value)))}"]
            if value
            else []
        )
    if isinstance(value, dict):
        return [pair for subkey, item in value.items() for pair in serialize_pairs(subkey, item, parameter)]
    return [f"{key}={percent_encode(item)}" for item in value]


def serialize_header_value(value: Any, parameter: HttpParameter) -> str:
    if parameter.style == "json" or not isinstance(value, list | dict):
        return dump_json(value) if parameter.style == "json" else format_value(value)
    if isinstance(value, dict) and parameter.explode:
        return ",".join(f"{key}={format_value(item)}" for key, item in value.items())
    return ",".join(map(format_value, _flatten_items(value)))


def serialize_path_value(argument: str, value: Any, parameter: HttpParameter, slashes: SlashPolicy) -> str:
    """Serialize a path parameter. Raise `ArgumentError` if `value` allows path traversal.

    >>> matrix = HttpParameter.parse_fields({"in": "path", "style": "matrix", "explode": True}, "")
    >>> serialize_path_value("id", [3, 4], matrix, "refuse")
    ';id=3;id=4'
    """
    slashes, name = parameter.slashes or slashes, percent_encode(parameter.name or argument)
    value = dump_json(value) if parameter.style == "json" else value
    texts = [
        format_value(item) for item in (_flatten_items(value) if isinstance(value, list | dict) else [value])
    ]
    for text in texts or [""]:
        _validate_path_value(argument, text, slashes)
    items = [quote(text, safe="/" if slashes == "keep" else "") for text in texts]
    is_exploded_object = isinstance(value, dict) and parameter.explode
    if is_exploded_object:
        items = [f"{key}={item}" for key, item in zip(items[::2], items[1::2], strict=True)]
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(items)
    if parameter.style == "matrix":
        prefix = ";" if is_exploded_object else f";{name}="
        return prefix + (prefix if parameter.explode else ",").join(items)
    return ",".join(items)


def _validate_path_value(argument: str, text: str, slashes: SlashPolicy) -> None:
    # Each proxy and server decodes the path before routing, and some strip the text after a semicolon.
    for _ in range(_MAX_DECODE_PASSES):
        text = unquote(text)
    segments = re.split(r"[/\\]", text)
    if "\0" in text or any(not segment.partition(";")[0].strip(". \t\r\n") for segment in segments):
        raise ArgumentError(f"{argument}: an empty value, '.' or '..' would change the request path.")
    if len(segments) > 1 and slashes == "refuse":
        raise ArgumentError(
            f"{argument}: a slash could change the request path. The tool's `slashes` option can allow it."
        )


def _flatten_items(value: list[Any] | dict[str, Any]) -> list[Any]:
    return [item for pair in value.items() for item in pair] if isinstance(value, dict) else value
