"""Reject a variant for real calls if they could not reach the executors, or would change their meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.json_schema import flatten_schema, get_item_schema, get_property_schema
from reachlab.core.listing import join_truncated
from reachlab.core.schema_references import Schema, SchemaResolver
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant

_MAX_DEPTH = 32


def check_runnable(variant: Variant, tools: Mapping[str, Tool]) -> None:
    """Raise `InputError` if `variant` shows a tool or a parameter that the registered `tools` do not run.

    Other schema changes are safe: the gateway validates each call against the registered schema.
    """
    if variant.add_tools:
        raise InputError(
            f"variant {variant.name!r} adds {join_truncated([tool.name for tool in variant.add_tools], 5)}, "
            "which no registered executor implements, so it can be compared and exported, but not run or "
            "served. Register the new tools, and use `base`."
        )
    for name, override in variant.tools.items():
        if not override.changes_schema or name not in tools:
            continue
        conflicts = [
            f"it renames {path!r} to {new_name!r}, which the executor does not accept"
            for path, new_name in override.rename_parameters.items()
        ] or _find_conflicts(override.input_schema or {}, tools[name].input_schema)
        for conflict in conflicts:
            raise InputError(
                f"variant {variant.name!r}, tool {name!r}: {conflict}. A variant does not change "
                "what runs. Register the tool with the new schema to run or serve it."
            )


def _find_conflicts(presented_root: Schema, registered_root: Schema) -> Iterator[str]:
    presented_resolver, registered_resolver = SchemaResolver(presented_root), SchemaResolver(registered_root)
    pending: list[tuple[str, Any, Any]] = [("", presented_root, registered_root)]
    visited: dict[tuple[int, int], object] = {}  # The values keep the ids from being reused.
    while pending:
        path, *pair = pending.pop()
        if (key := (id(pair[0]), id(pair[1]))) in visited or path.count(".") > _MAX_DEPTH:
            continue
        visited[key] = pair
        presented, registered = (
            flatten_schema(pair[0], presented_resolver),
            flatten_schema(pair[1], registered_resolver),
        )
        yield from _find_value_conflicts(path, presented, registered)
        yield from _find_property_conflicts(path, presented, registered)
        for name, schema in presented.get("properties", {}).items():
            pending.append((_join_path(path, name), schema, get_property_schema(registered, name)))
        if "items" in presented:
            pending.append((f"{path}.items", get_item_schema(presented, 0), get_item_schema(registered, 0)))


def _find_value_conflicts(path: str, presented: Schema, registered: Schema) -> Iterator[str]:
    if "default" in presented and presented["default"] != registered.get("default", presented["default"]):
        yield (
            f"{path!r} has the variant's default {presented['default']!r:.60}, "
            f"but runs with {registered['default']!r:.60}"
        )
    if _has_alternatives(presented) or _has_alternatives(registered):  # Flattening keeps only one of them.
        return
    presented_types, registered_types = _get_types(presented), _get_types(registered)
    if presented_types and registered_types and presented_types.isdisjoint(registered_types):
        yield f"{path!r} has the type {presented['type']}, but the executor requires {registered['type']}"
    presented_values, registered_values = presented.get("enum"), registered.get("enum")
    if (
        presented_values
        and registered_values
        and all(item not in registered_values for item in presented_values)
    ):
        yield f"the executor accepts none of the enum values of {path!r}, only {registered_values!r:.100}"


def _find_property_conflicts(path: str, presented: Schema, registered: Schema) -> Iterator[str]:
    presented_names, declared_names = presented.get("properties", {}), registered.get("properties", {})
    additional_schema = registered.get("additionalProperties")
    for name in presented_names:
        if name in declared_names:
            continue
        cause = f"the registered schema lacks {_join_path(path, name)!r}"
        if additional_schema is False:
            yield f"{cause}, so a call that sets it is rejected"
        elif additional_schema is None and (declared_names or not path):
            yield f"{cause}, so the tool may ignore that argument"
    if (presented_names or not path) and not _has_alternatives(registered):
        for name in registered.get("required", ()):
            if name in declared_names and name not in presented_names:
                yield f"it omits {_join_path(path, name)!r}, which the executor requires"


def _has_alternatives(schema: Schema) -> bool:
    return "anyOf" in schema or "oneOf" in schema


def _get_types(schema: Schema) -> set[str]:
    """Return the declared types. Some numbers are integers, so those two overlap."""
    declared_type = schema.get("type", [])
    names = declared_type if isinstance(declared_type, list) else [declared_type]
    return {"number" if name == "integer" else name for name in names}


def _join_path(path: str, name: str) -> str:
    return f"{path}.{name}".removeprefix(".")
