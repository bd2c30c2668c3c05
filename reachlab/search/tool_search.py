"""Search a lab's tools, and reuse the index while they are unchanged."""

from collections.abc import Callable, Mapping

from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.search.index import build_index


class ToolSearch:
    """Implements `lab.search`."""

    def __init__(self) -> None:
        self._cached_index: tuple[list[Tool], Callable[[str, int], list[Tool]]] | None = None

    def search_tools(self, query: str, k: int, tools: Mapping[str, Tool], variant: Variant) -> list[Tool]:
        """Rank `tools` by their definitions under `variant`, and return the best `k` as registered."""
        if not isinstance(query, str) or not query.strip():
            raise InputError("query must be a non-empty string, such as 'convert money'.")
        variant_tools = variant.apply_to_tools(tools.values())
        indexed_tools, cached_index = list(variant_tools.values()), self._cached_index
        if cached_index is None or cached_index[0] != indexed_tools:
            cached_index = self._cached_index = indexed_tools, build_index(indexed_tools)
        tools_by_variant_name = {tool.name: tools.get(name, tool) for name, tool in variant_tools.items()}
        return [tools_by_variant_name[tool.name] for tool in cached_index[1](query, k)]
