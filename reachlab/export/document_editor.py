"""Locate tool definitions in the source text of a YAML or JSON document, and build edits to them."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from reachlab.core.json_schema import is_same_schema
from reachlab.core.tool import Tool
from reachlab.export.patch_schema import ValueWriter
from reachlab.export.text_edits import (
    DescriptionChange,
    TextEdit,
    UnpatchableError,
    find_line_end,
    get_line_prefix,
)
from reachlab.sources.tools.definitions import FIELD_ALIASES

NAME_KEYS = ("name", *FIELD_ALIASES["name"], "operationId")
DESCRIPTION_KEYS = ("description", *FIELD_ALIASES["description"])
SCHEMA_KEYS = ("input_schema", *FIELD_ALIASES["input_schema"])
_NON_TOOL_KEYS = {
    "variants",
    "agents",
    "limits",
    "executor",
    "resources",
    "prompts",
    "server_info",
    *SCHEMA_KEYS,
}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LINE_WIDTH = 100


class DocumentEditor:
    """Locates values in a document's source text, and builds edits to them."""

    def __init__(self, source: str, is_yaml: bool) -> None:
        self._source, self._is_yaml = source, is_yaml
        self._ascii_only = source.isascii() and "\\u" in source
        # The JSON parser reports no positions. The YAML parser does, and accepts JSON once escapes
        # and non-printable or non-ASCII characters are replaced with spaces.
        yaml_text = source if is_yaml else re.sub(r"\\.|[^\n -~]", lambda match: " " * len(match[0]), source)
        try:
            root: Any = yaml.compose(yaml_text, _LOADER)
        except yaml.YAMLError:
            raise UnpatchableError("its file is not one YAML or JSON document") from None
        self.root: Node = root
        self._aliased_ids = _find_aliased_nodes(self.root)
        self._definitions: dict[str, list[Node]] = defaultdict(list)
        self._index_definitions(self.root, is_keyed_by_name=True)

    def rewrite_definition(self, tool: Tool, schema: dict[str, Any]) -> list[TextEdit]:
        """Return the edits that give `tool` the input schema `schema`, and delete an empty description."""
        node = self.find_definition(tool.name, tool.version)
        if not isinstance(node, MappingNode) or not node.value:
            return []
        old: dict[str, Any] = dict.fromkeys(self.get_fields(node))
        new: dict[str, Any] = {key: None for key in old if tool.description or key not in DESCRIPTION_KEYS}
        if not is_same_schema(tool.input_schema, schema):
            key = next((key for key in SCHEMA_KEYS if key in old), "input_schema")
            old[key], new[key] = tool.input_schema, schema
            if self.get_fields(self._find_field(node, [key])).keys() == {"json"}:  # As in Bedrock.
                old[key], new[key] = {"json": old[key]}, {"json": schema}
        if not new or is_same_schema(old, new):
            return []
        writer = ValueWriter(
            self._source,
            self._get_scalar_text,
            lambda text: self._format_scalar(text, None),
            self._replace_scalar,
        )
        return [writer.rewrite_mapping(node, old, new)]

    def find_definition(self, name: str, version: str) -> Node:
        """Return the node that defines the tool `name`, or raise `UnpatchableError`."""
        nodes = self._definitions[name]
        if len(nodes) > 1:
            nodes = [
                node
                for node in nodes
                if self._get_scalar_text(self._find_field(node, ["version"]), "1") == version
            ]
        if not nodes:
            raise UnpatchableError("its definition was not found in its file")
        return nodes[0]

    def build_edits(self, change: DescriptionChange, version: str) -> list[TextEdit]:
        """Return the edits that apply `change` to that `version` of its tool."""
        node = self.find_definition(change.tool, version)
        if change.parameter is not None:
            schema = self._find_field(node, SCHEMA_KEYS)
            # Bedrock nests the schema under `json`.
            node = self._find_parameter(self._find_field(schema, ["json"]) or schema, change.parameter)
        elif isinstance(node, ScalarNode):
            return [self._replace_scalar(node, change.text)]
        old = self._find_field(node, DESCRIPTION_KEYS)
        edits = [
            self._insert_description(node, change.text)
            if old is None
            else self._replace_scalar(old, change.text)
        ]
        # An OpenAPI operation's summary is prepended to a description that does not start with it.
        summary = self._find_field(node, ["summary"])
        if summary and not change.text.startswith(self._get_scalar_text(summary).strip().rstrip(".")):
            edits.append(self._replace_scalar(summary, re.split(r"(?<=[.。])\s|\n", change.text)[0]))
        return edits

    def _index_definitions(self, node: Node, is_keyed_by_name: bool = False) -> None:
        fields = self.get_fields(node)
        name = self._find_field(node, NAME_KEYS)
        if isinstance(name, ScalarNode) and "tools" not in fields:
            self._definitions[self._get_scalar_text(name)].append(node)
            return
        for item in node.value if isinstance(node, SequenceNode) else ():
            self._index_definitions(item)
        for key, value in fields.items():
            if is_keyed_by_name and "tools" not in fields and self._find_field(value, NAME_KEYS) is None:
                self._definitions[key].append(value)
            if key not in _NON_TOOL_KEYS:
                self._index_definitions(value, is_keyed_by_name=key == "tools")

    def _find_parameter(self, schema: Node | None, path: str) -> Node:
        fields = self.get_fields(schema)
        if isinstance(schema, SequenceNode):  # OpenAPI stores parameters as a list.
            fields = {self._get_scalar_text(self._find_field(item, ["name"])): item for item in schema.value}
        if "$ref" in fields:
            raise UnpatchableError("the parameter is defined through a $ref that other tools may share")
        if "items" in fields and isinstance(fields.get("type"), ScalarNode):
            return self._find_parameter(fields["items"], path)
        if "anyOf" in fields and "properties" not in fields:
            return self._find_parameter(fields["anyOf"].value[0], path)
        properties = self.get_fields(fields["properties"]) if "properties" in fields else fields
        name, _, subpath = (path, "", "") if path in properties else path.partition(".")
        if name not in properties:
            raise UnpatchableError("the parameter is not defined inline in its tool")
        return self._find_parameter(properties[name], subpath) if subpath else properties[name]

    def get_fields(self, node: Node | None) -> dict[str, Node]:
        """Return the entries of a mapping node by key. Any other node has none."""
        return (
            {self._get_scalar_text(key): value for key, value in node.value}
            if isinstance(node, MappingNode)
            else {}
        )

    def _find_field(self, node: Node | None, keys: Sequence[str]) -> Node | None:
        fields = self.get_fields(node)
        return next((fields[key] for key in keys if key in fields), None)

    def _get_scalar_text(self, node: Node | None, default: str = "") -> str:
        if not isinstance(node, ScalarNode):
            return default
        return str(node.value if self._is_yaml else json.loads(self._source[slice(*_get_span(node))]))

    def _get_editable_span(self, node: Node) -> tuple[int, int]:
        if id(node) in self._aliased_ids:
            raise UnpatchableError("the value is shared through a YAML anchor")
        return _get_span(node)

    def _replace_scalar(self, node: Node, text: str) -> TextEdit:
        start, end = self._get_editable_span(node)
        style, old = getattr(node, "style", None), self._source[start:end]
        if style not in ("|", ">"):
            return TextEdit(start, end, " " * (not old) + self._format_scalar(text, style))
        header, *lines = old.rstrip().splitlines()
        indent = next((re.split(r"\S", line)[0] for line in lines if line.strip()), "")
        comment, end = "".join(re.findall(r"\s+#.*", header)), start + len(old.rstrip())
        body = text.removesuffix("\n")
        if not (indent and body and body == body.strip() and body.replace("\n", "").isprintable()):
            return TextEdit(start, end, self._format_scalar(text, '"') + comment)
        if style == ">" and body == " ".join(body.split()):
            body = textwrap.fill(body, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        else:
            style = "|"
        header = style + "-" * (not text.endswith("\n")) + comment
        return TextEdit(start, find_line_end(self._source, end), f"{header}\n{textwrap.indent(body, indent)}")

    def _insert_description(self, node: Node, text: str) -> TextEdit:
        """Add a description to a mapping: after its first entry if that is a one-line scalar, else first."""
        start, _ = self._get_editable_span(node)
        if not isinstance(node, MappingNode):
            raise UnpatchableError("it uses a shorthand form that has no description field")
        entry = f"{self._format_scalar('description', None)}: {self._format_scalar(text, None)}"
        if not node.value:
            brace_end = self._source.index("{", start) + 1
            return TextEdit(brace_end, brace_end, entry)
        key, value = node.value[0]
        key_start, end = _get_span(key)[0], _get_span(value)[1]
        line_prefix = get_line_prefix(self._source, key_start)
        indent = re.sub(r"\S", " ", line_prefix)
        separator = f"\n{indent}" if not node.flow_style else ", " if line_prefix.strip() else f",\n{indent}"
        if isinstance(value, ScalarNode) and key_start < end <= find_line_end(self._source, key_start):
            end = end if node.flow_style else find_line_end(self._source, end)
            return TextEdit(end, end, separator + entry)
        return TextEdit(key_start, key_start, entry + separator)

    def _format_scalar(self, text: str, style: str | None) -> str:
        """Format `text` as a one-line scalar, in the quoting `style` if that style can represent it."""
        if self._is_yaml and text.isprintable():
            if style == "'":
                return "'" + text.replace("'", "''") + "'"
            if not style and _is_plain_scalar(text):
                return text
        quoted = json.dumps(text, ensure_ascii=self._ascii_only and not self._is_yaml)
        return re.sub(
            "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", quoted
        )


def _is_plain_scalar(text: str) -> bool:
    """Return whether `text` is a valid unquoted scalar in block and flow context, for any YAML parser."""
    try:
        return text[:1].isalpha() and bool(yaml.safe_load(f"{{a: {text}}}") == {"a": text})
    except yaml.YAMLError, ValueError, RecursionError:
        return False


def _get_span(node: Any) -> tuple[int, int]:
    return node.start_mark.index, node.end_mark.index


def _find_aliased_nodes(root: Node) -> set[int]:
    """Return the ids of the nodes that an alias refers to, and of their descendants."""
    visited_ids: set[int] = set()
    aliased_ids: set[int] = set()
    pending = [root]
    while pending:
        if id(node := pending.pop()) not in aliased_ids:
            (aliased_ids if id(node) in visited_ids else visited_ids).add(id(node))
            if isinstance(node, MappingNode):
                pending += [value for _, value in node.value]
            elif isinstance(node, SequenceNode):
                pending += node.value
    return aliased_ids
