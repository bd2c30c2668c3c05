"""Convert between YAML and JSON values without implicit type coercion.

libyaml does the parsing. The default constructor reads `no` as false and `007` as 7, accepts duplicate keys
and expands aliases without bound, so this module builds the values from the parser's events.
"""

import json
import re
from typing import Any

import yaml

from reachlab.core.errors import InputError

MAX_DEPTH = 100
MAX_ALIAS_EXPANSION = 16 * 2**20
"""The maximum number of characters that a document's aliases may expand to in total."""

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead from a document's root to a value."""

_MAX_LOCATED_DEPTH = 4
_NODE_WEIGHT = 8
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_KEYWORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", "")),
}
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, "!", *(_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}


class Numeral(str):
    """An unquoted number that would not round-trip, such as `1.10` or `007`.

    It is a string. A caller that expects a number reads `number`.
    """

    @property
    def number(self) -> int | float:
        return int(self) if self.lstrip("+-").isdigit() else float(self)


def parse_yaml(text: str, name: str) -> tuple[Any, dict[KeyPath, int], int | None]:
    """Return the value, the line numbers of keys near the root, and the first line truncated by a `#`."""
    builder = _ValueBuilder(text, name)
    try:
        return builder.build_document(), builder.line_numbers, builder.truncated_line
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context_text = (
            f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        )
        hint = (
            "Check the indentation (spaces, not tabs), "
            "and quote text that contains ': ' or starts with punctuation."
        )
        if no_break_space := re.search(r"(?m)^ *(- )?([\w-]+:|-)?\xa0", text):
            hint_line = text.count("\n", 0, no_break_space.end()) + 1
            hint = (
                f"Line {hint_line} has a no-break space, as pasted text often does. Replace it with a space."
            )
        raise InputError(f"{name}, line {line}: not YAML: {error.problem}{context_text}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(f"{name}, line {line}: not YAML: {error.reason}.") from None


def dump_yaml(value: Any) -> str:
    """Serialize `value` as YAML that round-trips through `parse_yaml` and other YAML parsers."""

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            needs_quotes = (
                not isinstance(_parse_plain_scalar(data), str) or _NUMBER.fullmatch(data) or "\x85" in data
            )
            return self.represent_scalar(_TAG + "str", data, '"' if needs_quotes else None)

        def represent_float(self, data: float) -> yaml.ScalarNode:
            return self.represent_scalar(_TAG + "float", repr(data))

    Dumper.add_representer(str, Dumper.represent_str)
    Dumper.add_representer(float, Dumper.represent_float)
    json_value = json.loads(json.dumps(value, default=str))
    return yaml.dump(json_value, Dumper=Dumper, allow_unicode=True, sort_keys=False, width=110)


class _ValueBuilder:
    def __init__(self, text: str, name: str) -> None:
        self.line_numbers: dict[KeyPath, int] = {}
        self._next_event = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text).get_event
        self.truncated_line: int | None = None
        self._text, self._name = text, name
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = self._aliased_size = self._max_depth = 0

    def build_document(self) -> Any:
        value = None
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                document_value = self._build_value(event, ())
                if value is not None and document_value is not None:
                    raise self._build_error(
                        event, "a second document starts here. Keep one document per file."
                    )
                value = value if document_value is None else document_value
        return value

    def _build_value(self, event: Any, keys: KeyPath) -> Any:
        event_type, depth = type(event), len(keys)
        if event_type is yaml.AliasEvent:
            return self._resolve_alias(event, depth)
        if event.tag not in _PLAIN_TAGS:
            raise self._build_error(event, f"the tag {event.tag!r} is not supported. Write plain values.")
        size, outer_max_depth = self._size, self._max_depth
        self._size += _NODE_WEIGHT
        self._max_depth = self._check_depth(event, depth)
        value: Any
        if event_type is yaml.ScalarEvent:
            self._size += len(event.value)
            is_quoted = event.style if event.tag is None else event.tag in ("!", _TAG + "str")
            value = event.value if is_quoted else _parse_plain_scalar(event.value)
            if (
                not is_quoted
                and type(value) is str
                and _is_truncated_by_comment(value, self._text, event.end_mark.index)
            ):
                self.truncated_line = self.truncated_line or event.end_mark.line + 1
        else:
            value = (
                self._build_mapping(keys, event.flow_style)
                if event_type is yaml.MappingStartEvent
                else self._build_sequence(keys)
            )
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._max_depth - depth
        self._max_depth = max(outer_max_depth, self._max_depth)
        return value

    def _build_sequence(self, keys: KeyPath) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._build_value(event, self._record_line(event, (*keys, len(items)))))
        return items

    def _build_mapping(self, keys: KeyPath, is_flow_style: bool) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._build_error(
                    event, "a key must be text. Quote a value that starts with '{' or '['."
                )
            key = event.value
            if key in explicit:
                raise self._build_error(event, f"the key {key!r} is given twice. Keep one.")
            self._size += len(key)
            value = self._build_value(
                value_event := self._next_event(), self._record_line(event, (*keys, key))
            )
            if is_flow_style and value is None and getattr(value_event, "value", None) == "":
                # Probably the remainder of an unquoted string that was split at a comma.
                raise self._build_error(
                    event, f"{key!r:.60} has no value. Inside {{}}, quote text with a comma."
                )
            if key != "<<" or event.style:
                explicit[key] = value
                continue
            for merge_source in value if isinstance(value, list) else [value]:
                if not isinstance(merge_source, dict):
                    raise self._build_error(event, "'<<' can only merge mappings.")
                merged.update({name: item for name, item in merge_source.items() if name not in merged})
        return merged | explicit if merged else explicit

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._build_error(
                event, f"*{event.anchor} is an undefined or recursive alias. If it is text, quote it."
            )
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased_size += size
        if self._aliased_size > MAX_ALIAS_EXPANSION:
            raise self._build_error(
                event, f"aliases expand past the limit of {MAX_ALIAS_EXPANSION >> 20} MB."
            )
        self._max_depth = max(self._max_depth, self._check_depth(event, depth + height))
        return value

    def _check_depth(self, event: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._build_error(event, f"nested past the limit of {MAX_DEPTH} levels.")
        return depth

    def _record_line(self, event: Any, keys: KeyPath) -> KeyPath:
        if len(keys) <= _MAX_LOCATED_DEPTH:
            self.line_numbers[keys] = event.start_mark.line + 1
        return keys

    def _build_error(self, event: Any, reason: str) -> InputError:
        return InputError(f"{self._name}, line {event.start_mark.line + 1}: {reason}")


def _is_truncated_by_comment(value: str, text: str, end: int) -> bool:
    """Return whether the comment after `value` looks like part of it, as in `order #123` or `to #general`."""
    return text.startswith(" #", end) and bool(
        re.match(r"\w" if " " in value else r"\d", text[end + 2 : end + 3])
    )


def _parse_plain_scalar(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if len(text) > 40 or not _NUMBER.fullmatch(text):
        return text
    numeral = Numeral(text)
    return number if str(number := numeral.number) == text else numeral
