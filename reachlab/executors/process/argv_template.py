"""Substitute a call's arguments into a program's argument list."""

import re
from collections.abc import Iterator
from math import inf
from pathlib import PurePath
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.executors.errors import ArgumentError
from reachlab.executors.options import format_location, format_value, restore_placeholder
from reachlab.executors.process.code_injection import VALUE_MARKER, CodeInjectionError, Word, check_command

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")
_MAX_REPEATS_CHECKED = 4
"""No program takes more than three data words between its last fixed word and a script."""


class ArgvTemplate:
    """An argv in which `{name}` is a placeholder. A value is never split into words or read as an option.

    A nested list is a group, which is omitted entirely when one of its arguments is absent.

    >>> schema = {"type": "object", "properties": {"count": {}, "files": {}}}
    >>> tool = rl.Tool(name="t", input_schema=schema)
    >>> template = ArgvTemplate(["head", ["-n", "{count}"], "{files}"], tool)
    >>> template.build_argv({"files": ["a b.txt", "c; d"]})
    ['head', 'a b.txt', 'c; d']
    """

    def __init__(self, words: list[Any], tool: Tool) -> None:
        self._location = format_location(tool)
        schemas = {name: entry if isinstance(entry, dict) else {} for name, entry in tool.parameters.items()}
        self._defaults = {name: schema.get("default") for name, schema in schemas.items()}
        self._groups = [
            [self._parse_word(word) for word in (entry if isinstance(entry, list) else [entry])]
            for entry in words
        ]
        self.words = [word for group in self._groups for word in group]
        self._marked_words = [_mark_values(word) for word in self.words]
        self.parameter_names = {name for word in self.words for name in _find_placeholders(word)}
        self._stdin: Word | None = None
        self._program_position = -1
        required = tool.input_schema.get("required", ())
        self._check_optional_values(
            {name for name, value in self._defaults.items() if value is None} - {*required}
        )

    def validate_command(self, stdin: ArgvTemplate | None = None) -> None:
        """Raise `InputError` if a value could select the program, run as code, or name an option."""
        if not self.words or _find_placeholders(self.words[0]):
            raise InputError(
                f"{self._location}: the first word must be a program, with no placeholder in it."
            )
        if any(_find_placeholders(word) for word in self._groups[0]) and len(self._groups) > 1:
            raise InputError(f"{self._location}: command[0] must be a program, outside any optional group.")
        for word in self.words:
            if re.match(r"-+\{[^{]", word) and _find_placeholders(word):
                raise InputError(f"{self._location}: in {word!r} a value would name an option.")
        text = "".join(stdin.words) if stdin else ""
        self._stdin = Word(_mark_values(text), f"stdin, {text!r}")
        try:
            self._program_position = self._check_injection([[word] for word in self._marked_words])
        except CodeInjectionError as error:
            raise InputError(f"{self._location}: {error}") from None

    def build_argv(self, arguments: dict[str, Any]) -> list[str]:
        """Return the argv for a call with `arguments`."""
        values = self._defaults | arguments
        argv: list[str] = []
        expansions: list[list[str]] = [[] for _ in self.words]
        is_after_options, start = False, 0
        for group in self._groups:
            start += len(group)
            if any(values[name] is None for word in group for name in _find_placeholders(word)):
                continue
            for position, word in enumerate(group, start - len(group)):
                for text in _expand_word(word, values):
                    if "\0" in text:
                        raise ArgumentError(
                            f"{_find_placeholders(word)[0]}: a program cannot be given a NUL character."
                        )
                    if text.startswith("-") and not word.startswith("-") and not is_after_options:
                        raise ArgumentError(
                            f"{_find_placeholders(word)[0]}: {text[:60]!r} starts with '-', so the program "
                            "would parse it as an option."
                        )
                    argv.append(text)
                    if len(expansions[position]) < _MAX_REPEATS_CHECKED:
                        # With an empty value, `-F{name}` takes the next word as its value.
                        marked = self._marked_words[position]
                        is_bare_option = word.startswith("-") and text == marked.replace(VALUE_MARKER, "")
                        expansions[position].append(text if is_bare_option else marked)
                # A wrapper's `--` does not end its program's options, and `find` reads its actions after one.
                if word == "--" and position > self._program_position:
                    is_after_options |= "find" not in (PurePath(other_word).name for other_word in self.words)
        self._check_shifted_words(expansions)
        return argv

    def render_text(self, arguments: dict[str, Any]) -> str:
        """Return the substituted words as one string, for stdin. No option checks apply."""
        return "".join(_substitute_values(word, self._defaults | arguments) for word in self.words)

    def _check_injection(self, expansions: list[list[str]]) -> int:
        """Run `check_command`. `expansions` has the marked words that each template word expands to."""
        assert self._stdin
        locations = [
            f"command[{index}]{f'[{offset}]' if len(group) > 1 else ''}, {word!r}"
            for index, group in enumerate(self._groups)
            for offset, word in enumerate(group)
        ]
        words = [
            Word(text, locations[index], index) for index, texts in enumerate(expansions) for text in texts
        ]
        return check_command(words, self._stdin)

    def _check_shifted_words(self, expansions: list[list[str]]) -> None:
        """An omitted or repeated word shifts the following ones, which can move a value into a script."""
        changed_words = [
            self.words[index] for index, word in enumerate(self._marked_words) if expansions[index] != [word]
        ]
        if changed_words and self._stdin:
            try:
                self._check_injection(expansions)
            except CodeInjectionError as error:
                names = ", ".join(
                    dict.fromkeys(name for word in changed_words for name in _find_placeholders(word))
                )
                raise ArgumentError(
                    f"{names}: pass exactly one non-empty value. Otherwise, in {error}"
                ) from None

    def _parse_word(self, word: Any) -> str:
        word = restore_placeholder(word)
        if type(word) not in (str, int):
            raise InputError(f"{self._location}: put the word {word!r} in quotes.")
        for name in _find_placeholders(str(word)):
            if name not in self._defaults:
                cause = format_unknown_name("parameter", name, self._defaults)
                raise InputError(f"{self._location}: {cause} For literal braces, write {{{{{name}}}}}.")
        return str(word)

    def _check_optional_values(self, optional_names: set[str]) -> None:
        for previous_group, group in zip(self._groups, self._groups[1:-1], strict=False):
            option, word = previous_group[-1:], group[0] if len(group) == 1 else ""
            follows_option = option and re.fullmatch(r"--?\w[\w-]*", option[0])
            if follows_option and word.startswith("{") and optional_names & {*_find_placeholders(word)}:
                raise InputError(
                    f"{self._location}: without {word}, {option[0]} could take the next word as its value. "
                    f'Group them, as [{option[0]}, "{word}"], or make the parameter required.'
                )


def _find_placeholders(word: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(word) if name]


def _mark_values(word: str) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or VALUE_MARKER, word)


def _expand_word(word: str, values: dict[str, Any]) -> Iterator[str]:
    """Yield `word` with `values` substituted, once per item if one of its values is a list."""
    list_name = next((name for name in _find_placeholders(word) if isinstance(values[name], list)), None)
    if list_name is None:
        yield _substitute_values(word, values)
    else:
        yield from (_substitute_values(word, values | {list_name: item}) for item in values[list_name])


def _substitute_values(word: str, values: dict[str, Any]) -> str:
    # Most programs do not parse an integer in exponent notation.
    return _PLACEHOLDER.sub(lambda match: match[1] or format_value(values[match[2]], integer_limit=inf), word)
