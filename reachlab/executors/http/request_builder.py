"""Build an HTTP request from a tool's options and a call's arguments."""

import base64
import binascii
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl, quote

from aiohttp import FormData
from pydantic import Field, field_validator
from yarl import URL

from reachlab.core.errors import InputError, MissingDependencyError, ToolError, format_unknown_name
from reachlab.core.jsonable import dump_json
from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.environment import Environment
from reachlab.executors.errors import ArgumentError
from reachlab.executors.http.parameter_styles import (
    FORM_CONTENT_TYPE,
    HEADER_NAME_PATTERN,
    MULTIPART_CONTENT_TYPE,
    RESERVED_HEADERS,
    HttpParameter,
    SlashPolicy,
    is_json,
    percent_encode,
    serialize_header_value,
    serialize_pairs,
    serialize_path_value,
)
from reachlab.executors.options import format_location, format_value, restore_placeholder

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\"]+)\}")
_URL_PREFIX = re.compile(r"/|(https?://|\$\{)[^/]*/|\$\{[^}]*\}[^/]*/", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_PATH_SAFE_CHARACTERS = "/%:@!$&'()*+,;=[]"


class HttpOptions(Record):
    """An `http` executor's options."""

    kind: str
    url: str
    method: str = Field(default="GET", pattern=r"^[A-Za-z]+$")
    query: dict[str, str] = {}  # noqa: RUF012
    headers: dict[str, str] = {}  # noqa: RUF012
    cookies: dict[str, str] = {}  # noqa: RUF012
    basic_auth: str | None = None
    parameters: dict[str, HttpParameter] = {}  # noqa: RUF012
    body: str | None = None
    """The name of the argument that is sent as the entire body."""
    body_required: bool = False
    content_type: str = "application/json"
    slashes: SlashPolicy = "refuse"
    redirects: Literal["same_origin", "anywhere"] = "same_origin"
    lacks: tuple[str, ...] = ()
    """Security schemes that have no credential. A 401 or 403 error names the first one."""

    @field_validator("query", "headers", "cookies", mode="before")
    @classmethod
    def _coerce_to_strings(cls, mapping: Any) -> Any:
        return (
            {name: format_value(restore_placeholder(value)) for name, value in mapping.items()}
            if isinstance(mapping, dict)
            else mapping
        )


@dataclass(slots=True)
class HttpRequest:
    method: str
    url: URL
    headers: dict[str, str]
    body_factory: Callable[[], bytes | FormData] | None
    """Creates a new body for each redirect, since a `FormData` can be sent only once."""


class RequestTemplate:
    """Builds a tool's requests. The host and header names come from its definition, never an argument."""

    def __init__(self, options: HttpOptions, tool: Tool, environment: Environment) -> None:
        self._options, self._environment = options, environment
        self._location = format_location(tool)
        self._schemas = {
            key: schema if isinstance(schema, dict) else {} for key, schema in tool.parameters.items()
        }
        self.method = options.method.upper()
        base_url, _, query = options.url.partition("#")[0].partition("?")
        # `_PLACEHOLDER.split` returns literal text at even indexes and argument names at odd indexes.
        self._url_parts = _PLACEHOLDER.split(base_url)
        self._base_parts = re.split(r"(?<=\})(?=/)|$", self._url_parts[0], maxsplit=1)
        fixed_pairs = {
            "query": [*parse_qsl(query, keep_blank_values=True), *options.query.items()],
            "header": list(options.headers.items()),
            "cookie": list(options.cookies.items()),
        }
        self._fixed_fields = [
            (location, name, _PLACEHOLDER.split(text))
            for location, pairs in fixed_pairs.items()
            for name, text in pairs
        ]
        self._reserved_names = {
            percent_encode(name) for location, name, _ in self._fixed_fields if location != "header"
        }
        templated_names = {name for _, _, parts in self._fixed_fields for name in parts[1::2]}
        default_location = "query" if options.body or self.method in ("GET", "HEAD", "DELETE") else "body"
        self._parameters = {
            name: HttpParameter.model_validate(
                {"in": "path" if name in self._url_parts[1::2] else default_location}
            )
            for name in self._schemas
            if name in self._url_parts[1::2]
            or name not in {*templated_names, options.body, *options.parameters}
        } | options.parameters
        # The server applies the defaults of `options.parameters`: one sent in a PATCH would overwrite data.
        self._defaults = {
            name: schema["default"]
            for name, schema in self._schemas.items()
            if "default" in schema and (name not in options.parameters or name in self._url_parts[1::2])
        }
        self._validate_options(
            {*templated_names, *self._url_parts[1::2], *options.parameters, *filter(None, [options.body])}
        )

    def build_request(self, arguments: dict[str, Any]) -> HttpRequest:
        """Return the request for a call with `arguments`."""
        for name in arguments.keys() - self._schemas.keys():
            raise ArgumentError(format_unknown_name("parameter", name, self._schemas))
        values = self._defaults | arguments
        pairs: dict[str, list[str]] = {"query": [], "cookie": []}
        headers: dict[str, str] = {}
        fields: list[tuple[str, Any, str]] = []
        for argument, value in values.items():
            if (parameter := self._parameters.get(argument)) is None or parameter.location == "path":
                continue
            name = parameter.name or argument
            if parameter.location == "body":
                fields.append((name, value, argument))
            elif parameter.location != "header":
                pairs[parameter.location] += self._serialize_argument(argument, value, parameter)
            elif value is not None:
                headers[name] = _validate_header_value(argument, serialize_header_value(value, parameter))
        self._add_fixed_fields(values, pairs, headers)
        body = self._build_body_factory(values, fields)
        if body and not self._options.content_type.startswith(MULTIPART_CONTENT_TYPE):
            headers = {"Content-Type": self._options.content_type} | headers
        return HttpRequest(self.method, self._build_url(values, pairs["query"]), headers, body)

    def _validate_options(self, used_names: set[str]) -> None:
        for name in sorted(used_names - self._schemas.keys()):
            raise InputError(f"{self._location}: {format_unknown_name('parameter', name, self._schemas)}")
        if not _URL_PREFIX.match(self._url_parts[0] + ("" if self._url_parts[1:] else "/")):
            raise InputError(
                f"{self._location}: url must start with http://, https:// or ${{VARIABLE}}, "
                "and a placeholder is allowed only after the host and its slash."
            )
        argument_headers = [
            parameter.name or name
            for name, parameter in self._parameters.items()
            if parameter.location == "header"
        ]
        argument_headers += [
            name for location, name, parts in self._fixed_fields if location == "header" and parts[1:]
        ]
        for name in (*argument_headers, *self._options.headers):
            if not HEADER_NAME_PATTERN.fullmatch(name) or (
                name in argument_headers and name.lower() in RESERVED_HEADERS
            ):
                raise InputError(
                    f"{self._location}: the header {name!r} cannot be set: its name is invalid or reserved."
                )
        for name, parameter in self._parameters.items():
            if (parameter.location == "path") != (name in self._url_parts[1::2]):
                raise InputError(
                    f"{self._location}: {name!r} must be both `in: path` and in the url, or neither."
                )

    def _serialize_argument(self, argument: str, value: Any, parameter: HttpParameter) -> list[str]:
        pairs = serialize_pairs(parameter.name or argument, value, parameter)
        # Its keys become parameter names, which must not override the tool's own.
        if isinstance(value, dict):
            other_names = (other.name or name for name, other in self._parameters.items() if name != argument)
            reserved_names = self._reserved_names | {*map(percent_encode, other_names), "_method"}
            for name in reserved_names.intersection(pair.partition("=")[0] for pair in pairs):
                raise ArgumentError(f"{argument}: the key {name!r} is reserved for another parameter.")
        return pairs

    def _add_fixed_fields(
        self, values: dict[str, Any], pairs: dict[str, list[str]], headers: dict[str, str]
    ) -> None:
        for location, name, parts in self._fixed_fields:
            if any(values.get(argument) is None for argument in parts[1::2]):
                continue
            if location == "query" and parts[::2] == ["", ""]:
                pairs[location] += self._serialize_argument(
                    parts[1], values[parts[1]], _QUERY_PARAMETER.model_copy(update={"name": name})
                )
                continue
            texts = [
                format_value(values[part])
                if index % 2
                else self._environment.expand_variables(part, "" if parts[1:] else name, is_secret=True)
                for index, part in enumerate(parts)
            ]
            if location == "header":
                headers[name] = _validate_header_value(parts[1] if parts[1:] else name, "".join(texts))
            # Send a session cookie unencoded, as the server set it.
            elif location == "cookie" and not parts[1:]:
                pairs[location].append(f"{name}={_validate_header_value(name, texts[0])}")
            else:
                pairs[location].append(f"{percent_encode(name)}={percent_encode(''.join(texts))}")
        if pairs["cookie"]:
            headers["Cookie"] = "; ".join(pairs["cookie"])
        if self._options.basic_auth:
            credentials = self._environment.expand_variables(self._options.basic_auth, is_secret=True)
            token = base64.b64encode(credentials.encode()).decode()
            self._environment.add_secret(token)
            self._environment.add_secret(credentials.partition(":")[2])
            headers["Authorization"] = f"Basic {token}"

    def _build_url(self, values: dict[str, Any], query: list[str]) -> URL:
        base, path = map(self._environment.expand_variables, self._base_parts)
        # A base URL is often stored with a trailing slash.
        url = _encode_base_url(base.rstrip("/") + path if path else base)
        for argument, suffix in zip(self._url_parts[1::2], self._url_parts[2::2], strict=True):
            url += serialize_path_value(
                argument, values.get(argument), self._parameters[argument], self._options.slashes
            )
            url += quote(self._environment.expand_variables(suffix), safe=_PATH_SAFE_CHARACTERS)
        return URL(f"{url}?{'&'.join(query)}" if query else url, encoded=True)

    def _build_body_factory(
        self, values: dict[str, Any], fields: list[tuple[str, Any, str]]
    ) -> Callable[[], bytes | FormData] | None:
        options, body_argument = self._options, self._options.body
        if body_argument not in values if body_argument else not (fields or options.body_required):
            return None
        value = values[body_argument] if body_argument else {name: item for name, item, _ in fields}
        if is_json(options.content_type):
            return dump_json(value).encode
        if not isinstance(value, dict):
            data = _convert_content(body_argument or "", value, self._schemas[body_argument or ""])
            return data.encode if isinstance(data, str) else lambda: data
        if body_argument:
            fields = [(name, item, "") for name, item in value.items()]
        if options.content_type.startswith(MULTIPART_CONTENT_TYPE):
            return lambda: self._build_multipart_form(fields)
        if not options.content_type.startswith(FORM_CONTENT_TYPE):
            raise ArgumentError(
                f"{body_argument or 'arguments'}: pass the {options.content_type} body as text."
            )
        pair_lists = (
            serialize_pairs(name, item, self._parameters.get(key, _QUERY_PARAMETER))
            for name, item, key in fields
        )
        return "&".join(pair for pairs in pair_lists for pair in pairs).encode

    def _build_multipart_form(self, fields: list[tuple[str, Any, str]]) -> FormData:
        form = FormData(default_to_multipart=True)
        body_properties = self._schemas.get(self._options.body or "", {}).get("properties", {})
        for name, value, argument in fields:
            schema = self._schemas[argument] if argument else body_properties.get(name, {})
            declared_type = self._parameters.get(argument, _QUERY_PARAMETER).content_type
            for item in value if isinstance(value, list) else [] if value is None else [value]:
                data = _convert_content(argument or name, item, schema.get("items", schema))
                content_type = declared_type or ("application/json" if isinstance(item, dict) else None)
                filename = name if isinstance(data, bytes) else None
                form.add_field(
                    _validate_header_value(name, name), data, content_type=content_type, filename=filename
                )
        return form


_QUERY_PARAMETER = HttpParameter.model_validate({"in": "query"})


@lru_cache(maxsize=4096)
def _encode_base_url(base_url: str) -> str:
    """Validate and percent-encode the literal prefix of a URL."""
    if not (match := re.fullmatch(r"(https?://[^/?#]+)(/[^?#]*)?", base_url, re.IGNORECASE)):
        raise MissingDependencyError(
            "The tool has no URL of the form https://host/path. Set an absolute url, or for an "
            "OpenAPI document, load it with base_url."
        )
    try:
        return f"{URL(match[1])}{quote(match[2] or '/', safe=_PATH_SAFE_CHARACTERS)}"
    except ValueError:
        raise ToolError("The host or port in the tool's url is not valid.") from None


def _convert_content(argument: str, value: Any, schema: Any) -> str | bytes:
    """Return `value` as text, or decode it from Base64 if `schema` has `format: binary`."""
    if not isinstance(schema, dict) or schema.get("format") != "binary":
        return format_value(value)
    try:
        return base64.b64decode("".join(format_value(value).split()), validate=True)
    except binascii.Error, ValueError:
        raise ArgumentError(f"{argument}: encode the bytes as Base64.") from None


def _validate_header_value(argument: str, text: str) -> str:
    if _CONTROL_CHARACTER.search(text):
        raise ArgumentError(f"{argument}: a header cannot contain a line break or a control character.")
    return text
