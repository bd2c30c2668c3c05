"""Select a comparison's default variants, and remove duplicates."""

from collections.abc import Collection, Iterable

from reachlab.core.errors import InputError
from reachlab.core.variant import Variant


def select_applicable_variants(
    variants: Iterable[Variant], tools: Collection[str], session_names: Collection[str]
) -> list[Variant]:
    """Select the variants defined since the lab was opened (`session_names`), or only for `tools`.

    A lab's directory may also contain variants of other notebooks' tools, which would only add cost.
    """
    return [variant for variant in variants if variant.name in session_names or is_applicable(variant, tools)]


def deduplicate_variants(variants: Iterable[Variant]) -> list[Variant]:
    """Remove duplicates. Results are keyed by name, so different variants cannot share one."""
    variant_by_name: dict[str, Variant] = {}
    for variant in variants:
        existing = variant_by_name.setdefault(variant.name, variant)
        if existing is not variant and existing.serialize_changes() != variant.serialize_changes():
            raise InputError(f"Two different variants are named {variant.name!r}. Rename one of them.")
    return list(variant_by_name.values())


def is_applicable(variant: Variant, tool_names: Collection[str]) -> bool:
    """Return whether `variant` names only `tool_names` and its own tools, and adds none that exists."""
    try:
        variant.check_tool_names(tool_names)
    except InputError:
        return False
    return all(tool.name not in tool_names or tool.name in variant.remove_tools for tool in variant.add_tools)
