"""Discover the commands and parse their arguments, for both `%reach` and the command line."""

from __future__ import annotations

import pkgutil
import re
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.overview import COMMAND_GROUPS, format_overview
from reachlab.core.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from reachlab.commands.arguments import Argument

_HELP_TOKENS = ("-h", "--help", "help")


@dataclass(frozen=True)
class ParsedCommand:
    """A command and its parsed arguments."""

    command: Command
    arguments: Sequence[Argument]
    values: Namespace
    global_options: Namespace

    def execute(self, context: CommandContext) -> Any:
        """Resolve the notebook variables in the arguments, run the command and return its result."""
        options: dict[str, Any] = {}
        for argument in self.arguments:
            options |= argument.build_keyword(getattr(self.values, argument.name), context.variables)
        return self.command.execute(context, **options)


class _HelpRequestedError(Exception):
    """Carries the help text out of argparse, which would otherwise print it and exit."""


class _RaisingArgumentParser(ArgumentParser):
    """A parser that raises an exception instead of exiting, which would stop a kernel."""

    def __init__(self, prog: str, **settings: Any) -> None:
        # An accepted abbreviation would become ambiguous when a command gains an option. The help is
        # returned as text, so it has no color codes, although a kernel sets FORCE_COLOR.
        super().__init__(prog, allow_abbrev=False, color=False, **settings)

    def error(self, message: str) -> NoReturn:
        punctuation = "" if message.endswith((".", "?")) else "."
        raise InputError(f"{message}{punctuation} See `{self.prog} --help`.")

    def print_help(self, file: Any = None) -> NoReturn:
        raise _HelpRequestedError(self.format_help().rstrip())


class CommandParser:
    """Parses the commands of one interface: those in `reachlab.commands`, plus those in `package`.

    A command in `package` replaces a shared command of the same name. `add_global_options` adds the options
    that every command of the interface accepts, and returns them.
    """

    def __init__(
        self,
        prog: str,
        package: str,
        add_global_options: Callable[[ArgumentParser], list[Action]] = lambda _: [],
    ) -> None:
        self.commands = dict(
            sorted((_discover_commands("reachlab.commands") | _discover_commands(package)).items())
        )
        self._prog = prog
        self._global_parser = _RaisingArgumentParser(prog, add_help=False)
        self._global_actions = add_global_options(self._global_parser)

    def parse_command(self, tokens: Sequence[str]) -> ParsedCommand | str:
        """Return the command and its parsed arguments, or the help text if `tokens` asks for help."""
        global_options, tokens = self._global_parser.parse_known_args(tokens)
        if tokens[1:] and tokens[0] in _HELP_TOKENS:
            tokens = [tokens[1], "--help"]
        if not tokens or tokens[0] in _HELP_TOKENS:
            options_help = self._global_parser.format_help().partition("\n\n")[2].rstrip()
            return format_overview(self._prog, self.commands, options_help)
        command = self._find_command(tokens[0])
        parser, arguments = self._build_parser(command)
        try:
            values, extra_tokens = parser.parse_known_intermixed_args(tokens[1:])
        except _HelpRequestedError as help_request:
            return str(help_request)
        if option := next((token for token in extra_tokens if re.match(r"--?[^\W\d]", token)), None):
            raise InputError(
                format_unknown_name("option", option.partition("=")[0], self._list_flags(arguments))
            )
        if extra_tokens:
            parser.error(
                f"unexpected argument {extra_tokens[0]!r}. Put quotes around text that contains spaces"
            )
        return ParsedCommand(command, arguments, values, global_options)

    def list_options(self, name: str) -> list[str]:
        """Return the long options of the command `name`."""
        return self._list_flags(self.list_arguments(name))

    def list_arguments(self, name: str) -> list[Argument]:
        """Return the positional arguments of the command `name`, in order, and then its options."""
        return self._build_parser(self.commands[name])[1]

    def _find_command(self, token: str) -> Command:
        if token.startswith("-"):
            raise InputError(format_unknown_name("option", token, self._list_flags([])))
        name = token.replace("_", "-")  # Also accept the method's spelling.
        if name in self.commands:
            return self.commands[name]
        if any(name in names.split() for names in COMMAND_GROUPS.values()):
            other_interface = (
                f"a terminal, as `reachlab {name}`"
                if self._prog[0] == "%"
                else f"a notebook, as `%reach {name}`"
            )
            raise InputError(f"{name} works only in {other_interface}.")
        raise InputError(format_unknown_name("command", name, self.commands))

    def _list_flags(self, arguments: Sequence[Argument]) -> list[str]:
        actions = [*self._global_actions, *(argument.action for argument in arguments)]
        flags = (flag for action in actions for flag in action.option_strings)
        return ["--help", *(flag for flag in flags if flag.startswith("--"))]

    def _build_parser(self, command: Command) -> tuple[ArgumentParser, list[Argument]]:
        from reachlab.commands.arguments import Argument
        from reachlab.commands.parameters import describe_command

        summary, parameters = describe_command(command)
        parser = _RaisingArgumentParser(
            f"{self._prog} {command.name}", description=summary, parents=[self._global_parser]
        )
        positionals = {name: text for name, text in command.syntax.items() if text and text[0] != "-"}
        parser.usage = " ".join(["%(prog)s", *positionals.values(), "[options]"])
        syntax: Mapping[str, str | None] = {**positionals, **dict.fromkeys(parameters, ""), **command.syntax}
        return parser, [
            Argument(parser, parameters[name], text) for name, text in syntax.items() if text is not None
        ]


def _discover_commands(package: str) -> dict[str, Command]:
    modules = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    return {
        command.name: command
        for module in modules
        for command in getattr(import_module(module.name), "COMMANDS", ())
    }
