"""Which tools each served agent can see, and under which names."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reachlab.core.errors import InputError, StoreError
from reachlab.core.result import Result
from reachlab.core.tool import Tool, join_instructions
from reachlab.core.variant import Variant, replace_tool_name
from reachlab.gateway.fallback import remove_fallback_error
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registry import ToolRegistry

_STATUSES_WITH_TOOL_NAME = ("denied", "limited", "timeout", "unavailable")
"""Errors with other statuses name an argument, or quote a tool or an approver verbatim."""


class ToolVisibility:
    """Applies grants and one variant to the served tools. `load_variant` returns its latest version."""

    def __init__(self, gateway: Gateway, registry: ToolRegistry, load_variant: Callable[[], Variant]) -> None:
        self._gateway = gateway
        self._registry = registry
        self._load_variant = load_variant
        self._applied_state: tuple[Variant, dict[str, Tool]] | None = None
        self._apply_variant(load_variant())

    def reload_if_changed(self) -> None:
        """Reload the variant. If it no longer matches the tools, raise and keep the previous version."""
        self._apply_variant(self._load_variant())

    def list_tools(self, agent: str) -> list[Tool]:
        """Return the tools that `agent` may call, with the variant applied."""
        tools = self.variant.select_tools(self._gateway.get_allowed_tools(agent).values())
        return [
            variant_tool
            for tool in tools
            if self.get_registered_name((variant_tool := self._get_variant_tool(tool)).name) == tool.name
        ]

    def build_instructions(self, agent: str) -> str | None:
        """Return the variant's system prompt, and the instructions of the servers of `agent`'s tools."""
        tools: list[Tool] = []
        with suppress(StoreError):  # The handshake succeeds, and `tools/list` reports the error.
            tools = self.list_tools(agent)
        instructions = self._gateway.secrets.redact_text(join_instructions(tools))
        return "\n\n".join(filter(None, (self.variant.system, instructions))) or None

    def get_registered_name(self, name: str) -> str:
        """Return the registered name of the tool that the variant exposes as `name`."""
        return self._registered_names.get(name, name)

    def get_exposed_name(self, name: str) -> str:
        """Return the variant's name for the tool registered as `name`."""
        override = self.variant.tools.get(name)
        return (override and override.name) or name

    def rewrite_error(self, result: Result, agent: str) -> Result:
        """Return `result` with the variant's tool name, and no ungranted fallback, in its error."""
        if result.error:
            result = replace(result, error=self.hide_ungranted_fallback(result.error, agent, result.tool))
        if result.status not in _STATUSES_WITH_TOOL_NAME or not result.error:
            return result
        exposed_name = self.get_exposed_name(result.tool)
        return replace(result, error=replace_tool_name(result.error, result.tool, exposed_name, count=1))

    def hide_ungranted_fallback(self, error: str, agent: str, name: str) -> str:
        """Remove the fallback's failure from a tool's error, if the agent has no grant for the fallback."""
        registered_tool = self._gateway.find_tool(name)
        fallback = (
            registered_tool and registered_tool.settings.fallback and registered_tool.settings.fallback.tool
        )
        if not fallback or self._gateway.find_granted_tool(agent, fallback):
            return error
        return remove_fallback_error(error, fallback)

    def _apply_variant(self, variant: Variant) -> None:
        tools = self._registry.get_active_tools() if variant.tools or variant.instructions is not None else {}
        if (variant, tools) != self._applied_state:
            variant_tools = variant.apply_to_tools(tools.values())
            self._registered_names = {
                override.name: name for name, override in variant.tools.items() if override.name
            }
            self.variant, self._applied_state = variant, (variant, tools)
            self._variant_tools = {name: (tools[name], tool) for name, tool in variant_tools.items()}

    def _get_variant_tool(self, tool: Tool) -> Tool:
        cached = self._variant_tools.get(tool.name)
        if cached and cached[0] is tool:
            return cached[1]
        try:
            return self.variant.apply_to_tool(tool)
        except InputError:  # The override no longer fits the tool. `reload_if_changed` reports that.
            return tool.model_copy(update={"name": self.get_exposed_name(tool.name)})
