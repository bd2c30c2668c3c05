"""Resolve JSON Pointers, and the `$ref`s within one JSON Schema. No reference is ever fetched.

`referencing` resolves URIs, `$id`s and anchors, and is imported only for a schema that declares one.
Pointers go through `resolve_pointer`, since the library's own also index into strings, accept negative
indexes, and fail on a draft 4 schema that has a property named `id` below `items`.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import orjson

if TYPE_CHECKING:
    from referencing import Registry

Schema = dict[str, Any]

SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
"""Keywords whose value maps names to subschemas."""
SUBSCHEMA_KEYWORDS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties"),
    *("unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
"""Keywords whose value is a subschema or a list of subschemas."""
VALUE_KEYWORDS = {"default", "const", "enum", "example", "examples"}
"""Keywords whose value is instance data, in which `$ref` has no meaning."""

_MAP_KEYWORDS = SCHEMA_MAP_KEYWORDS | {"dependencies"}
_APPLICATOR_KEYWORDS = _MAP_KEYWORDS | SUBSCHEMA_KEYWORDS | {"contentSchema"}
_IDENTIFIER_MARKERS = (b'"$id"', b'"$anchor"', b'"$dynamicAnchor"', b"/draft-04/")  # Draft 4 uses `id`.
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def resolve_pointer(value: Any, pointer: str, default: Any = None) -> Any:
    """Return the value at a JSON Pointer (RFC 6901), or `default` if there is none.

    >>> resolve_pointer({"a/b": [5, 6]}, "/a~1b/1")
    6
    """
    try:
        for token in pointer.split("/")[1:]:
            is_index = isinstance(value, list) and _ARRAY_INDEX.fullmatch(token)
            value = value[int(token) if is_index else token.replace("~1", "/").replace("~0", "~")]
    except LookupError, TypeError:
        return default
    return value


class SchemaResolver:
    """Resolves the `$ref`s in `root`.

    Subschemas are recognized by identity, so pass the objects in `root`. A copy has the root's base URI.

    >>> root = {"items": {"$ref": "#size"}, "$defs": {"a": {"$anchor": "size", "default": 10}}}
    >>> SchemaResolver(root).get_target(root["items"])["default"]
    10
    """

    def __init__(self, root: Any) -> None:
        self.root = root
        self._origins: dict[tuple[str, str], Any] = {}

    @property
    def has_identifiers(self) -> bool:
        """Whether `root` may declare an `$id` or an anchor."""
        return self._registry is not None

    def get_target(self, schema: Schema) -> Any:
        """Return the target of `schema`'s `$ref`, or `None` if the `$ref` is absent, dangling or remote."""
        if not isinstance(schema.get("$ref"), str):
            return None
        origin, pointer = self.split_reference(schema)
        return resolve_pointer(origin, unquote(pointer))

    def collect_subschemas(self, schemas: Any, keywords: Iterable[str]) -> list[Schema]:
        """Return `schemas` and all that they reach through `keywords` and `$ref`, each once."""
        subschemas: dict[int, Schema] = {}
        pending = [schemas]
        for schema in pending:
            if isinstance(schema, list):
                pending += schema
            elif isinstance(schema, dict) and id(schema) not in subschemas:
                subschemas[id(schema)] = schema
                pending += [schema[keyword] for keyword in keywords if keyword in schema]
                if "$ref" in schema:
                    pending.append(self.get_target(schema))
        return list(subschemas.values())

    def split_reference(self, schema: Schema) -> tuple[Any, str]:
        """Return the resource or anchored schema that `$ref` names, and the encoded pointer from there."""
        uri, _, fragment = schema["$ref"].partition("#")
        anchor, pointer = ("", fragment) if fragment.startswith("/") else (fragment, "")
        if self._registry is None:
            return None if uri or anchor else self.root, pointer
        key = base_uri, reference = self.get_base_uri(schema), f"{uri}#{unquote(anchor)}"
        if key not in self._origins:
            from referencing.exceptions import Unresolvable

            try:
                self._origins[key] = self._registry.resolver(base_uri).lookup(reference).contents
            except Unresolvable, ValueError:
                self._origins[key] = None
        return self._origins[key], pointer

    def get_base_uri(self, schema: Schema) -> str:
        """Return the URI of the resource that contains `schema`. It is empty for a root without `$id`."""
        return self._base_uris.get(id(schema), self._base_uris[id(self.root)])

    @cached_property
    def _registry(self) -> Registry[Any] | None:
        """The resources and anchors in `root`, or `None` if it declares no valid `$id` or anchor."""
        with suppress(orjson.JSONEncodeError):
            text = orjson.dumps(self.root)
            if not any(marker in text for marker in _IDENTIFIER_MARKERS):
                return None
        try:
            return _build_registry(self.root)
        except AttributeError, TypeError, ValueError:  # For example, an `$id` that is not a URI.
            return None

    @cached_property
    def _base_uris(self) -> dict[int, str]:
        """The base URI of each subschema, by its `id()`."""
        # The root is registered under "" and under its `$id`, which sorts later and so takes precedence.
        resources = sorted(self._registry.items()) if self._registry else []
        base_uris = {id(self.root): ""} | {id(resource.contents): uri for uri, resource in resources}
        for _, schema in _walk_schemas(self.root):
            for _, child in _iter_children(schema):
                base_uris.setdefault(id(child), base_uris[id(schema)])
        return base_uris


def rebase_references(root: Schema, base: str = "#") -> Schema:
    """Return an equivalent copy of `root` in which each local `$ref` is a JSON Pointer that extends `base`.

    `base` is the copy's location in its document. Anchors and `$id`s are removed, except the document's own
    `$id`, so that they cannot collide. Resources stay intact if a dynamic reference may depend on them.

    >>> rebase_references({"items": {"$ref": "#a"}, "not": {"$anchor": "a"}}, "#/first")
    {'items': {'$ref': '#/first/not'}, 'not': {}}
    """
    copy: Schema = json.loads(json.dumps(root))
    resolver, nodes = SchemaResolver(copy), list(_walk_schemas(copy))
    pointers = {id(schema): pointer for pointer, schema in nodes}
    is_dynamic = any("$dynamicRef" in schema or "$recursiveRef" in schema for _, schema in nodes)
    schemas = [schema for _, schema in nodes if not (is_dynamic and resolver.get_base_uri(schema))]
    for schema in schemas:
        if isinstance(schema.get("$ref"), str):
            origin, pointer = resolver.split_reference(schema)
            if id(origin) in pointers:
                schema["$ref"] = base + pointers[id(origin)] + pointer
    id_keyword = "id" if "/draft-04/" in str(copy.get("$schema")) else "$id"
    for schema in schemas:
        schema.pop("$anchor", None)
        if schema is not copy or base != "#":
            schema.pop(id_keyword, None)
    return copy


def _build_registry(root: Schema) -> Registry[Any]:
    from referencing import Registry, Specification
    from referencing.jsonschema import DRAFT202012

    dialect = DRAFT202012.detect(root)
    # Schemas mix drafts, such as `$defs` in draft 7, so search the keywords of every draft.
    specification = Specification[Any](  # type: ignore[call-arg]  # mypy misses its generated `__init__`.
        name=dialect.name,
        id_of=dialect.id_of,
        anchors_in=lambda _, schema: dialect.anchors_in(schema),
        subresources_of=lambda schema: (
            child for path, child in _iter_children(schema) if path[0] in _APPLICATOR_KEYWORDS
        ),
        maybe_in_subresource=dialect.maybe_in_subresource,
    )
    registry: Registry[Any] = Registry().with_resource("", specification.create_resource(root))
    return registry.crawl()


def _walk_schemas(root: Schema) -> Iterator[tuple[str, Schema]]:
    """Yield `root` and its descendants, parents first, each with its percent-encoded JSON Pointer."""
    pending = [("", root)]
    for pointer, schema in pending:
        yield pointer, schema
        for path, child in _iter_children(schema):
            tokens = (quote(str(key).replace("~", "~0").replace("/", "~1"), safe="$") for key in path)
            pending.append(("/".join([pointer, *tokens]), child))


def _iter_children(schema: Schema) -> Iterator[tuple[tuple[Any, ...], Schema]]:
    """Yield each direct subschema with its key path. A pointer may lead into an unknown keyword too."""
    for keyword, value in schema.items():
        if keyword in VALUE_KEYWORDS:
            continue
        if isinstance(value, list) or (isinstance(value, dict) and keyword in _MAP_KEYWORDS):
            members = enumerate(value) if isinstance(value, list) else value.items()
            yield from (((keyword, key), child) for key, child in members if isinstance(child, dict))
        elif isinstance(value, dict):
            yield (keyword,), value
