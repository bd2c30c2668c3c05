"""The context of a command in a terminal."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from reachlab.commands.command import CommandContext
from reachlab.core.lab_directory import DEFAULT_LAB_DIRECTORY


@dataclass(kw_only=True)
class TerminalContext(CommandContext):
    """Adds the values of the global options `--lab`, `--tools` and `--json`."""

    lab_directory: str
    tool_sources: Sequence[str]
    is_json_output: bool

    def format_global_options(self) -> str:
        """Return the options, each after a space, that give another command the same lab and tools."""
        options = [] if self.lab_directory == DEFAULT_LAB_DIRECTORY else [("--lab", self.lab_directory)]
        options += [("--tools", source) for source in self.tool_sources]
        return "".join(f" {flag} {shlex.quote(value)}" for flag, value in options)
