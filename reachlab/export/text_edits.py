"""Types and text operations shared by the Python and document patchers."""

from collections.abc import Iterable
from typing import NamedTuple

from reachlab.core.tool import Tool
from reachlab.core.tool_override import ToolOverride
from reachlab.core.variant import Variant


class UnpatchableError(Exception):
    """A description cannot be changed in its source file. The message gives the reason."""


class DescriptionChange(NamedTuple):
    """A new description, of a tool or of one of its parameters."""

    tool: str
    parameter: str | None
    text: str

    def apply_to_tool(self, tool: Tool) -> Tool:
        """Return a copy of `tool` with this change applied."""
        if self.parameter is None:
            override = ToolOverride(description=self.text)
        else:
            override = ToolOverride(parameters={self.parameter: self.text})
        return Variant(name="patch", tools={tool.name: override}).apply_to_tool(tool)


class TextEdit(NamedTuple):
    """Replacement text for the offsets `start` to `end` of a file."""

    start: int
    end: int
    text: str


FailureReasons = dict[DescriptionChange, str]
"""Maps each change that was not applied to the reason."""


def apply_edits(source: str, edits: Iterable[TextEdit]) -> str:
    """Apply `edits` to `source`, converting their line endings to those of `source`."""
    newline = "\r\n" if "\r\n" in source else "\n"
    segments, offset = [], 0
    for edit in sorted(edits):
        segments += [source[offset : edit.start], edit.text.replace("\n", newline)]
        offset = edit.end
    return "".join([*segments, source[offset:]])


def get_line_prefix(source: str, offset: int) -> str:
    """Return the text from the start of the line to `offset`."""
    return source[source.rfind("\n", 0, offset) + 1 : offset]


def find_line_end(source: str, offset: int) -> int:
    """Return the end offset of the line that contains `offset`, excluding the line break."""
    end = source.find("\n", offset)
    return len(source) if end < 0 else end - (source[end - 1] == "\r")
