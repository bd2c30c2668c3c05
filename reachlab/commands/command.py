"""The definition of a command, which `%reach COMMAND` and `reachlab COMMAND` share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reachlab.lab import Lab

Handler = Callable[..., object]
Syntax = Mapping[str, str | None]


@dataclass
class CommandContext:
    """The environment in which a command runs."""

    lab: Lab
    cell_body: str | None = None
    """The text after the first line of a `%%reach` cell."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The notebook's variables. Empty on the command line."""
    failure_message: str | None = None
    """If set, the result is displayed and the command fails: the command line exits with status 1."""
    on_chunk: Callable[[Any], None] | None = None
    """Displays each chunk of a call's streamed output."""
    needs_all_rows: bool = False
    """Whether the result goes to a file or to JSON, so that no default row limit applies."""

    @property
    def cell_text(self) -> str:
        """`cell_body` without surrounding whitespace. Empty if there is no cell."""
        return (self.cell_body or "").strip()


@dataclass(frozen=True)
class Command:
    """A command. It declares only how it differs from its `Lab` method.

    `reachlab --help` imports every command module, so each imports heavy libraries only inside its handlers.
    """

    name: str
    syntax: Syntax = field(default_factory=dict)
    """The spelling of each parameter that is not just `--its-name`.

    A positional argument is `NAME`, `[NAME]`, `NAME...` or `[NAME...]`, in this mapping's order. An option is
    its flags and its metavar, such as `-k --top-k K`. `None` omits the parameter.
    """
    handler: Handler | None = None
    """Called instead of the method, with a `CommandContext` and keyword arguments.

    Its parameters and `Args:` entries add to the method's, or replace them. It receives the method's other
    parameters only if it has `**options`. It returns text, a data frame, or an object with `to_dict()`.
    """
    help: str | None = None
    """Default: the summary in the handler's docstring, else in the method's."""
    method_name: str | None = None
    """Default: `name`, with underscores."""
    accepts_cell: bool = False
    """Whether the command reads the body of a `%%reach` cell."""
    wrapped: Command | None = None
    """The command that this one extends. It takes the place of the method."""

    def get_method_name(self) -> str:
        """Return the name of the command's `Lab` method."""
        return self.method_name or self.name.replace("-", "_")

    def wrap(self, handler: Handler, syntax: Syntax | None = None) -> Command:
        """Return a command that has this one's parameters, and that runs `handler` instead."""
        return replace(self, syntax={**self.syntax, **(syntax or {})}, handler=handler, wrapped=self)

    def execute(self, context: CommandContext, /, **options: Any) -> Any:
        """Run the command, and return its result."""
        if self.handler:
            return self.handler(context, **options)
        return getattr(context.lab, self.get_method_name())(**options)


def wrap_data_frame(result: Any) -> Any:
    """Wrap a plain data frame in a `DisplayFrame` for display. A subclass keeps its own representation."""
    if type(result).__name__ != "DataFrame":
        return result
    from reachlab.analysis.frame_view import DisplayFrame

    return DisplayFrame(result)
