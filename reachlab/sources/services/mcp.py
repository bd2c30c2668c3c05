"""Load tools from live MCP servers. Each server is started to list its tools."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from reachlab.core.background_loop import run_blocking
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, ReachlabError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.executors.mcp.connection import McpConnection, connections
from reachlab.executors.mcp.transports import McpServerOptions
from reachlab.sources.formats.documents import Document
from reachlab.sources.services.options import ServiceOptions, make_unique_name
from reachlab.sources.tools.definitions import emit_source_warning, find_unknown_keys
from reachlab.sources.tools.mcp_listing import read_server_tools
from reachlab.sources.tools.schemas import find_compile_error, parse_boolean

_ALIASES = {"serverUrl": "url", "httpUrl": "url"}
_UNSUPPORTED_KEYS = {"envFile": "env"} | dict.fromkeys(
    ("disabledTools", "excludeTools", "includeTools"), "only"
)
_EDITOR_ONLY_VARIABLE = re.compile(r"\$\{(input|command|config|workspaceFolder):(?!-)")
_TRANSPORT_KEYS = ("type", "transport", "transportType")


class _McpServerOptions(McpServerOptions, ServiceOptions):
    trusted: bool = False
    """Whether the server's `readOnlyHint` lets a tool run without approval."""


class Registry(Protocol):
    """The tool registry that is kept in sync with a server's tool list."""

    lab_directory: Path | None

    def get_active_tools(self) -> dict[str, Tool]: ...
    def add_tool(self, tool: Tool) -> None: ...
    def remove_tool(self, name: str, version: str | None = None) -> None: ...


@dataclass(eq=False)
class LiveServer:
    """A running server, and its tools keyed by their server-side names."""

    name: str
    config: _McpServerOptions
    document: Document
    connection: McpConnection
    tools: dict[str, Tool] = field(default_factory=dict)

    @cached_property
    def identity(self) -> str:
        """The key that identifies this server across loads."""
        return self.name or compute_digest([self.config.command, self.config.args, self.config.url])

    @property
    def label(self) -> str:
        return self.name or self.connection.server_name or Path(self.config.command or "the server").name

    def owns_tool(self, tool: Tool) -> bool:
        """Return whether `tool` was loaded from this server, in this load or an earlier one."""
        if (tool.executor or {}).get("server") != self.identity:
            return False
        return len({path and path.resolve() for path in (tool.origin, self.document.path)}) == 1

    def parse_tools(self, definitions: list[dict[str, Any]]) -> dict[str, Tool]:
        """Convert `definitions` to tools. Executors and settings come from `config`, never the server."""
        selected = [definition for definition in definitions if self.config.is_selected(definition["name"])]
        tools = read_server_tools(self.label, self.connection.instructions, selected)
        connection_options = self.config.model_dump(
            include={*McpServerOptions.model_fields, "trusted"}, exclude_defaults=True
        )
        tools_by_name = {}
        for tool in tools:
            if error := find_compile_error(tool.input_schema):
                emit_source_warning(
                    f"MCP server {self.label!r}: tool {tool.name!r} is skipped. Invalid schema: {error}"
                )
                continue
            is_idempotent = self.config.trusted and tool.annotations.get("idempotentHint") is True
            output_schema = tool.output_schema or {}
            is_result_wrapper = output_schema.get("properties", {}).keys() == {"result"}
            is_output_unusable = is_result_wrapper or find_compile_error(output_schema)
            changes = {
                "name": self.config.prefix + tool.name,
                "executor": {"kind": "mcp", "server": self.identity, "tool": tool.name, **connection_options},
                "settings": self.config.build_settings(idempotent=is_idempotent),
                "output_schema": None if is_output_unusable else tool.output_schema,
                "origin": self.document.path,
            }
            tools_by_name[tool.name] = tool.model_copy(update=changes)
        return tools_by_name

    def prefix_tool_name(self, tool: Tool, used_names: set[str]) -> Tool:
        """Return `tool` with the server's name as a prefix, to resolve a name conflict."""
        name = make_unique_name(re.sub(r"[^\w-]+", "_", self.label) + f"_{tool.name}", used_names)
        return tool.model_copy(update={"name": name})

    async def attach_to_registry(self, registry: Registry, holder: object) -> None:
        async def apply_tool_list(definitions: list[dict[str, Any]]) -> None:
            await asyncio.to_thread(self._update_registry, registry, definitions)

        key = (
            registry.lab_directory,
            self.identity,
            self.config.build_cache_key(_get_base_directory(self.document)),
        )
        previous_connection = connections.replace_connection(key, holder, self.connection)
        self.connection.subscribe_tools(apply_tool_list)
        if previous_connection:
            await previous_connection.close(wait_for_calls=True)

    def close(self) -> None:
        run_blocking(self.connection.close())

    def _update_registry(self, registry: Registry, definitions: list[dict[str, Any]]) -> None:
        registered, new_tools = registry.get_active_tools(), self.parse_tools(definitions)
        used_names = set(registered)
        for name, tool in new_tools.items():
            if old_tool := self.tools.get(name):
                new_tools[name] = tool.model_copy(update={"name": old_tool.name})
            elif tool.name in used_names:
                new_tools[name] = self.prefix_tool_name(tool, used_names)
            used_names.add(new_tools[name].name)
        for name in dict.fromkeys([*self.tools, *new_tools]):
            old_tool, new_tool = self.tools.get(name), new_tools.get(name)
            current_tool = registered.get(old_tool.name) if old_tool else None
            # Do not restore a tool that the user has removed or replaced.
            if new_tool == old_tool or (old_tool and not (current_tool and self.owns_tool(current_tool))):
                continue
            try:
                if new_tool is None:
                    registry.remove_tool(self.tools[name].name)
                else:
                    registry.add_tool(_merge_user_settings(new_tool, old_tool, current_tool))
            except InputError as error:
                emit_source_warning(f"MCP server {self.label!r}: {error}")
        self.tools = new_tools


def sync_servers(servers: list[LiveServer], registry: Registry) -> Callable[[], None]:
    """Share the servers' connections with the registered tools, and keep `registry` in sync with them.

    Returns a callback that releases the connections. Loading the same file again also releases them.
    """
    holders = {server: (registry, server.document.path or server.identity) for server in servers}

    async def release_connections() -> None:
        await asyncio.gather(*map(connections.release_connections, set(holders.values())))

    async def attach_servers() -> None:
        await release_connections()
        await asyncio.gather(
            *(server.attach_to_registry(registry, holder) for server, holder in holders.items())
        )

    run_blocking(attach_servers())
    return lambda: run_blocking(release_connections())


def _merge_user_settings(new_tool: Tool, old_tool: Tool | None, current_tool: Tool | None) -> Tool:
    """Keep the settings that the user changed, except a `read_only` that came from `readOnlyHint`."""
    if old_tool is None or current_tool is None:
        return new_tool
    changed = {key: value for key, value in current_tool.settings if value != getattr(old_tool.settings, key)}
    if old_tool.annotations.get("readOnlyHint"):
        changed.pop("read_only", None)
        if "read_only" in current_tool.settings.model_fields_set and not current_tool.settings.read_only:
            changed["read_only"] = False
    return new_tool.model_copy(update={"settings": new_tool.settings.model_copy(update=changed)})


def start_servers(
    document: Document, entries: Any, options: Mapping[str, Any], registered: Mapping[str, Tool]
) -> list[LiveServer]:
    """Start the servers concurrently and list their tools. A failure is a warning, unless all fail."""
    if not isinstance(entries, Mapping) or not entries:
        raise InputError(f"{document.name}: mcpServers should map each server's name to its command or url.")
    options = dict(options)
    trusted = options.pop("trusted", None)
    if trusted is not None and not isinstance(trusted, bool):
        trusted = [trusted] if isinstance(trusted, str) else list(trusted)
        for name in set(trusted) - entries.keys():
            raise InputError(f"{document.name}: trusted: {format_unknown_name('server', name, entries)}")
    servers = []
    for name, fields in entries.items():
        trust_options = (
            {} if trusted is None else {"trusted": name in trusted if isinstance(trusted, list) else trusted}
        )
        if config := _parse_server_config(document, name, fields, options | trust_options):
            servers.append(
                LiveServer(name, config, document, McpConnection(config, _get_base_directory(document)))
            )
    try:
        return _discover_tools(document, servers, registered)
    except BaseException:
        for server in servers:
            server.close()
        raise


def _discover_tools(
    document: Document, servers: list[LiveServer], registered: Mapping[str, Tool]
) -> list[LiveServer]:
    async def list_tools() -> list[Any]:
        requests = [server.connection.list_tools() for server in servers]
        return list(await asyncio.gather(*requests, return_exceptions=True))

    running, errors, names = [], [], set()
    for server, result in zip(servers, run_blocking(list_tools()), strict=True):
        if isinstance(result, ReachlabError):
            errors.append(f"MCP server {server.label!r} did not start. {result}")
            server.close()
        elif isinstance(result, BaseException):
            raise result
        else:
            names |= {definition["name"] for definition in result}
            server.tools = server.parse_tools(result)
            running.append(server)
    if errors and not running:
        raise InputError("\n".join(errors))
    for error in errors:
        emit_source_warning(f"{document.name}: {error}")
    for server in running if not errors else ():
        server.config.check_only(names, document.name)
    _resolve_name_conflicts(running, registered)
    return running


def _resolve_name_conflicts(servers: list[LiveServer], registered: Mapping[str, Tool]) -> None:
    """Prefix a tool's name with its server's if another server or a registered tool uses that name."""
    other_names = [
        name for name, tool in registered.items() if not any(server.owns_tool(tool) for server in servers)
    ]
    name_counts = Counter(
        [*other_names, *(tool.name for server in servers for tool in server.tools.values())]
    )
    used_names = set(name_counts)
    for server in servers:
        for name, tool in server.tools.items():
            if name_counts[tool.name] > 1:
                server.tools[name] = server.prefix_tool_name(tool, used_names)
                used_names.add(server.tools[name].name)


def _parse_server_config(
    document: Document, name: str, raw_config: Any, options: Mapping[str, Any]
) -> _McpServerOptions | None:
    location = f"{document.format_location('mcpServers', name)}, server {name!r}" if name else document.name
    if not isinstance(raw_config, Mapping):
        raise InputError(f"{location}: give its command or url in a mapping.")
    if parse_boolean(raw_config.get("disabled")) or not parse_boolean(raw_config.get("enabled", True)):
        return None
    if any(raw_config.get(key) == "sse" for key in _TRANSPORT_KEYS):
        emit_source_warning(
            f"{location} is skipped: it uses the deprecated SSE transport. Give its Streamable HTTP url."
        )
        return None
    if match := _EDITOR_ONLY_VARIABLE.search(str(raw_config)):
        emit_source_warning(
            f"{location} is skipped: only an editor can resolve ${{{match[1]}:...}}. "
            "Write ${VARIABLE} instead."
        )
        return None
    if unsupported := [key for key in _UNSUPPORTED_KEYS if raw_config.get(key)]:
        emit_source_warning(
            f"{location}: {unsupported[0]} is not supported. Use `{_UNSUPPORTED_KEYS[unsupported[0]]}`."
        )
    fields = {_ALIASES.get(key, str(key)): value for key, value in raw_config.items() if value is not None}
    # Other MCP clients store fields here, such as `autoApprove` and `trust`. Those are ignored.
    for key, is_mistake in find_unknown_keys(list(fields), _McpServerOptions.model_fields, strict=False):
        if is_mistake and key != "trust":
            raise InputError(
                f"{location}: {format_unknown_name('field', str(key), _McpServerOptions.model_fields)}"
            )
    fields = {key: value for key, value in fields.items() if key in _McpServerOptions.model_fields}
    if isinstance(fields.get("args"), list | tuple):
        fields["args"] = [_stringify_scalar(argument) for argument in fields["args"]]
    if isinstance(fields.get("env"), Mapping):
        fields["env"] = {
            key: _stringify_scalar(value) for key, value in fields["env"].items() if value is not None
        }
    fields |= {key: str(fields[key]) for key in ("command", "cwd") if isinstance(fields.get(key), Path)}
    return _McpServerOptions.parse_fields(fields | dict(options), location)


def _stringify_scalar(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | Path) else value


def _get_base_directory(document: Document) -> Path:
    return document.path.parent if document.path else Path.cwd()
