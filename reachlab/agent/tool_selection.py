"""The tools sent to the model at one step, with a variant applied, and their registered names."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from reachlab.core.digest import compute_digest
from reachlab.core.tool import Tool, dump_definition, list_instructions
from reachlab.core.variant import Variant
from reachlab.models.backend import ToolSet

_MAX_CACHE_ENTRIES = 32


class ToolSelection:
    """`variant_tools` maps each registered name to the tool definition that the model receives."""

    def __init__(self, variant_tools: dict[str, Tool], instructions: list[str] | None = None) -> None:
        self._variant_tools = variant_tools
        self.instructions = (
            list_instructions(variant_tools.values()) if instructions is None else instructions
        )
        """The instructions of the tools' MCP servers. A subset keeps those of the whole selection."""
        self.tool_set = ToolSet(variant_tools.values())
        self.registered_names = {tool.name: name for name, tool in variant_tools.items()}

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        """The tool definitions that the model receives, in the form that the log stores."""
        return [{"tool": name, **dump_definition(tool)} for name, tool in self._variant_tools.items()]

    @cached_property
    def hash(self) -> str:
        """The content hash of `definitions`. It depends on their order."""
        return compute_digest(self.definitions)

    async def search_tools(self, query: str, top_k: int) -> list[str]:
        """Return the registered names of the `top_k` tools that best match `query`."""
        matches = await asyncio.to_thread(lambda: self._search_index(query, top_k))
        return [self.registered_names[tool.name] for tool in matches]

    def select_subset(self, names: Iterable[str]) -> ToolSelection:
        """Return a selection of only the tools in `names`, in that order."""
        return ToolSelection(
            {name: self._variant_tools[name] for name in names if name in self._variant_tools},
            self.instructions,
        )

    @cached_property
    def _search_index(self) -> Callable[[str, int], list[Tool]]:
        from reachlab.search.index import build_index

        return build_index(list(self._variant_tools.values()))


class ToolSelectionCache:
    """An LRU cache, so that runs apply a variant and encode their tools once until a tool changes."""

    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], tuple[Variant, list[Tool], ToolSelection]] = {}

    def get_selection(self, tools: Iterable[Tool], variant: Variant) -> ToolSelection:
        """Return the selection of `tools` with `variant` applied."""
        tool_list = list(tools)
        # Tools are immutable, and each cache entry references its tools, so no `id()` is reused.
        key = (variant.name, *map(id, tool_list))
        cached = self._entries.pop(key, None)
        is_same_variant = cached is not None and (cached[0] is variant or cached[0] == variant)
        selection = (
            cached[2] if cached and is_same_variant else ToolSelection(variant.apply_to_tools(tool_list))
        )
        self._entries[key] = variant, tool_list, selection
        if len(self._entries) > _MAX_CACHE_ENTRIES:
            del self._entries[next(iter(self._entries))]
        return selection
