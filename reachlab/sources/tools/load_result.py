"""The return type of `lab.load`."""

from collections.abc import Iterable, Sequence
from typing import Any

from reachlab.core.listing import join_truncated
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count


class LoadResult(list[Tool]):
    """A list of the loaded tools, with a one-line `repr`."""

    def __init__(self, tools: Iterable[Tool], variants: Sequence[str] = ()) -> None:
        super().__init__(tools)
        self.variants = list(variants)
        """The names of the variants loaded from the same source."""

    def to_dict(self) -> dict[str, Any]:
        return {"tools": [tool.name for tool in self], "variants": self.variants}

    def __repr__(self) -> str:
        summaries = [_format_names(names, kind[:-1]) for kind, names in self.to_dict().items() if names]
        return escape_invisible(f"Loaded {'; '.join(summaries) or 'no tools'}.")


def _format_names(names: Sequence[str], noun: str) -> str:
    return f"{format_count(len(names), noun)}: {join_truncated(names)}"
