"""Detect which service a source describes, and read the services that a spec lists."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reachlab.core.errors import InputError, require_extra
from reachlab.core.tool import Tool
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.tools.spec import SECTIONS, Spec

_TOOL_FIELDS = {"description", "executor", "parameters", "input_schema"}


def build_service_document(source: str) -> Document | None:
    """Build a document for a gRPC or MCP URL or a .proto path. Return `None` for any other `source`."""
    if match := re.fullmatch(r"grpc(s?)://([^/]+)/?", source):
        return Document({"grpc": match[2].split(","), "tls": bool(match[1])}, source)
    if re.match(r"https?://", source, re.IGNORECASE):
        parts = urlsplit(source)
        is_mcp = parts.path.rstrip("/").endswith("/mcp")
        return Document({"url": source}, parts.netloc.rpartition("@")[2]) if is_mcp else None
    if source.endswith(".proto"):
        path = fetch_file(source).path
        return Document({"proto": str(path)}, source, path)
    return None


def has_service_sections(value: Mapping[str, Any]) -> bool:
    """Return whether the spec `value` lists services. A map of tools may have a tool named `services`."""
    services = value.get("services")
    has_services = isinstance(services, dict) and all(
        isinstance(service, dict) for service in services.values()
    )
    return has_services or "mcpServers" in value


def read_service_document(
    document: Document, options: Mapping[str, Any], registered: Mapping[str, Tool]
) -> Spec | None:
    """Read a `document` that describes one service or lists MCP servers. Return `None` for any other."""
    spec = Spec(document)
    match document.value:
        case {"openapi": str() | float() | int() as version} | {
            "swagger": str() | float() | int() as version
        } if str(version)[:1].isdigit():
            return replace(spec, tools=_read_openapi_tools(document, options, document.name))
        case {"mcpServers": servers, **others} if not _has_spec_sections(others):
            return _add_mcp_servers(spec, servers, options, registered)
        case (
            {"servers": dict(servers)}
            | {"context_servers": dict(servers)}
            | {"mcp": {"servers": dict(servers)}}
            | {"settings": {"mcp": {"servers": dict(servers)}}}
        ) if any(map(_is_server, servers.values())):
            return _add_mcp_servers(spec, servers, options, registered)
        case dict(server) if _is_server(server):
            return _add_mcp_servers(spec, {str(server.get("name", "")): server}, options, registered)
        case dict(service) if "grpc" in service or str(service.get("proto")).endswith(".proto"):
            if isinstance(service.get("grpc", []), list) or re.search(r":\d|\$\{", str(service["grpc"])):
                _reject_remote_document(document)
                return replace(spec, tools=_read_grpc_tools(document, service | dict(options), document.name))
    return None


def add_service_tools(spec: Spec, registered: Mapping[str, Tool]) -> Spec:
    """Return `spec` with the tools of its `services` and `mcpServers` sections added."""
    document, tools = spec.document, list(spec.tools)
    _reject_remote_document(document)
    for name, service in (document.value.get("services") or {}).items():
        location = f"{document.format_location('services', name)}, service {name!r}"
        service_tools = [
            tool.model_copy(update={"origin": document.path})
            for tool in _read_service_entry(document, service, location)
        ]
        for tool_name, count in Counter(
            [*{tool.name for tool in tools}, *(tool.name for tool in service_tools)]
        ).items():
            if count > 1:
                raise InputError(
                    f"{location}: two tools are named {tool_name!r}. Give the service a `prefix`."
                )
        tools += service_tools
    spec = replace(spec, tools=tools)
    if "mcpServers" not in document.value:
        return spec
    # Exclude the tools from the previous load of this file, which this load replaces.
    other_tools = {
        name: tool for name, tool in registered.items() if not tool.origin or tool.origin != document.path
    }
    return _add_mcp_servers(
        spec, document.value["mcpServers"], {}, other_tools | {tool.name: tool for tool in tools}
    )


def _read_service_entry(document: Document, service: Any, location: str) -> list[Tool]:
    match service:
        case {"openapi": str(source), **options}:
            directory = document.path.parent if document.path else Path()
            api_document = load_document(
                fetch_file(source if "://" in source else directory / Path(source).expanduser())
            )
            return _read_openapi_tools(api_document, options, location)
        case {"grpc": _} | {"proto": _}:
            return _read_grpc_tools(document, service, location)
    raise InputError(
        f"{location}: give `openapi: FILE` or `grpc: HOST:PORT`. MCP servers go under `mcpServers`."
    )


def _read_openapi_tools(document: Document, options: Mapping[Any, Any], location: str) -> list[Tool]:
    from reachlab.sources.services.openapi import read_openapi
    from reachlab.sources.services.openapi_access import OpenApiOptions

    return read_openapi(document, OpenApiOptions.parse_fields(options, location))


def _read_grpc_tools(document: Document, service: Mapping[str, Any], location: str) -> list[Tool]:
    if not service.get("proto"):
        _reject_offline_document(document)
    with require_extra("grpc"):
        from reachlab.sources.services.grpc import read_grpc

    fields = {"endpoints" if key == "grpc" else key: value for key, value in service.items()}
    return read_grpc(fields, document.path, location)


def _add_mcp_servers(
    spec: Spec, entries: Any, options: Mapping[str, Any], registered: Mapping[str, Tool]
) -> Spec:
    _reject_remote_document(spec.document)
    _reject_offline_document(spec.document)
    with require_extra("mcp"):
        from reachlab.sources.services.mcp import start_servers

    servers = start_servers(spec.document, entries, options, registered)
    tools = [tool for server in servers for tool in server.tools.values()]
    return replace(spec, tools=spec.tools + tools, servers=servers)


def _is_server(value: Any) -> bool:
    """Return whether `value` is an MCP server entry rather than a tool or a map of descriptions."""
    if not isinstance(value, dict) or value.keys() & {"tools", *_TOOL_FIELDS}:
        return False
    command, url = value.get("command"), value.get("url")
    if isinstance(url, str):
        return bool(re.match(r"https?://|\$\{", url))
    return isinstance(command, Path) or (isinstance(command, str) and ("args" in value or " " not in command))


def _has_spec_sections(other_fields: Mapping[Any, Any]) -> bool:
    # Other MCP clients' settings files have `mcpServers` too, and some have an unrelated `tools` mapping.
    if isinstance(tools := other_fields.get("tools"), dict):
        tools = [tool for tool in tools.values() if _is_tool(tool)] or None
    return isinstance(tools, list) or bool(other_fields.keys() & {*SECTIONS[1:], "services"})


def _is_tool(value: Any) -> bool:
    """Return whether `value` is a mapping of tool fields or a description string."""
    return (
        bool(value.keys() & _TOOL_FIELDS)
        if isinstance(value, dict)
        else isinstance(value, str) and " " in value
    )


def _reject_remote_document(document: Document) -> None:
    if document.is_remote:
        raise InputError(
            f"{document.name} names programs or services to use, which only local files may do. "
            "Download it, review it, and load that file."
        )


def _reject_offline_document(document: Document) -> None:
    if document.is_offline:
        raise InputError(
            f"{document.name} names servers, which must be started or queried to list their tools. "
            "If you trust the file, load it, or use read_tools(path, start=True)."
        )
