"""A spec file: `tools`, and optional `variants`, `agents` and `limits`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from reachlab.core.argument_mapping import check_variant
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.sources.formats.documents import Document
from reachlab.sources.tools.definitions import DefinitionReader, emit_source_warning, find_unknown_keys
from reachlab.sources.tools.variants import read_variant

if TYPE_CHECKING:
    from reachlab.sources.services.mcp import LiveServer

SECTIONS = ("tools", "variants", "agents", "limits")
SERVICE_SECTIONS = ("services", "mcpServers")
"""Sections whose tools come from querying a service or reading its API document. See `read_source`."""
# Keys that MCP servers and their catalogs put next to `tools`.
_IGNORED_KEYS = ("server_info", "serverInfo", "resources", "prompts", "nextCursor", "_meta", "$schema")


@dataclass(frozen=True)
class Spec:
    """The parsed content of a source. None of its tools has been registered or run."""

    document: Document
    tools: list[Tool] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    agents: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    is_sectioned: bool = False
    """Whether it is a local spec with sections, in which an absent `agents` or `limits` means none."""
    servers: list[LiveServer] = field(default_factory=list)
    """The MCP servers started to list their tools. The caller closes them or calls `sync_servers`."""

    @property
    def identity(self) -> str:
        """The key that identifies this spec across loads: its path, or else the first name in it."""
        if self.document.path:
            return str(self.document.path.resolve())
        names = [tool.name for tool in self.tools] or [variant.name for variant in self.variants]
        return f"the spec of {next(iter([*names, *self.agents, *self.limits]), 'nothing')}"

    def find_removed_tools(self, registered: Iterable[Tool]) -> list[Tool]:
        """Return the `registered` tools that were loaded from this spec's file and are no longer in it."""
        names = {tool.name for tool in self.tools}
        absent_tools = [tool for tool in registered if tool.name not in names]
        file_tools = [tool for tool in absent_tools if tool.origin]
        matching_paths = {
            path
            for path in {tool.origin for tool in file_tools}
            if path and str(path.resolve()) == self.identity
        }
        return [tool for tool in file_tools if tool.origin in matching_paths] + [
            tool
            for tool in absent_tools
            if not tool.origin and any(server.owns_tool(tool) for server in self.servers)
        ]

    def check_variants(self, registered: Mapping[str, Tool]) -> None:
        """Raise `InputError` if a variant does not apply to this spec's tools and `registered`."""
        tools = {**registered, **{tool.name: tool for tool in self.tools}}
        for variant in self.variants if tools else ():
            try:
                check_variant(variant, tools)
            except InputError as error:
                raise InputError(
                    f"{self.document.format_location('variants', variant.name)}: {error}"
                ) from None


def read_sections(document: Document) -> Spec:
    """Read a document that is a mapping with some of the `SECTIONS`."""
    value = document.value
    has_spec_sections = any(value.get(section) for section in SECTIONS[1:])
    definition_reader = DefinitionReader(
        document, value.get("tools"), ("tools",), spec=has_spec_sections, trusted=not document.is_remote
    )
    section_names = [key for key in value if key not in (*_IGNORED_KEYS, "instructions")]
    check_section_names(document, section_names, strict=definition_reader.is_spec)
    if value.get("nextCursor"):
        emit_source_warning(f"{document.name} is one page of a longer list: it has a 'nextCursor'.")
    variants, agents, limits = (_read_section(document, section) for section in SECTIONS[1:])
    if document.is_remote and (agents or limits):
        emit_source_warning(
            f"{document.name}: agents and limits are ignored, since only local files may define policy."
        )
        agents, limits = {}, {}
    parsed_variants = [
        read_variant(document, name, body, ("variants", name)) for name, body in variants.items()
    ]
    tools = _attach_instructions(document, definition_reader.read_tools())
    return Spec(document, tools, parsed_variants, agents, limits, not document.is_remote)


def check_section_names(document: Document, keys: Collection[str], *, strict: bool) -> None:
    """Raise `InputError` if one of `keys` is a misspelled section name or, if `strict`, is unknown."""
    valid_names = SECTIONS + SERVICE_SECTIONS
    for key, is_mistake in find_unknown_keys(keys, valid_names, strict):
        if is_mistake:
            message = format_unknown_name("section", str(key), valid_names)
            raise InputError(f"{document.format_location(key)}: {message}")


def _attach_instructions(document: Document, tools: list[Tool]) -> list[Tool]:
    """Apply the section `instructions`: one text for all `tools`, or a text for each `mcp_server`."""
    # Next to `model`, it is the system prompt of a request to OpenAI's Responses API.
    if not document.value.get("instructions") or "model" in document.value:
        return tools
    fields = {"name": document.name, "instructions": document.value["instructions"]}
    variant = document.parse_record(Variant, fields, (), "the tool list")
    server_names = dict.fromkeys(tool.mcp_server for tool in tools if tool.mcp_server)
    for name in variant.instructions if isinstance(variant.instructions, dict) else ():
        if name not in server_names:
            message = format_unknown_name("mcp_server", name, server_names)
            raise InputError(f"{document.format_location('instructions', name)}: instructions: {message}")
    return list(map(variant.apply_instructions, tools))


def _read_section(document: Document, name: str) -> dict[str, Any]:
    section = document.value.get(name) or {}
    if not isinstance(section, Mapping):
        raise InputError(
            f"{document.format_location(name)}: {name!r} should be a mapping by name, not {section!r:.60}."
        )
    return dict(section)
