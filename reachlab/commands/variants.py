"""Commands that define variants and show their history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.formatters import Listing
from reachlab.commands.variant_rows import iter_variant_rows, summarize_variant
from reachlab.core.errors import InputError
from reachlab.display.text import format_count

if TYPE_CHECKING:
    from reachlab.core.tool import Tool
    from reachlab.core.variant import Variant
    from reachlab.lab import Lab


def update_variant(
    lab: Lab, name: str, changes: dict[str, dict[str, Any]], system: str | None = None, **fields: Any
) -> Variant:
    """Merge `changes`, `system` and `fields` into the variant `name`, creating it if it does not exist."""
    from reachlab.core.variant import BASE
    from reachlab.experiments.variant_merge import merge_variants
    from reachlab.sources.tools.variants import build_variant

    edits = build_variant(name, changes, {"system": system} | fields)
    return lab.variant(name, merge_variants(lab.variants().get(name, BASE), edits, BASE))


def parse_label_map_options(options: Sequence[str]) -> dict[str, Any] | None:
    """Merge `--label-map` values, each `OLD=NEW,...` or a file's path. Return `None` if there is none."""
    from reachlab.sources.tools.variants import read_label_map

    label_map: dict[str, Any] = {}
    for option in options:
        if "=" in option:
            entries = _parse_pairs(option.split(","), "--label-map", "OLD=NEW or a file")
        elif not isinstance(entries := read_label_map(option, "--label-map"), dict):
            raise InputError(f"--label-map: {option} should map each old tool's name to its replacement.")
        for label, target in entries.items():
            if label_map.setdefault(label, target) != target:
                raise InputError(f"--label-map has two entries for {label!r}. For a split, write OLD=A|B.")
    return label_map or None


def _handle_variant(
    context: CommandContext,
    name: str,
    file: str | None = None,
    wording: Any = None,
    set: Sequence[str] = (),
    system: str | None = None,
    instructions: str | None = None,
    add_tools: list[Any] | None = None,
    remove_tools: Sequence[str] = (),
    label_map: Sequence[str] = (),
    rename_parameter: Sequence[str] = (),
) -> Listing:
    """Define a variant, or show one. A cell or file contains lines of `tool_name: its new description`.

    Args:
        file: A YAML or JSON file with the complete definition.
        wording: An edited copy of the tools, to store as the complete definition.
        set: Change one description, and keep the rest.
        system: Change the system prompt, and keep the rest.
        instructions: Replace the MCP servers' instructions, and keep the rest.
        add_tools: Add the tools that this file defines, and keep the rest.
        remove_tools: Remove these tools, and keep the rest.
        label_map: Map a tool that cases expect to its replacement (`a|b` for a split), or name a file of
            such pairs.
        rename_parameter: Rename one parameter, and keep the rest.
    """
    lab = context.lab
    if context.cell_body is not None and file is not None:
        raise InputError(f"specify a cell or the file {file!r}, not both. Quote a name that has spaces.")
    if wording is not None and (context.cell_body is not None or file is not None):
        raise InputError("--wording is the complete definition, so omit the cell or the file.")
    changes: dict[str, dict[str, Any]] = {
        tool: {"description": text}
        for tool, text in _parse_pairs(set, "--set", 'TOOL="new description"').items()
    }
    for tool, renames in _parse_rename_options(rename_parameter, lab).items():
        changes.setdefault(tool, {})["rename_parameters"] = renames
    fields: dict[str, Any] = {
        "add_tools": [tool for source in add_tools or () for tool in _read_definitions(source)],
        "remove_tools": [tool.strip() for names in remove_tools for tool in names.split(",")],
        "label_map": parse_label_map_options(label_map) or {},
    }
    if context.cell_body is not None:
        lab.load_variant(name, text=context.cell_body)
    elif file is not None:
        lab.load_variant(name, file)
    elif wording is not None:
        lab.variant(name, lab.wording(wording, name, label_map=fields.pop("label_map")))
    if changes or system is not None or instructions is not None or any(fields.values()):
        update_variant(lab, name, changes, system, instructions=instructions, **fields)
    return _build_variant_listing(lab.variant(name))


def _read_definitions(source: Any) -> list[Tool]:
    from reachlab.sources.tools.edited_tools import read_edited_tools

    return read_edited_tools(source, {})


def _parse_pairs(options: Sequence[str], flag: str, syntax: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for option in options:
        key, separator, value = option.partition("=")
        if not separator:
            raise InputError(f"{flag} takes {syntax}, not {option!r}.")
        if pairs.setdefault(key.strip(), value) != value:
            raise InputError(f"{flag} has two entries for {key.strip()!r}. Keep one.")
    return pairs


def _parse_rename_options(options: Sequence[str], lab: Lab) -> dict[str, dict[str, str]]:
    """Return the renames by tool. A tool's name and a parameter path may both contain dots."""
    renames: dict[str, dict[str, str]] = {}
    for key, new_name in _parse_pairs(options, "--rename-parameter", "TOOL.OLD=NEW").items():
        prefixes = [tool.name for tool in lab.tools() if key.startswith(f"{tool.name}.")]
        tool_name = max(prefixes, key=len, default=key.partition(".")[0])
        if tool_name == key:
            raise InputError(f"--rename-parameter takes TOOL.OLD=NEW, not {key}={new_name}.")
        renames.setdefault(tool_name, {})[key.removeprefix(f"{tool_name}.")] = new_name
    return renames


def _build_variant_listing(variant: Variant) -> Listing:
    return Listing(
        "variants",
        f"{variant.name} {summarize_variant(variant)}.",
        list(iter_variant_rows(variant)),
        [variant],
    )


def _handle_variants(context: CommandContext) -> Listing:
    """List the variants."""
    variants = list(context.lab.variants().values())
    rows = [{"variant": variant.name, "what it does": summarize_variant(variant)} for variant in variants]
    return Listing("variants", f"{format_count(len(variants), 'variant')}.", rows, variants)


def _handle_history(context: CommandContext, name: str) -> Listing:
    """Show what each revision of a variant changed."""
    revisions = context.lab.history(name)
    rows = []
    previous_texts: dict[tuple[str, str], str] = {}
    for revision in revisions:
        current_texts = {
            (row["tool"], row["part"]): row["text"] for row in iter_variant_rows(revision.variant)
        }
        saved_at = revision.saved_at.astimezone().isoformat(" ", "seconds")
        rows += [
            {
                "revision": revision.number,
                "saved": saved_at,
                "tool": key[0],
                "part": key[1],
                "text": current_texts.get(key, "(as in base)"),
            }
            for key in previous_texts | current_texts
            if previous_texts.get(key) != current_texts.get(key)
        ]
        previous_texts = current_texts
    return Listing(
        "changes", f"{name} has {format_count(len(revisions), 'revision')}. What each changed:", rows
    )


def _handle_revert(context: CommandContext, **options: Any) -> Listing:
    return _build_variant_listing(context.lab.revert(**options))


def _handle_remove_variant(context: CommandContext, name: str) -> str:
    context.lab.remove_variant(name)
    return f"Removed {name}. Its history is kept, and `revert` restores it."


COMMANDS = [
    Command(
        "variant",
        {
            "name": "VARIANT",
            "file": "[FILE]",
            "wording": "--wording FILE",
            "set": "--set TOOL=TEXT",
            "add_tools": "--add-tools FILE",
            "remove_tools": "--remove-tools TOOL,...",
            "label_map": "--label-map OLD=NEW",
            "rename_parameter": "--rename-parameter TOOL.OLD=NEW",
        },
        _handle_variant,
        accepts_cell=True,
    ),
    Command("variants", handler=_handle_variants),
    Command("history", {"name": "VARIANT"}, _handle_history),
    Command("revert", {"name": "VARIANT", "revision": "REVISION"}, _handle_revert),
    Command("remove-variant", {"name": "VARIANT"}, _handle_remove_variant),
]
