"""Parse a command as its programs would, to find a template value that one of them would run as code."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby, takewhile
from typing import NamedTuple

from reachlab.executors.process.program_syntax import (
    CODE_VARIABLES,
    PROGRAMS,
    ProgramSyntax,
    normalize_program_name,
)

VALUE_MARKER = "\0"
"""Marks the position of a value in `Word.text`. No real argument can contain it."""
_STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_VALUE_KINDS = ("inline", "script", "shell", "code", "command", "entrypoint", "variable", "data", "pair")
_CODE_ROLES = ("script", "inline", "shell")


class Word(NamedTuple):
    """One argument, with the template element that it came from."""

    text: str
    location: str = ""
    position: int = 0


class CodeInjectionError(Exception):
    """A value would be run as code. The message names the template element and the safe alternative."""


@dataclass(frozen=True)
class _ParseState:
    """The parser's state at one position in a program's arguments."""

    name: str
    words: tuple[Word, ...]
    roles: tuple[str, ...]
    has_script: bool = False
    reads_options: bool = True
    entrypoint: tuple[Word, ...] = ()
    is_speculative: bool = False
    """Whether `name` was another program's argument, and may be data. If so, only inline code is rejected."""

    @property
    def program(self) -> ProgramSyntax:
        return PROGRAMS[self.name]


def check_command(words: list[Word], stdin: Word) -> int:
    """Raise `CodeInjectionError` if a value is code. Return the position of the innermost wrapped program."""
    return _InjectionChecker(stdin).check_words(tuple(words))


class _InjectionChecker:
    """Visits each possible parse once, since an unlisted option may or may not take a value."""

    def __init__(self, stdin: Word) -> None:
        self._stdin = stdin
        self._program_position = 0

    def check_words(self, words: tuple[Word, ...]) -> int:
        pending = [*self._start_command(words, None)]
        for index, word in enumerate(words[1:], 1):  # An unknown wrapper may precede `sh -c`.
            program = PROGRAMS.get(name := normalize_program_name(word.text))
            if program and program.runs_stdin and program.operands == "script data":
                pending.insert(
                    0, _ParseState(name, words[index + 1 :], ("script", "data"), is_speculative=True)
                )
        visited = set()
        while pending:
            if (state := pending.pop()) not in visited:
                visited.add(state)
                pending.extend(self._parse_word(state))
        return self._program_position

    def _start_command(self, words: tuple[Word, ...], parent: _ParseState | None) -> Iterator[_ParseState]:
        while parent and words and re.match(r"[\w\0]+=", words[0].text):
            self._check_variable(words[0], parent)
            words = words[1:]
        if not words or (parent and parent.is_speculative):
            return
        if parent:
            self._reject_value(words[0], parent, "command")
        self._program_position = max(self._program_position, words[0].position)
        if program := PROGRAMS.get(name := normalize_program_name(words[0].text)):
            arguments = self._add_input_values(name, words[1:])
            yield _ParseState(name, arguments, tuple(program.operands.split()))
        elif words[0].text == "-" and parent and parent.name == "uv run":
            self._reject_value(self._stdin, parent, "script")

    def _add_input_values(self, name: str, words: tuple[Word, ...]) -> tuple[Word, ...]:
        """Mark where `xargs` inserts its input, and `find` a path that begins with a value."""
        if name == "find" and any(VALUE_MARKER in word.text for word in words):
            return tuple(word._replace(text=word.text.replace("{}", VALUE_MARKER)) for word in words)
        if name != "xargs" or VALUE_MARKER not in self._stdin.text:
            return words
        for index, word in enumerate(words):
            if match := re.fullmatch(r"-[0oprtx]*([Ii])(.*)|--replace(?:=(.*))?", word.text):
                is_separate = match[1] == "I" and not match[2] and index + 1 < len(words)
                marker = words[index + 1].text if is_separate else match[2] or match[3] or "{}"
                start = index + 1 + is_separate
                marked_words = (
                    argument._replace(text=argument.text.replace(marker, VALUE_MARKER))
                    for argument in words[start:]
                )
                return (*words[:start], *marked_words)
            if normalize_program_name(word.text) in PROGRAMS:
                break
        # Appended input may begin with "-", so it can also be an option of the wrapped program.
        return (*words, self._stdin._replace(text=f"-{VALUE_MARKER}"))

    def _parse_word(self, state: _ParseState) -> Iterator[_ParseState]:
        if not state.words:
            if state.program.runs_stdin and not state.has_script:
                self._reject_value(self._stdin, state, "script")
            return
        word, next_state = state.words[0], replace(state, words=state.words[1:])
        is_option = word.text.startswith("-") or word.text in state.program.code.split()
        if state.name == "xargs" and word.location == self._stdin.location:
            return  # With no command, xargs prints its input.
        if state.reads_options and word.text == "--":
            yield replace(next_state, reads_options=state.name == "find")
        elif word.text == "-" and state.name in ("env", "su", "runuser"):
            yield next_state
        elif state.reads_options and is_option and word.text != "-":
            yield from self._parse_option(word, next_state)
        elif state.reads_options and re.fullmatch(r"\+[a-z]+", word.text) and "+o" in state.program.code:
            yield next_state
        else:
            yield from self._parse_operand(word, next_state)

    def _parse_option(self, word: Word, state: _ParseState) -> Iterator[_ParseState]:
        program = state.program
        if program.has_short_options and not word.text.startswith("--"):
            for index, letter in enumerate(word.text[1:], 2):
                option, remainder = word.text[0] + letter, word.text[index:]
                self._reject_value(word._replace(text=option), state, "option")
                state = self._apply_flag(option, state)
                if option in program.attached.split():
                    break
                if kinds := _find_kinds(program, option):
                    value = word._replace(text=remainder) if remainder else None
                    yield from self._parse_value(kinds[0], value, state)
                    return
            yield state
            return
        option, separator, text = word.text.partition("=")
        if not program.has_short_options and option.startswith("--") and not _find_kinds(program, option):
            option = option[1:]  # sqlite3 accepts `--cmd` for `-cmd`.
        self._reject_value(word._replace(text=option), state, "option")
        if option in program.modes:
            self._reject_value(word, state, "inline")
        state = self._apply_flag(option, state)
        kinds = _find_kinds(program, option)
        if not kinds:
            yield state
            if option in program.modes or any(
                fnmatchcase(option, pattern) for pattern in program.flags.split()
            ):
                return
            kinds = _find_kinds(program, option, is_prefix=True) if program.has_short_options else []
            kinds += ["data"] * program.has_unlisted_options
        for kind in kinds:
            yield from self._parse_value(kind, word._replace(text=text) if separator else None, state)

    def _apply_flag(self, option: str, state: _ParseState) -> _ParseState:
        if option in state.program.interactive.split():
            self._reject_value(self._stdin, state, "script")
        match state.program.modes.get(option, "").split():
            case []:
                return state
            case ["...", role]:
                return replace(state, roles=(*state.roles[:-1], role))
            case ["data"] if state.roles[0] == "shell":  # `sh -c -s SCRIPT` still runs SCRIPT.
                return state
            case roles:
                return replace(state, roles=tuple(roles))

    def _parse_value(self, kind: str, value: Word | None, state: _ParseState) -> Iterator[_ParseState]:
        """Consume an option's value, which is the next word if `value` is None."""
        if value is None:
            if not state.words:
                yield state
                return
            value, state = state.words[0], replace(state, words=state.words[1:])
        if kind == "variable":
            self._check_variable(value, state)
        elif kind not in ("data", "pair"):
            self._reject_value(value, state, kind)
        if kind == "command":
            yield from self._parse_embedded_command(value, state)
            return
        if kind in _CODE_ROLES:
            yield from self._check_script(kind, value, state)
            roles = state.roles[1:] if state.roles[0] in _CODE_ROLES and state.roles[1:] else state.roles
            state = replace(state, roles=roles, has_script=True)
        elif kind == "pair":
            state = replace(state, words=state.words[1:])
        elif kind == "entrypoint":
            state = replace(state, entrypoint=(value,))
        yield state

    def _parse_embedded_command(self, first: Word, state: _ParseState) -> Iterator[_ParseState]:
        if state.name == "env":
            words = [first._replace(text=text) for text in _split_shell_code(first.text)]
            yield replace(state, words=(*words, *state.words))
        elif state.name == "find":
            arguments = tuple(takewhile(lambda word: word.text not in (";", "+"), state.words))
            yield replace(state, words=state.words[len(arguments) :])
            yield from self._start_command((first, *arguments), state)
        else:
            yield from self._start_command((first, *state.words), state)

    def _parse_operand(self, word: Word, state: _ParseState) -> Iterator[_ParseState]:
        role, remaining_roles = state.roles[0], state.roles[1:] or state.roles
        if not state.has_script and (program := PROGRAMS.get(name := f"{state.name} {word.text}")):
            yield replace(state, name=name, roles=tuple(program.operands.split()), reads_options=True)
            return
        if role == "command":
            if state.name in ("env", "sudo") and "=" in word.text.partition(VALUE_MARKER)[0]:
                self._check_variable(word, state)
                yield state
            else:
                yield from self._start_command((*state.entrypoint, word, *state.words), state)
            return
        if role != "data":
            self._reject_value(word, state, role)
        if role == "subcommand":
            return
        if role == "shell" and len(state.roles) == 1:  # The operands are joined into one command line.
            for operand in state.words:
                self._reject_value(operand, state, role)
            line = " ".join(operand.text for operand in (word, *state.words))
            yield from self._check_script(role, word._replace(text=line), state)
            return
        if role in _CODE_ROLES:
            yield from self._check_script(role, word, state)
        is_last = role in _CODE_ROLES or len(state.roles) == 1 or bool(state.entrypoint)
        yield replace(
            state,
            roles=remaining_roles,
            has_script=state.has_script or role in _CODE_ROLES,
            reads_options=state.reads_options and (state.program.permutes or not is_last),
        )

    def _check_script(self, role: str, script: Word, state: _ParseState) -> Iterator[_ParseState]:
        """Reject a value in stdin if the fixed `script` is, or executes, the standard input."""
        if role == "script" and script.text in _STDIN_PATHS:
            self._reject_value(self._stdin, state, role)
        if role == "shell" and VALUE_MARKER in self._stdin.text and VALUE_MARKER not in script.text:
            tokens = _split_shell_code(script.text)
            for is_separator, texts in groupby(tokens, lambda text: not text.strip(";&|()")):
                if not is_separator:
                    yield from self._start_command(tuple(Word(text) for text in texts), state)

    def _check_variable(self, word: Word, state: _ParseState) -> None:
        name = word.text.partition("=")[0]
        if VALUE_MARKER in name or CODE_VARIABLES.fullmatch(name):
            self._reject_value(word, state, "variable")

    def _reject_value(self, word: Word, state: _ParseState, role: str) -> None:
        if VALUE_MARKER not in word.text or (state.is_speculative and role not in ("inline", "shell")):
            return
        advice = state.program.advice
        if role == "variable":
            advice = "Set a variable with a fixed name that only your own program reads."
        usage = {
            "command": "as the program to start",
            "subcommand": "as its subcommand",
            "option": "as an option",
            "variable": "in a variable that selects code",
        }.get(role, "as code or as the name of code")
        raise CodeInjectionError(
            f"{word.location}: a value would be run as code, since {state.name} reads it {usage}. {advice}"
        )


def _find_kinds(program: ProgramSyntax, option: str, is_prefix: bool = False) -> list[str]:
    """Return the kinds of value that `option` takes. GNU programs accept a prefix of a long option."""
    return [
        kind
        for kind in _VALUE_KINDS
        if any(
            listed_option.startswith(option) if is_prefix else listed_option == option
            for listed_option in getattr(program, kind).split()
        )
    ]


def _split_shell_code(code: str) -> list[str]:
    lexer = shlex.shlex(code, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    tokens: list[str] = []
    with suppress(ValueError):  # The tokens before an unclosed quotation are still checked.
        tokens.extend(lexer)
    return tokens
