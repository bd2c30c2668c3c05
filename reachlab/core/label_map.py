"""The entries of a variant's label map, which says what replaces a tool in the cases that expect it."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from reachlab.core.record import REJECT_SURROGATES, Record


class LabelTarget(Record):
    """The call that replaces an expected call to one tool."""

    model_config = REJECT_SURROGATES

    tool: str
    """A tool's name, or alternatives such as `a|b` for a split."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Further expected arguments, such as the one that selects the old tool's behavior in a merged tool."""
    rename_parameters: dict[str, str] = Field(default_factory=dict)
    """The target's name for each parameter path of the old tool."""

    @field_validator("tool", mode="before")
    @classmethod
    def _join_alternatives(cls, value: Any) -> str:
        names = value.split("|") if isinstance(value, str) else value
        if isinstance(names, set | frozenset):
            names = sorted(names, key=str)
        if not (
            isinstance(names, list | tuple)
            and names
            and all(isinstance(name, str) and name.strip() for name in names)
        ):
            raise ValueError(f"expected a tool's name, or several names for a split, not {value!r:.60}")
        return "|".join(dict.fromkeys(name.strip() for name in names))

    @field_validator("arguments")
    @classmethod
    def _copy_arguments(cls, arguments: dict[str, Any]) -> Any:
        try:
            return json.loads(json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode())
        except (TypeError, ValueError) as error:
            raise ValueError(f"they are not JSON values: {error}") from None


def parse_label_map(label_map: Any) -> dict[str, str | LabelTarget]:
    """Normalize each value to a label, or to a `LabelTarget` if it has more. Raise `ValueError` if invalid.

    >>> parse_label_map({"issue_write": ["create_issue", "update_issue"]})
    {'issue_write': 'create_issue|update_issue'}
    """
    if not isinstance(label_map, Mapping):
        raise ValueError(f"expected a mapping such as {{'old_tool': 'new_tool'}}, not {label_map!r:.60}")
    entries: dict[str, str | LabelTarget] = {}
    for label, value in label_map.items():
        fields = dict(value) if isinstance(value, Mapping | LabelTarget) else {"tool": value}
        target = LabelTarget.parse_fields(fields, f"{label!r:.200}")
        entries[label] = target if target.arguments or target.rename_parameters else target.tool
    return entries
