"""Decode a large JSON or JSON Lines file record by record, without holding its text in memory."""

import json
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import to_json
from reachlab.sources.conversations.values import SURROGATE_ESCAPE
from reachlab.sources.formats.files import MAX_FILE_BYTES

MAX_LOG_BYTES = 4 * 2**30
WINDOW_LENGTH = 4 * 2**20
"""An array or a wrapper object that has more characters than this is split into its elements."""
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_decode_json = json.JSONDecoder().raw_decode


class JsonStream:
    """Yields each top-level value, or the elements of a large one, with the line on which it starts.

    A large object is split only at `list_keys`. Its other members are then discarded.
    """

    def __init__(self, file: IO[str], name: str, list_keys: Collection[str]) -> None:
        self._file, self._name, self._list_keys = file, name, list_keys
        self._text, self._index, self._line = "", 0, 1
        self._read_length, self._is_exhausted = 0, False

    def iter_records(self) -> Iterator[tuple[int, Any]]:
        """Yield `(line, value)` pairs. Raise `InputError` at the first syntax error."""
        try:
            while self._peek_character():
                yield from self._iter_value()
        except RecursionError:
            raise InputError(f"{self._name}, line {self._line}: the JSON is nested too deeply.") from None

    def _iter_value(self) -> Iterator[tuple[int, Any]]:
        character, line = self._peek_character(), self._line
        if values := self._decode_within(WINDOW_LENGTH):
            yield line, values[0]
        elif character == "[":
            for _ in self._iter_members("]"):
                yield from self._iter_value()
        elif character == "{":
            yield from self._iter_object(line)
        else:
            yield line, self._decode_value()

    def _iter_object(self, line: int) -> Iterator[tuple[int, Any]]:
        members, is_wrapper = {}, False
        for _ in self._iter_members("}"):
            key = str(self._decode_value())
            self._consume_character(":")
            if key in self._list_keys and self._peek_character() == "[":
                is_wrapper = True
                for _ in self._iter_members("]"):
                    yield from self._iter_value()
            else:
                members[key] = self._decode_value()
        if not is_wrapper:
            yield line, members

    def _iter_members(self, closing_character: str) -> Iterator[None]:
        """Yield once before each member of the current array or object, which the caller consumes."""
        self._index += 1
        if self._peek_character() != closing_character:
            yield
            while self._peek_character() == ",":
                self._index += 1
                yield
        self._consume_character(closing_character)

    def _decode_value(self) -> Any:
        self._peek_character()
        for length in (WINDOW_LENGTH, 4 * WINDOW_LENGTH, MAX_FILE_BYTES):
            if values := self._decode_within(length):
                return values[0]
        raise InputError(
            f"{self._name}, line {self._line}: a record is over the limit of {MAX_FILE_BYTES >> 20} MB."
        )

    def _decode_within(self, length: int) -> tuple[Any] | None:
        """Decode the next value, or return `None` if it may be longer than `length` characters."""
        self._fill_buffer(length)
        start = self._index
        try:
            value, end = _decode_json(self._text, start)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated string") or error.pos > len(self._text) - 16
            if is_cut and not self._is_exhausted:
                return None
            self._advance_to(error.pos)
            raise self._build_syntax_error(error.msg) from None
        except ValueError:
            raise self._build_syntax_error("a number is too long") from None
        self._advance_to(end)
        return (to_json(value)[0] if SURROGATE_ESCAPE.search(self._text, start, end) else value,)

    def _peek_character(self) -> str:
        """Skip whitespace, and return the next character, or an empty string at the end of the file."""
        while True:
            self._fill_buffer(1)
            space = _WHITESPACE.match(self._text, self._index)
            self._advance_to(space.end() if space else self._index)
            if self._index < len(self._text) or self._is_exhausted:
                return self._text[self._index : self._index + 1]

    def _consume_character(self, expected: str) -> None:
        if self._peek_character() != expected:
            raise self._build_syntax_error(f"Expecting {expected!r}")
        self._index += 1

    def _advance_to(self, index: int) -> None:
        self._line += self._text.count("\n", self._index, index)
        self._index = index

    def _fill_buffer(self, length: int) -> None:
        if self._is_exhausted or len(self._text) - self._index >= length:
            return
        chunk = self._file.read(requested_length := length + WINDOW_LENGTH)
        self._read_length += len(chunk)
        if self._read_length > MAX_LOG_BYTES:
            raise build_log_size_error(self._name)
        self._text, self._index = self._text[self._index :] + chunk, 0
        self._is_exhausted = len(chunk) < requested_length

    def _build_syntax_error(self, reason: str) -> InputError:
        return InputError(f"{self._name}, line {self._line}: not JSON: {reason}. Fix or remove the record.")


def build_log_size_error(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_LOG_BYTES >> 30} GB. Split it into several files.")
