"""Add and remove whole tool definitions in a YAML or JSON file, and preserve every other character."""

import json
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from yaml import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from reachlab.core.argument_mapping import check_variant
from reachlab.core.errors import InputError
from reachlab.core.json_schema import is_same_schema
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.export.document_editor import DESCRIPTION_KEYS, NAME_KEYS, SCHEMA_KEYS, DocumentEditor
from reachlab.export.patch_document import parse_spec, parse_tools
from reachlab.export.patch_schema import find_node_end
from reachlab.export.text_edits import (
    TextEdit,
    UnpatchableError,
    apply_edits,
    find_line_end,
    get_line_prefix,
)
from reachlab.sources.formats.yaml_values import dump_yaml


def patch_tool_set(
    source: str, path: Path, tools: dict[str, Tool], removed_names: Collection[str], added: Sequence[Tool]
) -> str:
    """Return `source` without `removed_names`, and with `added` appended in the format of its other tools."""
    document, expected = parse_tools(source, path, tools)
    if isinstance(document.value, dict) and "openapi" in document.value:
        raise UnpatchableError("an OpenAPI document describes a service, so change the service")
    for name in removed_names:
        if name not in expected:
            raise UnpatchableError(f"its file does not define {name!r}")
    editor = DocumentEditor(source, document.is_yaml)
    definitions = {name: editor.find_definition(name, tool.version) for name, tool in expected.items()}
    locations = _locate_entries(editor, definitions)
    template_name = next(iter(removed_names), None) or list(definitions)[-1]
    edits = []
    for container in {
        id(locations[name][0]): locations[name][0] for name in (*removed_names, template_name)
    }.values():
        indexes = {locations[name][1] for name in removed_names if locations[name][0] is container}
        new_values = [
            _build_entry(editor, tool, definitions[template_name], *locations[template_name])
            for tool in (added if container is locations[template_name][0] else ())
        ]
        edits.append(_rewrite_container(source, container, indexes, new_values))
    patched = apply_edits(source, edits)
    actual = parse_tools(patched, path, tools | {tool.name: tool for tool in added})[1]
    added_back = [actual.pop(tool.name, None) for tool in added]
    if actual != {name: tool for name, tool in expected.items() if name not in removed_names} or not all(
        parsed
        and parsed.description == tool.description
        and is_same_schema(parsed.input_schema, tool.input_schema)
        for parsed, tool in zip(added_back, added, strict=True)
    ):
        raise UnpatchableError("the patched file would not parse to the variant's tools")
    return patched


def remove_applied_variant(source: str, path: Path, variant: Variant, tools: dict[str, Tool]) -> str:
    """Remove `variant` from the patched spec `source` if it no longer applies, so that the file still loads.

    Raise `UnpatchableError` if another of its variants does not apply to the patched `tools`.
    """
    spec = parse_spec(source, path)
    patched_tools = {tool.name: tool for tool in variant.select_tools(tools.values(), include_app_only=True)}
    patched_tools |= {tool.name: tool for tool in spec.tools}
    for index, file_variant in enumerate(spec.variants):
        try:
            check_variant(file_variant, patched_tools)
        except InputError as error:
            if file_variant.name != variant.name:
                raise UnpatchableError(
                    f"{path.name} would no longer load: {str(error).rstrip('.?')}"
                ) from None
            editor = DocumentEditor(source, spec.document.is_yaml)
            container = editor.get_fields(editor.root)["variants"]
            source = apply_edits(source, [_rewrite_container(source, container, {index}, [])])
    return source


def _locate_entries(editor: DocumentEditor, definitions: Mapping[str, Node]) -> dict[str, tuple[Any, int]]:
    """Return the list or mapping that holds each tool, and the tool's index in it."""
    names = {id(node): name for name, node in definitions.items()}
    locations: dict[str, tuple[Any, int]] = {}
    pending, visited_ids = [editor.root], set()
    while pending:
        if not isinstance(node := pending.pop(), CollectionNode) or id(node) in visited_ids:
            continue
        visited_ids.add(id(node))
        for index, entry in enumerate(node.value):
            child = entry if isinstance(node, SequenceNode) else entry[1]
            # In a list, a definition may be wrapped, as in `{"type": "function", "function": {...}}`.
            wrapped = editor.get_fields(child).values() if isinstance(node, SequenceNode) else ()
            if name := next((names[id(item)] for item in (child, *wrapped) if id(item) in names), None):
                locations[name] = node, index
            else:
                pending.append(child)
    if locations.keys() != definitions.keys():
        raise UnpatchableError("its file has no list of tools")
    return locations


def _build_entry(editor: DocumentEditor, tool: Tool, template: Node, container: Any, index: int) -> Any:
    """Return the list item or the one-entry mapping for `tool`, with the keys that `template` uses."""
    template_fields = editor.get_fields(template)
    name_key, description_key, schema_key = (
        next((key for key in keys if key in template_fields), keys[0])
        for keys in (NAME_KEYS, DESCRIPTION_KEYS, SCHEMA_KEYS)
    )
    is_bedrock = editor.get_fields(template_fields.get(schema_key)).keys() == {"json"}
    fields: dict[str, Any] = {description_key: tool.description} if tool.description else {}
    fields[schema_key] = {"json": tool.input_schema} if is_bedrock else tool.input_schema
    fields |= tool.model_dump(
        mode="json", include={"title", "examples", "annotations"}, exclude_defaults=True
    )
    if tool.output_schema:
        fields["outputSchema" if schema_key == "inputSchema" else "output_schema"] = tool.output_schema
    if isinstance(container, MappingNode):
        return {tool.name: fields}
    fields, item_fields = {name_key: tool.name} | fields, editor.get_fields(container.value[index])
    wrapper_key = next((key for key, node in item_fields.items() if node is template), None)
    type_field = {"type": "function"} if isinstance(item_fields.get("type"), ScalarNode) else {}
    return [type_field | ({wrapper_key: fields} if wrapper_key else fields)]


def _rewrite_container(
    source: str, container: Any, removed_indexes: Collection[int], new_values: Sequence[Any]
) -> TextEdit:
    """Return an edit that removes entries of a list or mapping, and appends the entries of `new_values`."""
    nodes = [entry if isinstance(container, MappingNode) else (entry, entry) for entry in container.value]
    spans = [(first.start_mark.index, find_node_end(source, last)) for first, last in nodes]
    if container.flow_style:
        prefix = get_line_prefix(source, spans[0][0])
        is_inline = bool(prefix.strip())
        texts = [
            source[start:end] for index, (start, end) in enumerate(spans) if index not in removed_indexes
        ]
        for value in new_values:
            text = json.dumps(value, ensure_ascii=False, indent=None if is_inline else 2)[1:-1].strip("\n")
            texts.append(textwrap.indent(textwrap.dedent(text), "" if is_inline else prefix).lstrip())
        text = (", " if is_inline else f",\n{prefix}").join(texts)
        return TextEdit(spans[0][0], spans[-1][1], text.replace("\r\n", "\n"))
    # A block entry starts after the previous one, so its leading comments go with it.
    first_offset = container.start_mark.index
    prefix = get_line_prefix(source, first_offset)
    if prefix.strip():
        raise UnpatchableError("its list of tools does not start on its own line")
    offsets = [first_offset - len(prefix), *(find_line_end(source, end) for _, end in spans)]
    texts = [
        re.sub(r"\A\r?\n", "", source[offsets[index] : offsets[index + 1]])
        for index in range(len(spans))
        if index not in removed_indexes
    ]
    texts += [textwrap.indent(dump_yaml(value), prefix).removesuffix("\n") for value in new_values]
    return TextEdit(offsets[0], offsets[-1], "\n".join(texts).replace("\r\n", "\n"))
