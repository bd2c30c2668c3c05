"""Build a tool for each operation in an OpenAPI 3 document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.listing import join_truncated
from reachlab.core.schema_references import Schema
from reachlab.core.tool import Tool
from reachlab.executors.http.parameter_styles import (
    FORM_CONTENT_TYPE,
    HEADER_NAME_PATTERN,
    MULTIPART_CONTENT_TYPE,
    RESERVED_HEADERS,
    HttpParameter,
    is_json,
)
from reachlab.sources.formats.documents import Document
from reachlab.sources.services.openapi_access import AccessResolver, OpenApiOptions, escape_variables
from reachlab.sources.services.openapi_references import ReferenceResolver
from reachlab.sources.services.openapi_schemas import SchemaConverter, is_plain_object
from reachlab.sources.services.options import make_unique_name
from reachlab.sources.tools.definitions import emit_source_warning
from reachlab.sources.tools.schemas import parse_boolean

MAX_TOOL_NODES = 10_000
MAX_DOCUMENT_NODES = 400_000
"""The maximum number of schema nodes that references expand to, per tool and per document."""

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_PATH_ITEM_KEYS = ("summary", "description", "servers", "parameters")
_IGNORED_HEADERS = RESERVED_HEADERS | {"accept", "authorization"}
_LOCATION_ORDER = {"path": 0, "query": 1, "header": 2, "cookie": 3}
_MAX_REPORTED_ERRORS = 3


def read_openapi(document: Document, api: OpenApiOptions) -> list[Tool]:
    """Return a tool for each operation in `document`. An invalid operation is skipped with a warning."""
    value = document.value if isinstance(document.value, dict) else {}
    if not (version := str(value.get("openapi", value.get("swagger", "")))):
        raise InputError(f"{document.name} is not an OpenAPI document: it has no `openapi` version.")
    if not version.startswith("3"):
        raise InputError(
            f"{document.name} is Swagger {version}, and only OpenAPI 3 is supported. "
            "Convert it first: npx swagger2openapi FILE -o openapi.yaml"
        )
    return _OpenApiReader(document, api, is_3_0=not re.match(r"3\.[1-9]", version)).read_tools()


@dataclass
class _OperationArguments:
    """One operation's arguments, and the request location of each."""

    options: dict[str, Any]
    properties: dict[str, Any] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)

    def add_argument(
        self, name: str, location: str, schema: Any, *, required: bool, serialization: Any = None
    ) -> str:
        """Add an argument and return its name, prefixed with `location` on a conflict, as in `body_id`."""
        safe_name = re.sub(r'[{}"?#/]', "_", name) if location == "path" else name
        argument = make_unique_name(
            f"{location}_{safe_name}" if safe_name in self.properties else safe_name, self.properties
        )
        self.properties[argument] = schema
        self.required += [argument] * required
        if serialization is not None:
            name_option = {"name": name} if argument != name else {}
            HttpParameter.parse_fields(
                serialization := {"in": location, **name_option, **serialization}, f"the parameter {name!r}"
            )
            self.options.setdefault("parameters", {})[argument] = serialization
        return argument


class _OpenApiReader:
    def __init__(self, document: Document, api: OpenApiOptions, *, is_3_0: bool) -> None:
        self._document, self._api = document, api
        self._references = ReferenceResolver(document)
        self._schemas = SchemaConverter(self._references, is_3_0=is_3_0)
        self._access = AccessResolver(document, self._references, api)
        self._errors: list[str] = []
        self._truncated_tools: list[str] = []

    def read_tools(self) -> list[Tool]:
        operations: dict[str, tuple[str, str, dict[str, Any]]] = {}
        for path, method, path_item in self._iter_operations():
            operations[make_unique_name(_get_operation_name(path, method, path_item[method]), operations)] = (
                path,
                method,
                path_item,
            )
        self._api.check_only(operations, self._document.name)
        selected = {name: operation for name, operation in operations.items() if self._api.is_selected(name)}
        limit = min(MAX_TOOL_NODES, MAX_DOCUMENT_NODES // max(len(selected), 1))
        tools = []
        for name, (path, method, path_item) in selected.items():
            try:
                tools.append(self._build_tool(name, path, method, path_item, limit))
            except (InputError, AttributeError, TypeError, LookupError, ValueError) as error:
                reason = error if isinstance(error, InputError) else f"it is not valid OpenAPI ({error})"
                self._errors.append(f"{method.upper()} {path}: {reason}")
        self._emit_warning("operations are skipped", self._errors)
        self._emit_warning("schemas accept more than they should", list(self._schemas.errors))
        self._emit_warning(
            f"tools' references were expanded only to {limit:,} schemas (set `only` to expand more)",
            self._truncated_tools,
        )
        return tools

    def _emit_warning(self, summary: str, errors: list[str]) -> None:
        if errors:
            details = join_truncated([error.rstrip(".?") for error in errors], _MAX_REPORTED_ERRORS, "; ")
            emit_source_warning(f"{self._document.name}: some {summary}: {details}.")

    def _iter_operations(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        if not isinstance(paths := self._document.value.get("paths"), dict) or not paths:
            raise InputError(f"{self._document.name} has no `paths`, so it defines no operations.")
        for path, path_item in paths.items():
            try:
                path_item = (
                    {}
                    if str(path).startswith("x-")
                    else self._references.resolve_mapping(path_item or {}, "a path")
                )
            except InputError as error:
                self._errors.append(f"{path}: {error}")
            else:
                path_item = {str(key).lower(): value for key, value in path_item.items()}
                for key in path_item:
                    if key in _METHODS:
                        yield str(path), key, path_item
                    elif key not in _PATH_ITEM_KEYS and not key.startswith("x-"):
                        self._errors.append(f"{path}: {format_unknown_name('method', key, _METHODS)}")

    def _build_tool(self, name: str, path: str, method: str, path_item: dict[str, Any], limit: int) -> Tool:
        operation = self._references.resolve_mapping(path_item[method], "it")
        arguments = _OperationArguments(self._access.build_executor_options(operation))
        path_arguments = self._add_parameters(arguments, path, path_item, operation)
        if "requestBody" in operation:
            self._add_body(arguments, self._references.resolve_mapping(operation["requestBody"], "its body"))
        arguments_schema = {
            "type": "object",
            "properties": arguments.properties,
            "additionalProperties": False,
        }
        arguments_schema |= {"required": arguments.required} if arguments.required else {}
        schema, is_truncated = self._schemas.build_standalone_schema(arguments_schema, limit)
        self._truncated_tools += [name] * is_truncated
        if re.search(r"[${%]", path.partition("?")[2]):
            raise InputError("a query string in a path cannot contain '$', '{' or '%'")
        path = re.sub(
            r"\{([^{}]+)\}", lambda match: f"{{{path_arguments[match[1]]}}}", path.partition("#")[0]
        )
        url = (
            self._access.resolve_base_url(operation, path_item)
            + "/"
            + escape_variables(path).removeprefix("/")
        )
        options = {key: value for key, value in arguments.options.items() if value}
        return Tool(
            name=self._api.prefix + name,
            description=_build_description(path, method, path_item, operation),
            input_schema=schema,
            settings=self._api.settings,
            executor={"kind": "http", "method": method.upper(), "url": url, **options},
            origin=self._document.path,
        )

    def _add_parameters(
        self, arguments: _OperationArguments, path: str, *owners: dict[str, Any]
    ) -> dict[str, str]:
        """Add the parameters of `owners`, and return the argument name of each placeholder in `path`."""
        path_arguments = dict.fromkeys(re.findall(r"\{([^{}]+)\}", path.partition("#")[0]), "")
        parameters = {("path", name): {"schema": {"type": "string"}} for name in path_arguments}
        names: dict[tuple[str, str], str] = {}
        for entry in (entry for owner in owners for entry in owner.get("parameters") or ()):
            parameter = self._references.resolve_mapping(entry, "a parameter")
            name, location = str(parameter.get("name") or ""), parameter.get("in")
            if not name or location not in _LOCATION_ORDER:
                raise InputError(
                    f"the parameter {name!r} needs a name, and `in` from {', '.join(_LOCATION_ORDER)}"
                )
            name = names.setdefault((location, name.lower() if location == "header" else name), name)
            parameters[location, name] = parameter
        options = arguments.options
        reserved = {("header", name.lower()) for name in (*options["headers"], *_IGNORED_HEADERS)}
        reserved |= {("query", name) for name in options["query"]} | {
            ("cookie", name) for name in options["cookies"]
        }
        for (location, name), parameter in sorted(
            parameters.items(), key=lambda entry: _LOCATION_ORDER[entry[0][0]]
        ):
            if (location, name.lower() if location == "header" else name) in reserved:
                continue
            if location == "header" and not HEADER_NAME_PATTERN.fullmatch(name):
                raise InputError(f"{name!r} is not a valid header name")
            if location != "path" or name in path_arguments:
                schema, serialization = _read_parameter(parameter, self._references)
                is_required = location == "path" or parse_boolean(parameter.get("required"))
                argument = arguments.add_argument(
                    name, location, schema, required=is_required, serialization=serialization
                )
                path_arguments |= {name: argument} if location == "path" else {}
        return path_arguments

    def _add_body(self, arguments: _OperationArguments, body: dict[str, Any]) -> None:
        if not (content := body.get("content")):
            return
        media_type = min(
            content,
            key=lambda content_type: (
                not is_json(content_type),
                FORM_CONTENT_TYPE not in content_type,
                MULTIPART_CONTENT_TYPE not in content_type,
            ),
        )
        media = self._references.resolve_mapping(content[media_type] or {}, "its body's media type")
        is_required = parse_boolean(body.get("required"))
        schema = media.get("schema") or {}
        resolved_schema = self._schemas.flatten_schema(schema)
        if "*" in media_type:
            is_binary = resolved_schema.get("format") == "binary"
            media_type = "application/octet-stream" if is_binary else "application/json"
        if not media_type.isprintable():
            raise InputError(f"{media_type!r} is not a media type")
        arguments.options["content_type"] = media_type
        is_structured = is_json(media_type) or media_type.startswith(
            (FORM_CONTENT_TYPE, MULTIPART_CONTENT_TYPE)
        )
        properties, required_names = resolved_schema.get("properties"), resolved_schema.get("required", [])
        if not (
            is_structured
            and properties
            and is_plain_object(resolved_schema)
            and properties.keys() >= {*required_names}
        ):
            if not is_structured and resolved_schema.get("type") != "string":
                schema = {"type": "string", "contentMediaType": media_type}
                schema |= {} if re.search("^text/|xml|yaml|json", media_type) else {"format": "binary"}
            arguments.options["body"] = arguments.add_argument(
                "body", "request", _annotate_schema(schema, body), required=is_required
            )
            return
        # Documents often omit `required` on a body whose fields are required.
        arguments.options["body_required"] = is_required or bool(required_names)
        for name, property_schema in properties.items():
            if not self._schemas.is_read_only(property_schema):
                if (
                    isinstance(property_schema, dict)
                    and "contentMediaType" in property_schema
                    and MULTIPART_CONTENT_TYPE in media_type
                ):
                    property_schema = (
                        property_schema
                        if "contentEncoding" in property_schema
                        else property_schema | {"format": "binary"}
                    )
                serialization = _read_encoding((media.get("encoding") or {}).get(name) or {}, media_type)
                arguments.add_argument(
                    str(name),
                    "body",
                    property_schema,
                    required=name in required_names,
                    serialization=serialization,
                )


def _read_parameter(
    parameter: dict[str, Any], references: ReferenceResolver
) -> tuple[Schema, dict[str, Any]]:
    """Return the schema and the serialization options of `parameter`."""
    schema, serialization = parameter.get("schema"), _get_style(parameter)
    if schema is None and parameter.get("content"):
        media_type, media = next(iter(parameter["content"].items()))
        schema = references.resolve_mapping(media or {}, "a parameter's media type").get("schema")
        serialization = {"style": "json"} if is_json(media_type) else {}
    if parameter.get("in") == "path" and (parameter.get("allowReserved") or parameter.get("x-multi-segment")):
        serialization["slashes"] = "keep"
    return _annotate_schema(schema, parameter), serialization


def _get_style(owner: dict[str, Any]) -> dict[str, Any]:
    return {key: owner[key] for key in ("style", "explode") if owner.get(key) is not None}


def _read_encoding(encoding: dict[str, Any], media_type: str) -> dict[str, Any]:
    """Return a form field's serialization options. A list or range of content types is ignored."""
    content_type = str(encoding.get("contentType"))
    if MULTIPART_CONTENT_TYPE in media_type and re.fullmatch(r"[\w.+-]+/[\w.+-]+", content_type, re.ASCII):
        return {"content_type": content_type}
    return _get_style(encoding) or ({"style": "json"} if is_json(content_type) else {})


def _annotate_schema(schema: Any, owner: dict[str, Any]) -> Schema:
    annotations = {key: owner[key] for key in ("description", "deprecated", "example") if owner.get(key)}
    return (schema if isinstance(schema, dict) else {}) | annotations


def _get_operation_name(path: str, method: str, operation: Any) -> str:
    """Return the `operationId`, or a name derived from `method` and `path`.

    >>> _get_operation_name("/pets/{petId}/photos", "get", {})
    'get_pets_by_petId_photos'
    """
    if isinstance(operation, dict) and (operation_id := str(operation.get("operationId") or "").strip()):
        return operation_id
    return "_".join([method, *re.findall(r"[^\W_]+", path.replace("{", "/by/"))])


def _build_description(path: str, method: str, path_item: dict[str, Any], operation: dict[str, Any]) -> str:
    owner = operation if operation.get("summary") or operation.get("description") else path_item
    summary, detail = (str(owner.get(key) or "").strip() for key in ("summary", "description"))
    parts = [detail] if detail.startswith(summary.rstrip(".")) else [summary, detail]
    text = "\n\n".join(filter(None, parts)) or f"{method.upper()} {path}"
    return f"Deprecated. {text}" if parse_boolean(operation.get("deprecated")) else text
