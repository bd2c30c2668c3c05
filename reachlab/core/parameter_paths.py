"""Describe or rename the parameter at a dotted path in a tool's input schema."""

from collections.abc import Iterator, Mapping
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.json_schema import flatten_schema
from reachlab.core.schema_references import Schema, SchemaResolver, rebase_references

_MAX_DEPTH = 200
_BRANCH_KEYWORDS = ("anyOf", "oneOf", "allOf")
_CONDITION_KEYWORDS = ("not", "if", "then", "else")
_STRUCTURE_KEYWORDS = {"properties", "items", *_BRANCH_KEYWORDS}
_ROOT_KEYWORDS = {"$schema", "$id", "id", "$defs", "definitions"}


def set_parameter_description(schema: Schema, path: str, description: str, location: str) -> Schema:
    """Copy `schema`, with `description` on the parameter at `path`. `location` prefixes an `InputError`.

    A `$ref` along the path is inlined, since other parameters may share its target.
    """
    editor = _DescriptionEditor(schema, description, location)
    edited = editor.edit_parameter(schema, path)
    # An inlined copy would duplicate its anchors and `$id`s, and resolve against another base URI.
    if editor.has_inlined and editor.resolver.has_identifiers:
        rebased = rebase_references(schema)
        return _DescriptionEditor(rebased, description, location).edit_parameter(rebased, path)
    return edited


def rename_parameters(schema: Schema, renames: Mapping[str, str], location: str) -> Schema:
    """Copy `schema`, with the parameter at each path in `renames` under its new name, in the same position.

    >>> rename_parameters({"properties": {"q": {}}, "required": ["q"]}, {"q": "query"}, "")
    {'properties': {'query': {}}, 'required': ['query']}
    """
    check_renames(schema, renames, location)
    editor = _NameEditor(schema)
    edited: Schema = editor.rename_properties(schema, renames)
    if editor.has_inlined and editor.resolver.has_identifiers:
        rebased = rebase_references(schema)
        edited = _NameEditor(rebased).rename_properties(rebased, renames)
    return edited


def check_renames(schema: Schema, renames: Mapping[str, str], location: str) -> None:
    """Raise `InputError` if `schema` lacks a path in `renames`, or two parameters would have one name."""
    unknown_paths = dict(renames)
    for prefix, names in _iter_property_names(schema, SchemaResolver(schema), renames, ""):
        old_names: dict[str, str] = {}
        for name in names:
            new_name = unknown_paths.pop(prefix + name, name)
            if new_name != name and not new_name.strip():
                raise InputError(f"{location}: the new name of {prefix + name!r} must not be empty.")
            if (other_name := old_names.setdefault(new_name, name)) != name:
                raise InputError(f"{location}: {other_name!r} and {name!r} would both be named {new_name!r}.")
    for path in unknown_paths:
        levels = _iter_property_names(schema, SchemaResolver(schema), renames, "")
        paths = [prefix + name for prefix, names in levels for name in names]
        raise InputError(f"{location}: {format_unknown_name('parameter', path, paths)}")


def get_properties(schema: Any, resolver: SchemaResolver) -> dict[str, Any]:
    """Return the schemas of the fields of an object, or of the objects in an array."""
    for _ in range(_MAX_DEPTH):
        schema = flatten_schema(schema, resolver)
        if schema.get("properties") or "items" not in schema:
            break
        schema = schema["items"]
    return dict(schema.get("properties", {}))


def select_nested_paths[T](values_by_path: Mapping[str, T], name: str) -> dict[str, T]:
    """Return the entries below the parameter `name`, by their path from there."""
    prefix = f"{name}."
    return {
        path.removeprefix(prefix): value for path, value in values_by_path.items() if path.startswith(prefix)
    }


def _iter_property_names(
    schema: Any, resolver: SchemaResolver, renames: Mapping[str, str], prefix: str
) -> Iterator[tuple[str, list[str]]]:
    """Yield the path prefix and the field names of each object that a path in `renames` enters."""
    properties = get_properties(schema, resolver)
    yield prefix, list(properties)
    for name, child in properties.items():
        if nested_renames := select_nested_paths(renames, name):
            yield from _iter_property_names(child, resolver, nested_renames, f"{prefix}{name}.")


class _SchemaEditor:
    """Copies the subschemas from the root to an edited parameter, and shares all others."""

    def __init__(self, root: Schema) -> None:
        self.resolver, self.has_inlined = SchemaResolver(root), False

    def _inline_target(self, schema: Schema, target: Schema, *, is_root: bool) -> Schema:
        """Replace the `$ref` of `schema` with `target`."""
        self.has_inlined = True
        if is_root:
            target = {key: value for key, value in target.items() if key not in _ROOT_KEYWORDS}
        siblings = {key: value for key, value in schema.items() if key != "$ref"}
        if _STRUCTURE_KEYWORDS & siblings.keys() & target.keys():  # Merging would drop the target's.
            return siblings | {"allOf": [*siblings.get("allOf", ()), target]}
        return target | siblings


class _NameEditor(_SchemaEditor):
    def __init__(self, root: Schema) -> None:
        super().__init__(root)
        self._results: dict[tuple[object, ...], Any] = {}

    def rename_properties(self, schema: Any, renames: Mapping[str, str]) -> Any:
        """Rename in every subschema that applies to the same value. Return the edited copy."""
        if isinstance(schema, list):
            return [self.rename_properties(branch, renames) for branch in schema]
        if not isinstance(schema, dict) or not renames:
            return schema
        if (key := (id(schema), *renames.items())) in self._results:
            return self._results[key]
        self._results[key] = schema  # Ends a `$ref` cycle.

        def rename_all(value: Any) -> Any:
            if isinstance(value, list):
                return [renames.get(name, name) for name in value]
            return self.rename_properties(value, renames)

        edited = dict(schema)
        for keyword, value in schema.items():
            if keyword in ("items", *_BRANCH_KEYWORDS, *_CONDITION_KEYWORDS):
                edited[keyword] = self.rename_properties(value, renames)
            elif keyword == "required":
                edited[keyword] = rename_all(value)
            elif keyword == "properties":
                edited[keyword] = {
                    renames.get(name, name): self.rename_properties(child, select_nested_paths(renames, name))
                    for name, child in value.items()
                }
            elif keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
                edited[keyword] = {renames.get(name, name): rename_all(item) for name, item in value.items()}
        target = self.resolver.get_target(schema)
        if (edited_target := self.rename_properties(target, renames)) != target:
            edited = self._inline_target(edited, edited_target, is_root=target is self.resolver.root)
        self._results[key] = edited
        return edited


class _DescriptionEditor(_SchemaEditor):
    def __init__(self, root: Schema, description: str, location: str) -> None:
        super().__init__(root)
        self._description, self._location = description, location

    def edit_parameter(self, schema: Any, path: str, depth: int = 0) -> Schema:
        """Return the edited copy of `schema`, or raise `InputError` if it has no parameter at `path`."""
        visited: dict[int, Schema] = {}
        if (edited := self._search_schema(schema, path, visited, depth)) is None:
            names = dict.fromkeys(name for node in visited.values() for name in node.get("properties", {}))
            message = format_unknown_name("parameter", path.partition(".")[0], names)
            raise InputError(f"{self._location}: {message}")
        return edited

    def _search_schema(self, schema: Any, path: str, visited: dict[int, Schema], depth: int) -> Schema | None:
        """Edit the first subschema that declares the first name in `path`. Return `None` if none does."""
        if not isinstance(schema, dict) or id(schema) in visited or depth > _MAX_DEPTH:
            return None
        visited[id(schema)] = schema
        if edited := self._search_schema(schema.get("items"), path, visited, depth + 1):
            return schema | {"items": edited}
        properties = schema.get("properties", {})
        name, _, subpath = (path, "", "") if path in properties else path.partition(".")
        if name in properties:
            child = properties[name]
            if subpath:
                edited = self.edit_parameter(child, subpath, depth + 1)
            else:
                edited = child if isinstance(child, dict) else {"allOf": [child]}
                edited = edited | {"description": self._description}
            return schema | {"properties": properties | {name: edited}}
        for keyword in _BRANCH_KEYWORDS:
            for index, branch in enumerate(branches := schema.get(keyword, ())):
                if edited := self._search_schema(branch, path, visited, depth + 1):
                    return schema | {keyword: [*branches[:index], edited, *branches[index + 1 :]]}
        target = self.resolver.get_target(schema)
        if edited := self._search_schema(target, path, visited, depth + 1):
            return self._inline_target(schema, edited, is_root=target is self.resolver.root)
        return None
