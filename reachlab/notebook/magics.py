"""`%reach` and `%%reach`: parse a line, run its command on the notebook's lab, and return the result."""

import re
from functools import cached_property
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from reachlab.commands.command import CommandContext, wrap_data_frame
from reachlab.commands.messages import format_single_line, print_message, simplify_warnings
from reachlab.commands.parser import CommandParser
from reachlab.core.boundary import defer_interrupts
from reachlab.core.errors import InputError, ReachlabError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.lab import Lab
from reachlab.notebook.comparison_display import register_comparison_formatter
from reachlab.notebook.completion import list_completions
from reachlab.notebook.line_tokenizer import tokenize_line
from reachlab.notebook.streamed_output import StreamedOutput

_MAGIC_LINE_PATTERN = r"(?P<prefix>\s*(?:[\w., ]+=\s*)?)%?%reach\s(?P<arguments>.*)"


class PlainText(str):
    """A string that a notebook displays without quotes or `repr` escapes."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(escape_invisible(self))


@magics_class
class ReachMagics(Magics):
    """The magics of one kernel."""

    shell: InteractiveShell
    _lab: Lab | None = None

    @property
    def lab(self) -> Lab:
        """The `Lab` in the variable `lab`, or else the one that was used last."""
        variables = self.shell.user_ns
        if isinstance(user_lab := variables.get("lab"), Lab):
            self._lab = user_lab
            return user_lab
        if self._lab is None:
            self._lab = Lab()
        name = "reach_lab" if "lab" in variables else "lab"
        if name not in variables:
            variables[name] = self._lab
            if name != "lab":
                print_message(
                    "reachlab", "the variable `lab` is not a Lab, so %reach's lab is named `reach_lab`."
                )
        return self._lab

    @cached_property
    def _parser(self) -> CommandParser:
        return CommandParser("%reach", "reachlab.notebook")

    @no_var_expand
    @line_cell_magic
    def reach(self, line: str, cell: str | None = None) -> object:
        """Run a reachlab command on the notebook's `lab`, and return its result.

        `%reach` lists the commands, and `%reach COMMAND --help` describes one.
        """
        try:
            with simplify_warnings():
                result = self._run_command(re.sub(r"^\s*([\w-]+)\?+\s*$", r"\1 --help", line), cell)
        except ReachlabError as error:
            raise UsageError(format_single_line(error)) from None
        return PlainText(result) if type(result) is str else wrap_data_frame(result)

    @defer_interrupts
    def _run_command(self, line: str, cell: str | None) -> object:
        parsed = self._parser.parse_command(tokenize_line(line))
        if isinstance(parsed, str):
            return parsed
        command = parsed.command
        if cell and cell.strip() and not command.accepts_cell:
            raise InputError(
                f"{command.name} takes no cell body, so it was not run. "
                f"Write `%reach {command.name}`, with one %."
            )
        streamed_output = StreamedOutput()
        context = CommandContext(self.lab, cell, self.shell.user_ns, on_chunk=streamed_output.append_chunk)
        result = parsed.execute(context)
        streamed_output.finalize_output(keep_lines=bool(context.failure_message))
        if context.failure_message:
            print_message("failed", context.failure_message)
        return result

    def complete_command(self, _shell: InteractiveShell, event: Any) -> list[str]:
        """Return the completions for `event`. This is IPython's `complete_command` hook."""
        line = event.text_until_cursor.partition("%reach")[2]
        return list_completions(self._parser, self.lab, self.shell.user_ns, line)


def register_extension(shell: InteractiveShell) -> None:
    """Register the magics and their completer in `shell`, and define `lab`. This is idempotent."""
    assert shell.magics_manager is not None
    magics = shell.magics_manager.registry.get(ReachMagics.__name__)
    if magics is None:
        magics = ReachMagics(shell)
        shell.register_magics(magics)
        shell.set_hook("complete_command", magics.complete_command, re_key=_MAGIC_LINE_PATTERN)  # type: ignore[no-untyped-call]
        shell.input_transformers_cleanup.append(_preserve_question_marks)
        register_comparison_formatter(shell)
    _ = magics.lab


def _preserve_question_marks(lines: list[str]) -> list[str]:
    """Rewrite `%reach run Will it rain?`, which IPython would parse as a request for help on `rain`."""
    if lines and lines[0].startswith("%%"):
        return lines
    return [
        f"{match['prefix']}get_ipython().run_line_magic('reach', {match['arguments']!r})\n"
        if line.rstrip().endswith("?") and (match := re.match(_MAGIC_LINE_PATTERN, line))
        else line
        for line in lines
    ]
