"""A tool: the definition that a model receives, and its implementation."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from reachlab.core.record import Record
from reachlab.core.settings import Settings


class Tool(Record):
    """An MCP tool definition, with a version, examples, settings and an executor.

    With neither `function` nor `executor` it can be evaluated but not called.

    >>> Tool(name="ping", description="Check the line.").input_schema
    {'type': 'object', 'properties': {}}
    """

    name: str = Field(min_length=1)
    title: str | None = Field(default=None, repr=False)
    """MCP's display name. A model receives it only if `description` is empty."""
    description: str = ""
    input_schema: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool | None = Field(default=None, repr=False)
    """OpenAI's `strict` flag, as the tool's agent framework sends it. `None`: not set."""
    output_schema: dict[str, Any] | None = Field(default=None, repr=False)
    annotations: dict[str, Any] = Field(default_factory=dict, repr=False)
    """MCP's hints. They never grant a permission."""
    mcp_server: str | None = Field(default=None, repr=False)
    """The name of the MCP server that lists the tool."""
    instructions: str = Field(default="", repr=False)
    """That server's instructions, which a model receives once, after its system prompt."""
    app_only: bool = Field(default=False, repr=False)
    """Whether the tool is for that server's user interface only. It is never offered to a model."""
    version: str = "1"
    examples: tuple[str, ...] = Field(default=(), repr=False)
    """Example requests for which this tool should be selected."""
    settings: Settings = Field(default_factory=Settings, repr=False)
    executor: dict[str, Any] | None = Field(default=None, repr=False)
    """`kind`, and that executor's own options."""
    function: Callable[..., Any] | None = Field(default=None, exclude=True, repr=False)
    """The decorated function."""
    accepts_naive_times: bool = Field(default=False, exclude=True, repr=False)
    """Whether the formats `date-time` and `time` stand for Python's types, whose UTC offset is optional."""
    origin: Path | None = Field(default=None, exclude=True, repr=False)
    """The file that the tool was read from."""
    root: str | None = Field(default=None, repr=False)
    """The base directory for relative paths and modules. `None`: the directory of `origin`."""

    @property
    def directory(self) -> Path:
        """The directory against which the tool's relative paths and modules are resolved."""
        base_directory = self.origin.parent if self.origin else Path.cwd()
        return (base_directory / self.root).resolve() if self.root else base_directory

    @property
    def model_description(self) -> str:
        """The description that a model receives: `description`, or else `title` or the annotations' title."""
        if self.description:
            return self.description
        return str(self.annotations.get("title") or "") if self.title is None else self.title

    @property
    def parameters(self) -> dict[str, Any]:
        """The schema of each top-level parameter."""
        return dict(self.input_schema.get("properties", {}))


def dump_definition(tool: Tool) -> dict[str, Any]:
    """Return the fields of `tool` that a model receives, as JSON values."""
    definition = tool.model_dump(include={"name", "description", "input_schema"})
    return definition | {"description": tool.model_description}


def list_instructions(tools: Iterable[Tool]) -> list[str]:
    """Return the distinct instructions of the servers of `tools`."""
    return [text for text in dict.fromkeys(tool.instructions for tool in tools) if text.strip()]


def join_instructions(tools: Iterable[Tool]) -> str:
    """Return `list_instructions(tools)` as paragraphs."""
    return "\n\n".join(list_instructions(tools))
