"""Convert OpenAPI schemas to self-contained JSON Schema."""

import re
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import Schema
from reachlab.sources.services.openapi_references import ReferenceResolver
from reachlab.sources.services.options import make_unique_name
from reachlab.sources.tools.schemas import (
    find_compile_error,
    normalize_schema,
    parse_boolean,
    read_schema,
)

_LATEST_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_DROPPED_KEYWORDS = {
    "xml",
    "externalDocs",
    "discriminator",
    "nullable",
    "example",
    "$id",
    "$schema",
    "$anchor",
}
_DROPPED_KEYWORDS |= {"$defs", "definitions", "$dynamicRef", "$dynamicAnchor"}
_REFERENCE_SIBLINGS = {"$ref", "description", "nullable", "default", "writeOnly"}
_MAX_INLINED_NODES = 3
_MAX_INLINED_DEPTH = 16


@dataclass
class SchemaFragment:
    """A converted schema whose `$ref` values are not yet resolved."""

    schema: Schema = field(default_factory=dict)
    node_count: int = 0
    references: list[str] = field(default_factory=list)


class SchemaConverter:
    """Converts schemas. Each component is converted once and cached for all operations."""

    def __init__(self, references: ReferenceResolver, *, is_3_0: bool) -> None:
        self.errors: dict[str, None] = {}
        """An ordered set of messages about schemas that failed to convert and so accept any value."""
        self._references, self._is_3_0 = references, is_3_0
        self._components: dict[str, SchemaFragment] = {}

    def flatten_schema(self, raw_schema: Any, depth: int = 0) -> Schema:
        """Resolve the `$ref` of `raw_schema`, and merge its `allOf` if the result is equivalent."""
        try:
            schema = self._references.resolve_mapping(raw_schema, "a schema")
        except InputError:
            return {}
        branches = schema.get("allOf")
        if not isinstance(branches, list) or depth > 3 or len(branches) > 16:
            return schema
        merged: Schema = {"properties": {}, "required": []}
        own_keywords = {key: value for key, value in schema.items() if key != "allOf"}
        for branch in [
            *(self.flatten_schema(branch, depth + 1) or {"not": {}} for branch in branches),
            own_keywords,
        ]:
            if (
                not is_plain_object(branch)
                or merged["properties"].keys() & branch.get("properties", {}).keys()
            ):
                return schema
            merged["properties"] |= branch.get("properties", {})
            merged["required"] += branch.get("required", [])
        return merged

    def build_standalone_schema(self, arguments: Schema, limit: int) -> tuple[Schema, bool]:
        """Bundle `arguments` with its references, breadth first. Also return whether `limit` was hit."""
        root = self._build_fragment(arguments)
        use_counts, fragments, node_count = (
            Counter(root.references),
            dict[str, SchemaFragment](),
            root.node_count,
        )
        pending = deque(use_counts)
        while pending and node_count < limit:
            reference = pending.popleft()
            fragment = fragments[reference] = self._convert_component(reference)
            node_count += fragment.node_count
            pending.extend(child for child in dict.fromkeys(fragment.references) if child not in use_counts)
            use_counts.update(fragment.references)
        return _SchemaBundler(fragments, use_counts, is_truncated=bool(pending)).build_schema(
            root.schema
        ), bool(pending)

    def _convert_component(self, reference: str) -> SchemaFragment:
        if reference not in self._components:
            try:
                target = self._references.get_target(reference)
                if isinstance(target, bool):
                    target = {} if target else {"not": {}}
                self._references.resolve_mapping(target, f"the schema {reference!r:.100}")
                self._components[reference] = self._build_fragment(target)
            except InputError as error:
                self.errors[str(error) if reference in str(error) else f"{reference}: {error}"] = None
                self._components[reference] = SchemaFragment()
        return self._components[reference]

    def _build_fragment(self, schema: Schema) -> SchemaFragment:
        fragment = SchemaFragment()

        def convert_node(node: Schema) -> Schema:
            fragment.node_count += 1
            node = map_children(self._strip_response_fields(node), convert_node)
            if "$ref" in node:
                node["$ref"] = str(node["$ref"])
                fragment.references.append(node["$ref"])
            return self._convert_keywords(node)

        fragment.schema = convert_node(normalize_schema(schema))
        read_schema(fragment.schema | _LATEST_DRAFT)  # A fragment cannot fall back to an older draft.
        return fragment

    def _strip_response_fields(self, node: Schema) -> Schema:
        """Remove `readOnly` properties, nested definitions, and `$ref` siblings that 3.0 ignores."""
        if "$ref" in node and self._is_3_0:
            node = {key: value for key, value in node.items() if key in _REFERENCE_SIBLINGS}
        node = {key: value for key, value in node.items() if key not in ("$defs", "definitions")}
        if read_only_names := self._find_read_only_names(node):
            if isinstance(node.get("properties"), dict):
                node["properties"] = {
                    key: value for key, value in node["properties"].items() if key not in read_only_names
                }
            if isinstance(node.get("required"), list):
                node["required"] = [name for name in node["required"] if name not in read_only_names]
        return node

    def _find_read_only_names(self, node: Schema) -> set[str]:
        names = set()
        for owner in (node, *(node["allOf"] if isinstance(node.get("allOf"), list) else ())):
            properties = (owner if owner is node else self.flatten_schema(owner, 4)).get("properties")
            if isinstance(properties, dict):
                names |= {name for name, child in properties.items() if self.is_read_only(child)}
        return names

    def is_read_only(self, schema: Any) -> bool:
        """Return whether `schema` is `readOnly`, which means that only the server sets the property."""
        return parse_boolean(self.flatten_schema(schema, 4).get("readOnly"))

    def _convert_keywords(self, node: Schema) -> Schema:
        converted = {
            key: value
            for key, value in node.items()
            if key not in _DROPPED_KEYWORDS and not key.startswith("x-")
        }
        for bound in ("minimum", "maximum"):
            exclusive = f"exclusive{bound.title()}"
            if isinstance(converted.get(exclusive), bool) and converted.pop(exclusive) and bound in converted:
                converted[exclusive] = converted.pop(bound)
        if not isinstance(converted.get("examples", []), list):
            del converted["examples"]
        if "example" in node:
            converted.setdefault("examples", [node["example"]])
        if isinstance(converted.get("items"), list):
            converted["prefixItems"] = converted.pop("items")
        if converted.get("type") == "file" or converted.get("format") == "binary":
            converted |= {"type": "string", "format": "binary", "contentEncoding": "base64"}
        if "pattern" in converted and not _is_valid_pattern(str(converted["pattern"])):
            self.errors[f"the pattern {converted.pop('pattern')!r:.80} is not a JSON Schema pattern"] = None
        if "discriminator" in node:  # The discriminator selects the branch, so the schemas may overlap.
            _relax_exclusive_union(converted)
        return _make_nullable(converted) if node.get("nullable") is True else converted


def is_plain_object(schema: Schema) -> bool:
    """Return whether `schema` is an object constrained only by `properties` and `required`."""
    annotations = {
        "title",
        "description",
        "xml",
        "example",
        "examples",
        "externalDocs",
        "deprecated",
        "nullable",
    }
    other_keywords = (
        {key for key in schema if not key.startswith("x-")} - annotations - {"type", "properties", "required"}
    )
    return (
        str(schema.get("type", "object")).lower() == "object"
        and isinstance(schema.get("properties", {}), dict)
        and isinstance(required := schema.get("required", []), list)
        and all(isinstance(name, str) for name in required)
        and (
            not other_keywords
            or (other_keywords == {"additionalProperties"} and schema["additionalProperties"] is False)
        )
    )


class _SchemaBundler:
    """Inlines small and single-use fragments. The others, including all cycles, go to `$defs`."""

    def __init__(
        self, fragments: dict[str, SchemaFragment], use_counts: Counter[str], *, is_truncated: bool
    ) -> None:
        self._fragments, self._use_counts, self._is_truncated = fragments, use_counts, is_truncated
        self._names: dict[str, str] = {}
        self._used_names: set[str] = set()
        self._pending: deque[str] = deque()

    def build_schema(self, root: Schema) -> Schema:
        schema, definitions = self._inline_references(root, 0), {}
        while self._pending:
            reference = self._pending.popleft()
            definitions[self._names[reference]] = self._inline_references(
                self._fragments[reference].schema, 0
            )
        return schema | {"$defs": definitions} if definitions else schema

    def _inline_references(self, node: Schema, depth: int) -> Schema:
        node = map_children(node, lambda child: self._inline_references(child, depth + 1))
        if self._is_truncated:  # A truncated branch accepts any value, which breaks `oneOf` and `not`.
            _relax_exclusive_union(node)
            node.pop("not", None)
        if (reference := node.pop("$ref", None)) not in self._fragments:
            return node
        fragment = self._fragments[reference]
        is_small = (
            fragment.node_count <= _MAX_INLINED_NODES
            and not fragment.references
            and len(fragment.schema.get("enum", ())) < 20
        )
        has_only_annotations = node.keys() <= _REFERENCE_SIBLINGS | {"title", "examples", "deprecated"}
        if (
            has_only_annotations
            and depth < _MAX_INLINED_DEPTH
            and (is_small or self._use_counts[reference] == 1)
        ):
            return self._inline_references(fragment.schema, depth + 1) | node
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rstrip("#").rpartition("/")[2], flags=re.ASCII)
            self._names[reference] = name = make_unique_name(name or "schema", self._used_names)
            self._used_names.add(name)
            self._pending.append(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"} | node


def _relax_exclusive_union(node: Schema) -> None:
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")


def _make_nullable(schema: Schema) -> Schema:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        annotations: Schema = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {"anyOf": [schema, {"type": "null"}], **annotations}
    if isinstance(type_name := schema.get("type"), str) and type_name != "null":
        schema["type"] = [type_name, "null"]
    if isinstance(enum_values := schema.get("enum"), list) and None not in enum_values:
        schema["enum"] = [*enum_values, None]
    return schema


@lru_cache(maxsize=1024)
def _is_valid_pattern(pattern: str) -> bool:
    return find_compile_error({"pattern": pattern}) is None
