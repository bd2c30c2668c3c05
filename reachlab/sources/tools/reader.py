"""Detect the format of a tool source, and read it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from reachlab.core.boundary import defer_interrupts
from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.services import reader
from reachlab.sources.services.options import ServiceOptions
from reachlab.sources.tools.definitions import DefinitionReader, is_definition
from reachlab.sources.tools.frameworks.detection import is_framework_object
from reachlab.sources.tools.functions import apply_tool_options
from reachlab.sources.tools.spec import SECTIONS, Spec, check_section_names, read_sections

ToolSource = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any] | object
_UNSUPPORTED_SUFFIXES = (".py", ".ipynb", ".csv", ".tsv", ".xlsx", ".toml")


@defer_interrupts
def read_tools(source: ToolSource, *, start: bool = False, **options: Any) -> list[Tool]:
    """Read tools from a path, a URL, a list of definitions or an agent framework's object.

    No tool is registered, imported or run. An MCP server passed as `source` is started, queried for its
    tools and stopped. A server named in a file is started only if `start` is true, since an untrusted file
    could name any program. `options` are service options, such as `base_url` for an OpenAPI document.

    >>> [tool.name for tool in rl.read_tools([{"type": "function", "function": {"name": "ping"}}])]
    ['ping']
    """
    spec = read_source(source, options, {}, offline=not start)
    for server in spec.servers:
        server.close()
    return spec.tools


def read_source(
    source: ToolSource | Document,
    options: Mapping[str, Any],
    registered: Mapping[str, Tool],
    *,
    offline: bool = False,
) -> Spec:
    """Read `source` and its services. MCP tools are renamed if they conflict with `registered` tools."""
    if isinstance(source, str | os.PathLike) and (
        service_document := reader.build_service_document(os.fspath(source))
    ):
        source = service_document
    document = source if isinstance(source, Document) else open_source(source)
    document.is_offline = offline and document.path is not None
    if spec := reader.read_service_document(document, options, registered):
        return spec
    if options and isinstance(document.value, list) and any(map(is_framework_object, document.value)):
        return _apply_options(read_spec(document), ServiceOptions.parse_fields(options, document.name))
    if options:
        raise InputError(
            f"{document.name}: {next(iter(options))} is an option for OpenAPI, MCP or gRPC sources only."
        )
    if isinstance(document.value, dict) and reader.has_service_sections(document.value):
        return reader.add_service_tools(read_sections(document), registered)
    return read_spec(document)


def open_source(source: ToolSource) -> Document:
    """Load the document at a path or a URL, or wrap Python values in a `Document`."""
    if isinstance(source, (str, os.PathLike)):
        if (file := fetch_file(source)).suffix in _UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"{file.name}: tools are read from JSON or YAML. Register Python functions with lab.tool, or "
                "import an agent, toolset or server and pass that object to lab.load; "
                'lab.export("base", "tools.yaml") then writes them as a spec.'
            )
        return load_document(file)
    if isinstance(source, Tool) or callable(source) or is_framework_object(source):
        return Document([source], "the definitions")
    if isinstance(source, BaseModel):
        return Document(source.model_dump(by_alias=True, exclude_none=True), "the definitions")
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"Tools come from a path, a URL or a list of definitions, not from {source!r:.60}.")
    return Document(dict(source) if isinstance(source, Mapping) else list(source), "the definitions")


def read_spec(document: Document) -> Spec:
    """Read the tools and sections of `document`. Each supported layout has one `case` below."""
    match document.value:
        case {"jsonrpc": _, "error": error}:
            raise InputError(f"{document.name} contains a JSON-RPC error instead of tools: {error!r:.200}")
        case {"result": {"tools": tools}}:
            # A server's response is untrusted: it may not set executors or settings.
            return Spec(
                document, DefinitionReader(document, tools, ("result", "tools"), trusted=False).read_tools()
            )
        case {"toolConfig": {"tools": list(tools)}}:
            return Spec(
                document,
                DefinitionReader(document, tools, ("toolConfig", "tools"), trusted=False).read_tools(),
            )
        case {"functions": [_, *_], "tools": [_, *_]}:
            raise InputError(
                f"{document.name} lists tools in both 'functions' and 'tools'. Move them to one."
            )
        case {"functions": list(tools)} if tools or not document.value.get("tools"):
            return Spec(
                document, DefinitionReader(document, tools, ("functions",), trusted=False).read_tools()
            )
        case dict(value) if any(_is_section(value, name) for name in SECTIONS):
            return read_sections(document)
        case dict(value) if not is_definition(value):
            # A mapping with a description is a tool, even if its name resembles a section's.
            keys = [
                key
                for key, body in value.items()
                if isinstance(body, list | dict) and "description" not in body
            ]
            check_section_names(document, keys, strict=False)
    return Spec(
        document, DefinitionReader(document, document.value, (), trusted=not document.is_remote).read_tools()
    )


def _apply_options(spec: Spec, options: ServiceOptions) -> Spec:
    """Filter, rename and configure a framework's tools. `options` override the framework's settings."""
    options.check_only([tool.name for tool in spec.tools], spec.document.name)
    settings = options.settings.model_dump(exclude_unset=True)
    tools = [
        apply_tool_options(tool, {"name": options.prefix + tool.name, **settings})
        for tool in spec.tools
        if options.is_selected(tool.name)
    ]
    return replace(spec, tools=tools)


def _is_section(value: dict[str, Any], name: str) -> bool:
    # In a map of descriptions, a tool may be named like a section.
    return name in value and not isinstance(value[name], str)
