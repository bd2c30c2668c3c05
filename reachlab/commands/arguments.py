"""Convert a parameter to an argparse argument, and its parsed value to the parameter's value."""

import inspect
import json
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Literal, get_args, get_origin

from reachlab.commands.parameters import Parameter, list_union_members
from reachlab.core.errors import InputError, format_unknown_name

_TOKEN_TYPES = (str, int, float, bool, Literal, PathLike)
"""The types that a token can express. A parameter of any other type accepts a notebook variable."""
_ACCEPTS_VARIABLE_BY_NAME = {"variant": False, "variants": False, "run": True}
"""Exceptions. A variable must not shadow a stored variant, and a `run` filter also takes a `Run`."""
_NARGS_BY_BRACKETS = {(False, False): None, (True, False): "?", (False, True): "+", (True, True): "*"}


class Argument:
    """A parameter as it is written on a command line. `syntax` is described in `Command.syntax`."""

    def __init__(self, parser: ArgumentParser, parameter: Parameter, syntax: str) -> None:
        self.name, self._syntax, self._parameter = parameter.name, syntax, parameter
        self._types = list_union_members(parameter.annotation)
        list_type = next(filter(_is_list_type, self._types), None)
        self._is_list = list_type is not None
        if list_type:
            other_types = [member for member in self._types if member is not list_type]
            self._types = [*other_types, *list_union_members(get_args(list_type)[0])]
        self.is_positional = bool(syntax) and not syntax.startswith("-")
        names, settings = self._build_positional() if self.is_positional else self._build_option()
        if settings.get("action") not in ("store_true", "store_false"):
            settings = self._build_converter() | settings
        self.action = parser.add_argument(*names, default=None, help=self._format_help(), **settings)

    def build_keyword(self, value: Any, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Convert argparse's `value` to a keyword argument, or to none if the argument was omitted."""
        if value is None:
            return {self.name: self._parameter.default} if self._parameter.passes_default else {}
        if isinstance(value, list):
            if self._is_list or not self.is_positional:
                return {self.name: [self._resolve_token(token, variables) for token in value]}
            value = " ".join(value)
        return {self.name: self._resolve_token(value, variables)}

    def _resolve_token(self, token: Any, variables: Mapping[str, Any]) -> Any:
        origins = [get_origin(member) or member for member in self._types]
        accepts_object = any(origin not in _TOKEN_TYPES for origin in origins)
        if not isinstance(token, str) or not _ACCEPTS_VARIABLE_BY_NAME.get(self.name, accepts_object):
            return token
        if token in variables:
            return variables[token]
        if Mapping not in origins or str in origins:
            return token
        try:
            return json.loads(token)
        except ValueError, RecursionError:
            flag = "/".join(self.action.option_strings)
            raise InputError(f"{flag} takes a JSON object or the name of a notebook variable.") from None

    def _build_positional(self) -> tuple[list[str], dict[str, Any]]:
        nargs = _NARGS_BY_BRACKETS[self._syntax.startswith("["), "..." in self._syntax]
        return [self.name], {"nargs": nargs, "metavar": self._syntax.strip("[].")}

    def _build_option(self) -> tuple[list[str], dict[str, Any]]:
        default = self._parameter.default
        is_negated = self._types == [bool] and default is True
        flags = [token for token in self._syntax.split() if token.startswith("-")]
        metavars = tuple(self._syntax.split()[len(flags) :])
        settings: dict[str, Any] = {"dest": self.name, "required": default is inspect.Parameter.empty}
        if self._types == [bool]:
            settings["action"] = "store_false" if is_negated else "store_true"
        elif get_origin(self._types[0]) is tuple:
            item_types = get_args(self._types[0])
            settings |= {"nargs": len(item_types), "type": item_types[0], "metavar": metavars}
        else:
            settings["metavar"] = metavars[0] if metavars else "N" if self._types == [int] else None
            if self._is_list:
                settings |= {"action": "extend", "nargs": "+"} if self._choices else {"action": "append"}
            elif bool in self._types:
                settings |= {"nargs": "?", "const": True}
        return flags or [f"--{'no-' * is_negated}{self.name.replace('_', '-')}"], settings

    @property
    def _choices(self) -> list[str] | None:
        if all(get_origin(member) is Literal for member in self._types):
            return [choice for member in self._types for choice in get_args(member)]
        return None

    def _build_converter(self) -> dict[str, Any]:
        if self._choices:
            return {"choices": self._choices, "type": partial(_parse_choice, self._choices)}
        if self._types == [int]:
            return {"type": _parse_non_negative_int}
        return {"type": float} if self._types == [float] else {}

    def _format_help(self) -> str:
        text, default = self._parameter.description, self._parameter.default
        if not text:
            return SUPPRESS
        if self._types == [bool]:
            text = f"Disable this default: {text}" if default is True else text
        elif not self.is_positional and default not in (None, "", (), {}, inspect.Parameter.empty):
            text += f" Default: {' '.join(default) if isinstance(default, tuple) else default}."
        if self._is_list and not self.is_positional:
            text += " May be repeated."
        return text.replace("%", "%%")  # argparse treats the help as a format string.


def _is_list_type(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return origin is list or (origin in (Iterable, Sequence) and get_args(annotation) == (str,))


def _parse_choice(choices: list[str], text: str) -> str:
    if text not in choices:
        raise ArgumentTypeError(format_unknown_name("choice", text, choices))
    return text


def _parse_non_negative_int(text: str) -> int:
    if not re.fullmatch(r"\d{1,18}", text):
        raise ArgumentTypeError(f"expected a non-negative integer of up to 18 digits, not {text!r:.40}")
    return int(text)
