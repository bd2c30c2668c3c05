"""Parse JSON, JSON Lines and YAML, and track line numbers for error messages."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reachlab.core.errors import InputError
from reachlab.core.record import Record
from reachlab.sources.formats.files import MAX_FILE_BYTES, SourceFile, build_size_error
from reachlab.sources.formats.jsonc import convert_jsonc, is_editor_config
from reachlab.sources.formats.yaml_values import MAX_DEPTH, KeyPath, parse_yaml

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")

_WHITESPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass
class Document:
    """A parsed JSON value and its source."""

    value: Any
    name: str
    path: Path | None = None
    is_remote: bool = False
    """Whether it was downloaded from a URL, and is therefore untrusted."""
    is_offline: bool = False
    """Whether starting or querying the servers that it names is forbidden."""
    is_yaml: bool = False
    truncated_line: int | None = None
    line_numbers: dict[KeyPath, int] = field(default_factory=dict, repr=False)
    json_text: str = field(default="", repr=False)
    skipped_tools: dict[str, str] = field(default_factory=dict, repr=False)
    """Maps the name of each tool that was skipped with a warning to the reason."""

    def format_location(self, *keys: str | int) -> str:
        """Format the source location of the value at `keys` for an error message.

        >>> parse_document("tools:\\n  - name: ping", "a.yaml").format_location("tools", 0)
        'a.yaml, line 2'
        """
        for end in range(len(keys), 0, -1):
            if line := self._resolved_line_numbers.get(keys[:end]):
                return f"{self.name}, line {line}"
        index = next((key for key in keys if isinstance(key, int)), None)
        return self.name if index is None else f"{self.name}, item {index + 1}"

    def check_comments(self) -> None:
        """Raise `InputError` if a YAML comment has probably truncated an unquoted string."""
        if self.truncated_line:
            raise InputError(
                f"{self.name}, line {self.truncated_line}: YAML drops the text from the '#' on. "
                "Put the value in quotes, or if it is a comment, put a space after the '#'."
            )

    def parse_record[R: Record](
        self, record_type: type[R], fields: Mapping[str, Any], keys: KeyPath, subject: str
    ) -> R:
        """Build a `record_type` from the `fields` at `keys`. An error names the invalid field's line."""
        try:
            return record_type.model_validate(fields)
        except ValidationError as error:
            field_keys = error.errors()[0]["loc"]
        return record_type.parse_fields(fields, f"{self.format_location(*keys, *field_keys)}, {subject}")

    @cached_property
    def _resolved_line_numbers(self) -> dict[KeyPath, int]:
        if "\n" not in self.json_text.strip():
            return self.line_numbers
        # The JSON parser reports no positions, so compute them lazily with the YAML parser.
        try:
            return parse_yaml(re.sub(r"\\u|[^\n -~]", " ", self.json_text), self.name)[1]
        except InputError:
            return {}


def load_document(file: SourceFile, encoding: str | None = None) -> Document:
    """Parse a file returned by `fetch_file`."""
    document = parse_document(file.decode_text(encoding), file.name, file.suffix)
    document.path, document.is_remote = file.path, file.path is None
    return document


def parse_document(text: str, name: str, suffix: str = "") -> Document:
    """Parse `text`. Consecutive JSON values, as in JSON Lines, become a list.

    >>> parse_document("{country: no, version: 1.10, size: 3}", "a.yaml").value
    {'country': 'no', 'version': '1.10', 'size': 3}
    """
    if len(text) > MAX_FILE_BYTES:
        raise build_size_error(name)
    is_json = suffix == ".json" or suffix in JSON_LINES_SUFFIXES
    if suffix not in YAML_SUFFIXES + JSON_LINES_SUFFIXES and is_editor_config(text, suffix):
        text, is_json = convert_jsonc(text), True
    if is_json or (suffix not in YAML_SUFFIXES and re.match(r'\s*(\[\s*)?\{\s*"', text)):
        values, lines = _parse_json(text, name)
        if len(values) == 1 and (suffix not in JSON_LINES_SUFFIXES or isinstance(values[0], list)):
            return Document(values[0], name, json_text=text)
        return Document(values, name, line_numbers=lines)
    value, lines, truncated_line = parse_yaml(text, name)
    return Document(value, name, is_yaml=True, truncated_line=truncated_line, line_numbers=lines)


def check_depth(value: Any, location: str) -> None:
    """Raise `InputError` if `value` is cyclic or nested deeper than `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [
            *{
                id(child): child
                for items in children
                for child in items
                if isinstance(child, (dict, list, tuple))
            }.values()
        ]
        if not level:
            return
    raise InputError(f"{location}: nested past the limit of {MAX_DEPTH} levels.")


class _DuplicateKeyError(Exception):
    pass


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise _DuplicateKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value


_decode_json = json.JSONDecoder(object_pairs_hook=_build_unique_dict).raw_decode


def parse_json_cell(text: str) -> Any:
    """Parse a table cell as JSON. Raise `ValueError` if it is not JSON."""
    try:
        return json.loads(text, object_pairs_hook=_build_unique_dict)
    except _DuplicateKeyError as error:
        raise InputError(f"the key {error.args[0]!r} is given twice. Keep one.") from None


def _parse_json(text: str, name: str) -> tuple[list[Any], dict[KeyPath, int]]:
    values: list[Any] = []
    lines: dict[KeyPath, int] = {}
    line, start, end = 1, 0, 0
    has_surrogates = _SURROGATE.search(text)
    while (space := _WHITESPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = _decode_json(text, start)
            if has_surrogates:
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            context_text = (
                f" (in the value that starts on line {line})" if values and error.lineno != line else ""
            )
            raise InputError(
                f"{name}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}{context_text}. "
                "JSON has double quotes, no comments and no trailing commas."
            ) from None
        except _DuplicateKeyError as error:
            line += _find_duplicate_key_line(text[start:]) - 1
            raise InputError(
                f"{name}, line {line}: the key {error.args[0]!r} is given twice. Keep one."
            ) from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: nested past the limit of {MAX_DEPTH} levels.") from None
        except UnicodeEncodeError:
            raise InputError(f"{name}, line {line}: a \\u escape is a lone surrogate. Remove it.") from None
        except ValueError:
            raise InputError(f"{name}, line {line}: a number is too long to read. Quote it.") from None
        lines[len(values),] = line
        values.append(value)
    check_depth(values, name)
    return values, lines


def _find_duplicate_key_line(text: str) -> int:
    """Return the line number of the first duplicate key in the JSON `text`."""
    key_stack: list[set[str]] = []
    for token in re.finditer(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]', text):
        if token[0] == "{":
            key_stack.append(set())
        elif token[0] == "}":
            key_stack.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in key_stack[-1]:
                return text.count("\n", 0, token.start()) + 1
            key_stack[-1].add(key)
    return 1
