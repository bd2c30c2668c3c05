"""Register tools."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack, overload

from reachlab.core.tool import Tool
from reachlab.lab.base import LabBase
from reachlab.lab.keywords import LoadKeywords, ToolKeywords

if TYPE_CHECKING:
    from reachlab.sources.tools.load_result import LoadResult
    from reachlab.sources.tools.reader import ToolSource


class ToolMethods(LabBase):
    """Methods that register tools in memory. Registering a name and version again replaces that tool."""

    @overload
    def tool[T](self, function: T, /, **options: Unpack[ToolKeywords]) -> T: ...
    @overload
    def tool[T](self, /, **options: Unpack[ToolKeywords]) -> Callable[[T], T]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolKeywords]) -> Any:
        """Register a function or a `Tool`, and return it.

        Args:
            function: The function, `Tool` or agent framework's tool. Without it, this returns a decorator.

        >>> @lab.tool(read_only=True)
        ... def double(number: int) -> int:
        ...     "Double a number."
        ...     return 2 * number
        >>> double(4), lab.tools()[0].description
        (8, 'Double a number.')
        """
        return self._tool_loader.register_function(function, options)

    def load(
        self,
        source: ToolSource | None = None,
        *,
        text: str | None = None,
        variants: bool = True,
        **options: Unpack[LoadKeywords],
    ) -> LoadResult:
        """Register the tools of a source, and return them.

        A spec's variants, agents and limits are applied too. After an error, the lab is unchanged.

        Args:
            source: A path, a URL, tool definitions, or a tool, toolset, agent or server of LangChain,
                pydantic-ai, openai-agents, FastMCP or the MCP SDK: any source that `read_tools` accepts.
            text: A YAML or JSON document to read instead of `source`.
            variants: Whether to store the spec's variants.

        >>> lab.load(text="tools: {ping: Check the line.}")
        Loaded 1 tool: ping.
        """
        return self._tool_loader.load_source(source, text, variants, **options)

    def tools(self) -> list[Tool]:
        """Return the active version of each tool, in the order of registration."""
        return list(self._registry.get_active_tools().values())

    def remove(self, name: str, version: str | None = None) -> None:
        """Unregister a tool, or one version of it. Calls in progress finish.

        Args:
            name: The tool's name.
            version: The version to remove. Default: all versions.
        """
        self._registry.remove_tool(name, version)
