"""Apply one variant's edits to another, so that saving under an existing name loses no change."""

import json
from collections.abc import Sequence
from typing import Any

from reachlab.core.listing import join_truncated
from reachlab.core.variant import Variant

_Changes = dict[tuple[str, ...], Any]
_PATH_FIELDS = ("parameters", "rename_parameters")


def merge_variants(stored: Variant, edited: Variant, ancestor: Variant) -> Variant:
    """Return `stored` with each part that differs between `ancestor` and `edited` as `edited` has it."""
    changes, edited_changes, ancestor_changes = map(_flatten_variant, (stored, edited, ancestor))
    for key in ancestor_changes.keys() - edited_changes.keys():
        changes.pop(key, None)
    changes |= {
        key: value
        for key, value in edited_changes.items()
        if json.dumps(value) != json.dumps(ancestor_changes.get(key))
    }
    fields: dict[str, Any] = {"name": edited.name}
    for (*parent_keys, last_key), value in changes.items():
        parent = fields
        for parent_key in parent_keys:
            parent = parent.setdefault(parent_key, {})
        parent[last_key] = value
    for field in ("add_tools", "remove_tools"):
        fields[field] = list(fields.get(field, {}).values())
    return Variant.parse_fields(fields, f"variant {edited.name!r}")


def list_kept_parts(merged: Variant, edited: Variant) -> list[str]:
    """Return the tools and fields for which `merged` has a change that `edited` lacks."""
    edited_changes = _flatten_variant(edited)
    keys = (key for key in _flatten_variant(merged) if key not in edited_changes)
    return list(dict.fromkeys(key[len(key) > 1] for key in keys))


def format_kept_parts(parts: Sequence[str]) -> str:
    """Return a sentence about the result of `list_kept_parts`, with a leading space, or "" if it is empty."""
    if not parts:
        return ""
    return f" It keeps its earlier changes to {join_truncated(parts)}, which this result did not evaluate."


def _flatten_variant(variant: Variant) -> _Changes:
    """Return each independently editable part of `variant`, by its key path."""
    fields = variant.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
    changes: _Changes = {("add_tools", tool["name"]): tool for tool in fields.pop("add_tools", ())}
    changes |= {("remove_tools", name): name for name in fields.pop("remove_tools", ())}
    for name, override in fields.pop("tools", {}).items():
        for field, value in override.items():
            if field in _PATH_FIELDS:
                changes |= {("tools", name, field, path): text for path, text in value.items()}
            else:
                changes["tools", name, field] = value
    for field, value in fields.items():
        is_mapping = isinstance(value, dict)
        changes |= {(field, key): item for key, item in value.items()} if is_mapping else {(field,): value}
    return changes
