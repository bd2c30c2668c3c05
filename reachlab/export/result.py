"""Build, save and display the export of a variant."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.files import parse_path, replace_atomically
from reachlab.core.listing import join_truncated
from reachlab.core.redaction import SECRET_MARKER
from reachlab.core.tool import Tool, join_instructions
from reachlab.core.unicode_escape import escape_invisible
from reachlab.core.variant import Variant
from reachlab.display.text import format_count
from reachlab.export.patch import UnpatchedText, build_patch, get_source_path
from reachlab.export.spec import build_spec
from reachlab.export.text_edits import UnpatchableError
from reachlab.export.tool_lists import build_api_tool_list, build_mcp_tool_list
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.sources.formats.yaml_values import dump_yaml

FORMATS = {
    "spec": "a spec",
    "mcp": "an MCP tool list",
    "openai": "an OpenAI tool list",
    "responses": "a Responses API tool list",
    "anthropic": "an Anthropic tool list",
    "patch": "a patch",
}
_FORMATS_BY_SUFFIX = {".yaml": "spec", ".yml": "spec", ".json": "spec", ".patch": "patch", ".diff": "patch"}


@dataclass(frozen=True, repr=False)
class ExportResult:
    """An exported variant: its `text`, and notes on what the export omits."""

    format: str
    text: str
    redacted_text: str
    """`text` with secrets redacted. It differs only for a patch, which must quote its files exactly."""
    summary: str
    path: Path | None = None
    notes: list[str] = field(default_factory=list)
    unpatched: list[UnpatchedText] = field(default_factory=list)

    def format_notes(self) -> list[str]:
        """Return `notes`, followed by a message for each unpatched text."""
        return self.notes + [
            f"Not patched: {' '.join(filter(None, [item.tool, item.part]))}, since {item.reason}. "
            f"The new text:\n{item.text}"
            for item in self.unpatched
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the export as JSON-compatible values."""
        return {
            "summary": self.summary,
            "format": self.format,
            "path": self.path and str(self.path),
            "text": self.redacted_text,
            "notes": self.notes,
            "unpatched": [item._asdict() for item in self.unpatched],
        }

    def __repr__(self) -> str:
        return escape_invisible(
            "\n\n".join(filter(None, [self.summary, self._format_body(), *self.format_notes()]))
        )

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("export/result.html", export=self, body=self._format_body())

    def _format_body(self) -> str:
        return (
            self.redacted_text.replace("\r\n", "\n").rstrip()
            if not self.path or self.format == "patch"
            else ""
        )


def export_variant(
    tools: dict[str, Tool],
    variant: Variant,
    path: str | os.PathLike[str] | None,
    format_name: str | None,
    secrets: Secrets,
) -> ExportResult:
    """Export `tools` with `variant` applied, and write the result to `path` unless it is `None`."""
    target = None if path is None else parse_path(path).resolve()
    format_name = _resolve_format(format_name, target)
    if not tools:
        raise InputError("There are no tools to export. Register or load them first.")
    variant.check_tool_names(tools)
    notes: list[str] = []
    tools_by_name = _get_exported_tools(tools, variant, format_name, notes)
    exported_tools = list(tools_by_name.values())
    if target:
        _reject_source_overwrite(target, tools)
    if format_name == "patch":
        return _export_patch(tools, variant, target, secrets, notes)
    if format_name == "spec":
        value = build_spec(
            tools_by_name, variant, target.parent if target else Path.cwd().resolve(), notes.append
        )
    else:
        value = (
            build_mcp_tool_list(exported_tools)
            if format_name == "mcp"
            else build_api_tool_list(exported_tools, notes.append, format_name)
        )
        if (instructions := join_instructions(exported_tools)) and format_name == "mcp":
            value["instructions"] = instructions
        elif instructions:
            notes.append(f"Append the MCP servers' instructions to the system prompt:\n{instructions}")
        if variant.system is not None:
            notes.append(f"A tool list has no field for the system prompt, which is:\n{variant.system}")
    value = json.loads(json.dumps(value, default=str))
    if (redacted := secrets.redact_value(value)) != value:
        notes.append(f"A secret is redacted as {SECRET_MARKER}. Supply it from the environment.")
    is_yaml = target.suffix.lower() in (".yaml", ".yml") if target else format_name == "spec"
    text = dump_yaml(redacted) if is_yaml else json.dumps(redacted, indent=2, ensure_ascii=False) + "\n"
    summary = f"{variant.name}, as {FORMATS[format_name]} of {format_count(len(exported_tools), 'tool')}"
    if target:
        _write_file(text, target)
    summary = f"Wrote {summary}, to {path}." if target else f"{summary}:"
    return ExportResult(format_name, text, text, summary, target, secrets.redact_value(notes))


def _get_exported_tools(
    tools: dict[str, Tool], variant: Variant, format_name: str, notes: list[str]
) -> dict[str, Tool]:
    """Return the variant's tools by registered name. Append the edits that are not exported to `notes`."""
    exported_tools = variant.apply_to_tools(
        tools.values(), include_app_only=format_name in ("mcp", "patch", "spec")
    )
    for name, tool in exported_tools.items():
        fields = variant.export_fields.get(name, {})
        exported_tools[name] = tool.model_copy(update=fields)
        omitted_fields = [key for key, value in fields.items() if value and format_name == "patch"]
        omitted_fields += variant.ignored_fields.get(name, ()) if format_name in ("patch", "spec") else ()
        if omitted_fields:
            notes.append(
                f"{name}: the export keeps the registered {' and '.join(omitted_fields)}, not the edited."
            )
        override = variant.tools.get(name)
        if (
            override
            and override.changes_schema
            and format_name == "spec"
            and (tool.function or tool.executor)
        ):
            notes.append(f"{name}: the spec has the variant's schema. Check that its executor accepts it.")
    has_executors = any(tool.function or tool.executor for tool in tools.values())
    if variant.add_tools and has_executors and format_name in ("patch", "spec"):
        names = join_truncated([tool.name for tool in variant.add_tools])
        notes.append(f"An added tool has no executor or settings. Write them for {names}.")
    if variant.label_map:
        entries = [f"{label} as {variant.get_label_entry(label).tool}" for label in variant.label_map]
        notes.append(f"To use the cases with the exported tools, relabel {join_truncated(entries)}.")
    return exported_tools


def _export_patch(
    tools: dict[str, Tool], variant: Variant, target: Path | None, secrets: Secrets, notes: list[str]
) -> ExportResult:
    patch = build_patch(tools, variant)
    notes, redacted_text = notes + patch.notes, secrets.redact_text(patch.text)
    if redacted_text != patch.text:
        notes.append(
            "The patch quotes a line of your file that contains a secret. Apply it, but do not share it."
        )
    if not patch.text:
        reason = "No text can be patched" if patch.unpatched else f"The files already match {variant.name}"
        summary, target = f"{reason}, so there is no patch.", None
    elif target:
        _write_file(patch.text, target)
        summary = f"Wrote {variant.name} as a patch. Apply it with: {patch.format_apply_command(target)}"
    else:
        summary = f"{variant.name}, as a patch for `git apply` in {patch.directory}:"
    unpatched = [item._replace(text=secrets.redact_text(item.text)) for item in patch.unpatched]
    return ExportResult("patch", patch.text, redacted_text, summary, target, notes, unpatched)


def _resolve_format(format_name: str | None, target: Path | None) -> str:
    if format_name is None:
        format_name = _FORMATS_BY_SUFFIX.get(target.suffix.lower()) if target else "spec"
        if format_name is None:
            raise InputError(
                f"End the path in .yaml, .json or .patch, or give a format: {', '.join(FORMATS)}."
            )
    if format_name not in FORMATS:
        raise InputError(format_unknown_name("format", str(format_name), FORMATS))
    return format_name


def _reject_source_overwrite(target: Path, tools: dict[str, Tool]) -> None:
    for tool in tools.values() if target.exists() else ():
        with suppress(UnpatchableError):
            if get_source_path(tool) == target:
                raise InputError(
                    f"{tool.name!r} came from {target.name}, and overwriting it would lose the rest of that "
                    "file. Export a patch, or choose another path."
                )


def _write_file(text: str, target: Path) -> None:
    with replace_atomically(target) as temporary_path:
        temporary_path.write_bytes(text.encode())
