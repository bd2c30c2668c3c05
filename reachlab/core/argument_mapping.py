"""Translate the expected arguments of a registered tool to those of its counterpart in a variant."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.json_schema import flatten_schema
from reachlab.core.parameter_paths import (
    check_renames,
    get_properties,
    select_nested_paths,
)
from reachlab.core.schema_references import Schema, SchemaResolver
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant

_MAX_DEPTH = 8


class ArgumentMapping(NamedTuple):
    """How the arguments of one tool become those of the tool that a variant shows in its place."""

    renames: dict[str, str]
    """The new name for each parameter path."""
    dropped_names: tuple[str, ...]
    """The parameters that a label map's target has no counterpart for."""
    added_arguments: dict[str, Any]

    def map_arguments(self, arguments: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """Return the expected arguments of the new call, or `None` if there are none to score."""
        if arguments is None:
            return self.added_arguments or None
        if "$any" in arguments:
            return {"$any": [self.map_arguments(choice) or {} for choice in arguments["$any"]]}
        kept = {name: value for name, value in arguments.items() if name not in self.dropped_names}
        mapped: dict[str, Any] = _rename_fields(kept, self.renames) | self.added_arguments
        return None if arguments and not mapped else mapped


def build_argument_mapping(variant: Variant, source: Tool, target: Tool) -> ArgumentMapping:
    """Map the arguments of `source` to those of `target`. Neither has the variant's override applied yet."""
    entry, override = variant.get_label_entry(source.name), variant.tools.get(target.name)
    is_same_tool = source.name == target.name
    old_schema, new_schema = source.input_schema, variant.apply_to_tool(target).input_schema
    renames = dict(override.rename_parameters if override else {}) | entry.rename_parameters
    if new_schema is not old_schema:
        renames = _infer_renames(old_schema, new_schema, renames, is_same_tool)
    if is_same_tool:
        return ArgumentMapping(renames, (), entry.arguments)
    old_names, new_names = (
        get_properties(schema, SchemaResolver(schema)) for schema in (old_schema, new_schema)
    )
    return ArgumentMapping(
        renames,
        tuple(name for name in old_names if renames.get(name, name) not in new_names),
        entry.arguments,
    )


def check_variant(variant: Variant, tools: Mapping[str, Tool]) -> None:
    """Raise `InputError` unless every tool, parameter and server that `variant` names is known or added."""
    variant.check_tool_names(tools)
    variant.check_server_names(tools.values())
    check_parameter_names(variant, tools, variant.apply_to_tools(tools.values()))


def check_parameter_names(
    variant: Variant, tools: Mapping[str, Tool], shown_tools: Mapping[str, Tool]
) -> None:
    """Raise `InputError` if a rename or a label map's argument is not a parameter of `shown_tools`."""
    for name, override in variant.tools.items():
        if override.input_schema is not None and name in tools and name in shown_tools:
            location = f"variant {variant.name!r}, tool {name!r}, rename_parameters"
            _check_new_names(tools[name], override.rename_parameters, [shown_tools[name]], location)
    for label in variant.label_map.keys() & tools.keys():
        entry, location = (
            variant.get_label_entry(label),
            f"variant {variant.name!r}, label_map entry {label!r}",
        )
        targets = [shown_tools[name] for name in variant.get_label_targets(label) if name in shown_tools]
        _check_new_names(tools[label], entry.rename_parameters, targets, f"{location}, rename_parameters")
        for target in targets:
            names = get_properties(target.input_schema, SchemaResolver(target.input_schema))
            for name in entry.arguments.keys() - names.keys():
                message = format_unknown_name(f"parameter of {target.name}", name, names)
                raise InputError(f"{location}, arguments: {message}")


def _check_new_names(source: Tool, renames: Mapping[str, str], targets: list[Tool], location: str) -> None:
    """Raise `InputError` unless each parameter in `renames` is in `source`, and renamed in some target."""
    if not renames:
        return
    check_renames(source.input_schema, renames, location)
    applied_paths = {
        path
        for target in targets
        for path, new_name in _infer_renames(source.input_schema, target.input_schema, renames, False).items()
        if new_name == renames.get(path)
    }
    for path in sorted(renames.keys() - applied_paths) if targets else ():
        if renames[path] == path.rpartition(".")[2]:
            continue
        target_names = " or ".join(target.name for target in targets)
        raise InputError(
            f"{location}: {path!r} is renamed to {renames[path]!r}, which is not a parameter of "
            f"{target_names} in this variant. Use the name that its input_schema has."
        )


def _infer_renames(
    old_root: Schema, new_root: Schema, declared: Mapping[str, str], is_same_tool: bool
) -> dict[str, str]:
    """Return the `declared` renames that `new_root` has, and the unambiguous ones that were not declared.

    A removed and an added parameter are one if their schemas are equal or, within one tool, if they have
    the same type and are at the same index or are the only ones left.
    """
    old_resolver, new_resolver = SchemaResolver(old_root), SchemaResolver(new_root)
    renames: dict[str, str] = {}
    visited: dict[tuple[int, int], object] = {}  # The values keep the ids from being reused.

    def visit_pair(old_schema: Any, new_schema: Any, prefix: str) -> None:
        key = id(old_schema), id(new_schema)
        has_declared_paths = any(path.startswith(prefix) for path in declared)
        if not has_declared_paths and (key in visited or prefix.count(".") > _MAX_DEPTH):
            return
        visited[key] = old_schema, new_schema
        old, new = get_properties(old_schema, old_resolver), get_properties(new_schema, new_resolver)
        pairs = {name: declared[prefix + name] for name in old if declared.get(prefix + name) in new}
        pairs |= {name: name for name in old if name in new and name not in {*pairs, *pairs.values()}}

        def has_same_type(old_name: str, new_name: str) -> bool:
            old_type = flatten_schema(old[old_name], old_resolver).get("type")
            return is_same_tool and old_type == flatten_schema(new[new_name], new_resolver).get("type")

        counterparts = dict(zip(old, new, strict=False))
        rules: list[Callable[[str, str], bool]] = [
            lambda old_name, new_name: old[old_name] == new[new_name],
            lambda old_name, new_name: (
                counterparts.get(old_name) == new_name and has_same_type(old_name, new_name)
            ),
            has_same_type,
        ]
        for is_match in rules:
            paired_names = set(pairs.values())
            removed, added = [name for name in old if name not in pairs], new.keys() - paired_names
            pairs |= _find_unique_matches([(a, b) for a in removed for b in added if is_match(a, b)])
        for old_name, new_name in pairs.items():
            if old_name != new_name:
                renames[prefix + old_name] = new_name
            visit_pair(old[old_name], new[new_name], f"{prefix}{old_name}.")

    visit_pair(old_root, new_root, "")
    return renames


def _find_unique_matches(matches: list[tuple[str, str]]) -> dict[str, str]:
    """Return the pairs whose two names occur in no other pair."""
    old_counts, new_counts = Counter(old for old, _ in matches), Counter(new for _, new in matches)
    return {old: new for old, new in matches if old_counts[old] == new_counts[new] == 1}


def _rename_fields(value: Any, renames: Mapping[str, str]) -> Any:
    if isinstance(value, list | tuple) and renames:
        return [_rename_fields(item, renames) for item in value]
    if not isinstance(value, dict) or not renames:
        return value
    return {
        renames.get(name, name): _rename_fields(
            item, renames if name == "$any" else select_nested_paths(renames, name)
        )
        for name, item in value.items()
    }
