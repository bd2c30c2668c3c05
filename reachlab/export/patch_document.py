"""Edit tool definitions in a YAML or JSON file, and preserve every other character."""

import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.json_schema import is_same_schema
from reachlab.core.tool import Tool
from reachlab.export.document_editor import DocumentEditor
from reachlab.export.text_edits import (
    DescriptionChange,
    FailureReasons,
    TextEdit,
    UnpatchableError,
    apply_edits,
)
from reachlab.sources.formats.documents import Document, parse_document
from reachlab.sources.services.openapi import read_openapi
from reachlab.sources.services.openapi_access import OpenApiOptions
from reachlab.sources.tools.reader import read_spec
from reachlab.sources.tools.spec import Spec

# Used only to parse descriptions. No request is sent.
_PLACEHOLDER_OPTIONS = OpenApiOptions.parse_fields({"base_url": "https://example.invalid"}, "")
_ROUND_TRIP_FAILURE = "the patched file would not parse to this text"


def patch_document(
    source: str, path: Path, tools: dict[str, Tool], changes: list[DescriptionChange]
) -> tuple[str, FailureReasons]:
    """Return the patched `source`, verified by parsing it again, and the changes that failed."""
    document, expected = parse_tools(source, path, tools)
    editor = DocumentEditor(source, document.is_yaml)
    edits: dict[DescriptionChange, list[TextEdit]] = {}
    failures: FailureReasons = {}
    for change in changes:
        try:
            if change.tool not in expected:
                raise UnpatchableError("its file does not define it")
            if change.apply_to_tool(expected[change.tool]) != expected[change.tool]:
                edits[change] = editor.build_edits(change, tools[change.tool].version)
        except (UnpatchableError, InputError) as error:
            failures[change] = str(error)
    actual = parse_tools(apply_edits(source, chain(*edits.values())), path, tools)[1]
    if unapplied := [
        change
        for change in edits
        if change.tool not in actual or change.apply_to_tool(actual[change.tool]) != actual[change.tool]
    ]:
        failures |= dict.fromkeys(unapplied, _ROUND_TRIP_FAILURE)
        edits = {change: edit for change, edit in edits.items() if change not in failures}
        actual = parse_tools(apply_edits(source, chain(*edits.values())), path, tools)[1]
    for change in edits:
        expected[change.tool] = change.apply_to_tool(expected[change.tool])
    if actual != expected:
        raise UnpatchableError(_ROUND_TRIP_FAILURE)
    return apply_edits(source, chain(*edits.values())), failures


def patch_definitions(source: str, path: Path, tools: dict[str, Tool], schemas: dict[str, Any]) -> str:
    """Set each tool's schema from `schemas` (`None` keeps it), and delete an empty `description`."""
    document, expected = parse_tools(source, path, tools)
    editor = DocumentEditor(source, document.is_yaml)
    edits = []
    for name, new_schema in schemas.items():
        if name not in expected:
            raise UnpatchableError(f"its file does not define {name!r}")
        schema = expected[name].input_schema if new_schema is None else new_schema
        edits += editor.rewrite_definition(expected[name], schema)
        expected[name] = expected[name].model_copy(update={"input_schema": schema})
    patched = apply_edits(source, edits)
    actual = parse_tools(patched, path, tools)[1]
    if actual != expected or not all(
        is_same_schema(actual[name].input_schema, expected[name].input_schema) for name in schemas
    ):
        raise UnpatchableError(
            "the patched file would not parse to the same tools with only this schema changed"
        )
    return patched


def parse_tools(source: str, path: Path, tools: dict[str, Tool]) -> tuple[Document, dict[str, Tool]]:
    """Parse `source`, and return its document and the registered version of each tool in it."""
    spec = parse_spec(source, path)
    return spec.document, {
        tool.name: tool for tool in spec.tools if tool.version == tools.get(tool.name, tool).version
    }


def parse_spec(source: str, path: Path) -> Spec:
    """Parse `source` as the content of `path`, or raise `UnpatchableError`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Already emitted when the file was loaded.
            document = parse_document(source.replace("\r\n", "\n"), path.name, path.suffix.lower())
            document.path = path
            # Not `read_source`, which would start the servers that a spec names.
            if isinstance(document.value, dict) and "openapi" in document.value:
                return Spec(document, read_openapi(document, _PLACEHOLDER_OPTIONS))
            return read_spec(document)
    except InputError as error:
        raise UnpatchableError(f"its file cannot be parsed: {str(error).rstrip('.')}") from None
