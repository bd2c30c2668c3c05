"""Tab completion for `%reach`."""

from __future__ import annotations

import glob
import os
import sys
from argparse import Action
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from reachlab.commands.parser import CommandParser

if TYPE_CHECKING:
    from reachlab.lab import Lab

_MAX_RECENT_IDS = 20
_COMPLETERS: dict[str, Callable[[Lab], Iterable[str]]] = {
    "tool": lambda lab: (tool.name for tool in lab.tools()),
    "variant": lambda lab: lab.variants(),
    "agent": lambda lab: ["owner", *lab.permissions()["agent"].dropna(), *lab.tokens()["agent"]],
    "ticket": lambda lab: (ticket.id for ticket in lab.approvals()),
    "task": lambda lab: lab.tasks(limit=_MAX_RECENT_IDS)["id"],
    "run": lambda lab: lab.runs(last=_MAX_RECENT_IDS)["id"],
}


def list_completions(parser: CommandParser, lab: Lab, variables: Mapping[str, Any], line: str) -> list[str]:
    """Return completions for the last token of `line`, the text between `%reach` and the cursor."""
    *previous_tokens, prefix = f"{line}\0".split()
    prefix = prefix[:-1].lstrip("\"'")
    choices: Iterable[str]
    if previous_tokens in ([], ["help"]):
        choices = parser.commands
    elif previous_tokens[0] not in parser.commands:
        choices = []
    elif prefix.startswith("-") or (argument := _find_next_argument(parser, previous_tokens)) is None:
        choices = parser.list_options(previous_tokens[0])
    elif argument.choices:
        choices = argument.choices
    elif argument.dest == "arguments":
        choices = (
            f"{name}=" for tool in lab.tools() if tool.name in previous_tokens for name in tool.parameters
        )
    elif completer_name := _find_completer_name(argument):
        choices = _COMPLETERS[completer_name](lab)
    elif argument.dest in ("model", "writer"):
        choices = ["local", *_find_variables_by_type(variables, ("reachlab.models.model", "Model"))]
    else:
        choices = [
            *_find_variables_by_type(variables, ("builtins", "list"), ("pandas", "DataFrame")),
            *_complete_path(prefix),
        ]
    return [choice for choice in dict.fromkeys(choices) if choice.startswith(prefix)]


def _find_next_argument(parser: CommandParser, tokens: Sequence[str]) -> Action | None:
    """Return the argument that the next token would fill. `tokens` starts with a command name."""
    actions = [argument.action for argument in parser.list_arguments(tokens[0])]
    positionals = [action for action in actions if not action.option_strings]
    options_by_flag = {flag: action for action in actions for flag in action.option_strings}
    option = None
    for token in tokens[1:]:
        if token.startswith("-"):
            option = options_by_flag.get(token)
            option = option if option and option.nargs != 0 else None
        elif option:
            option = option if option.nargs == "+" else None
        elif positionals and positionals[0].nargs not in ("*", "+"):
            positionals.pop(0)
    return option or next(iter(positionals), None)


def _find_completer_name(argument: Action) -> str | None:
    return next(
        (name for name in (argument.dest, str(argument.metavar).lower()) if name in _COMPLETERS), None
    )


def _complete_path(prefix: str) -> list[str]:
    expanded_prefix = os.path.expanduser(prefix)
    return [
        prefix + path[len(expanded_prefix) :] + ("/" if os.path.isdir(path) else "")
        for path in sorted(glob.glob(glob.escape(expanded_prefix) + "*"))
    ]


def _find_variables_by_type(variables: Mapping[str, Any], *classes: tuple[str, str]) -> list[str]:
    """Return the names of the variables that are instances of `classes`, without importing a module.

    Each item of `classes` is a pair of a module name and a class name.
    """
    loaded_classes = tuple(
        getattr(sys.modules[module], name) for module, name in classes if module in sys.modules
    )
    return [
        name
        for name, value in variables.items()
        if isinstance(value, loaded_classes) and name[0] != "_" and name != "In"
    ]
