"""Rewrite a value in a YAML or JSON file. Entries that do not change keep their text and comments."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from yaml import CollectionNode, MappingNode, Node

from reachlab.core.json_schema import is_same_schema
from reachlab.export.text_edits import TextEdit, apply_edits, find_line_end, get_line_prefix


class ValueWriter:
    """Builds edits to values. The callbacks read a node's text, quote a string and replace a string."""

    def __init__(
        self,
        source: str,
        get_text: Callable[[Node], str],
        format_string: Callable[[str], str],
        replace_string: Callable[[Node, str], TextEdit],
    ) -> None:
        self._source = source
        self._get_text = get_text
        self._format_string = format_string
        self._replace_string = replace_string

    def rewrite_mapping(self, node: MappingNode, old: Mapping[str, Any], new: Mapping[str, Any]) -> TextEdit:
        """Return an edit that gives `node` the entries of `new`, in order. `old` is its parsed value."""
        source, entries = self._source, {}
        start = position = _get_start(node.value[0][0])
        indent = re.sub(r"\S", " ", get_line_prefix(source, start))
        if node.flow_style:
            separator = ", " if get_line_prefix(source, start).strip() else f",\n{indent}"
        else:
            separator = f"\n{indent}"
        for key, value in node.value:
            end = find_node_end(self._source, value)
            end = end if node.flow_style else find_line_end(source, end)
            comments = re.findall(r"#[^\r\n]*", source[position : _get_start(key)])
            if (name := self._get_text(key)) in new:
                edits = self._rewrite_entry(key, value, old.get(name), new[name])
                text = self._edit_slice(_get_start(key), end, edits)
                entries[name] = "".join(f"{comment}\n{indent}" for comment in comments) + text
            position = end
        texts = (entries.get(name) or self._format_entry(name, value) for name, value in new.items())
        return TextEdit(start, position, separator.join(texts))

    def _rewrite_entry(self, key: Any, node: Node, old: Any, new: Any) -> list[TextEdit]:
        if is_same_schema(old, new):
            return []
        if isinstance(old, str) and isinstance(new, str):
            return [self._replace_string(node, new)]
        if isinstance(node, MappingNode) and node.value and isinstance(old, dict) and isinstance(new, dict):
            # `read_input_schema` adds a missing `type` and `properties`, so they need not be written.
            written_keys = {self._get_text(name) for name, _ in node.value}
            implied_keys = {
                name for name in old.keys() - written_keys if is_same_schema(old[name], new.get(name))
            }
            explicit = {name: value for name, value in new.items() if name not in implied_keys}
            if explicit and written_keys <= old.keys():
                return [self.rewrite_mapping(node, old, explicit)]
        return [
            TextEdit(key.end_mark.index, find_node_end(self._source, node), f": {self._format_value(new)}")
        ]

    def _edit_slice(self, start: int, end: int, edits: list[TextEdit]) -> str:
        shifted = (TextEdit(edit.start - start, edit.end - start, edit.text) for edit in edits)
        return apply_edits(self._source[start:end], shifted).replace("\r\n", "\n")

    def _format_entry(self, name: str, value: Any) -> str:
        return f"{self._format_string(name)}: {self._format_value(value)}"

    def _format_value(self, value: Any) -> str:
        """Format `value` in flow style on one line, which is valid at any indentation."""
        if isinstance(value, dict):
            return "{" + ", ".join(self._format_entry(*entry) for entry in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self._format_value, value)) + "]"
        return self._format_string(value) if isinstance(value, str) else json.dumps(value)


def find_node_end(source: str, node: Any) -> int:
    """Return the end offset of `node`. A block's `end_mark` would include trailing comments."""
    if isinstance(node, CollectionNode) and not node.flow_style:
        return find_node_end(source, node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])
    start = _get_start(node)
    return start + len(source[start : node.end_mark.index].rstrip())


def _get_start(node: Any) -> int:
    return int(node.start_mark.index)
