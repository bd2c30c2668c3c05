"""Estimate whether listing all validation errors of a value is affordable.

Validation takes linear time, but the error list has each error under each `anyOf` or `oneOf` branch. For a
recursive schema it grows exponentially with the value's depth, and running out of memory in the validator
aborts the process.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

from reachlab.core.schema_references import SchemaResolver

MAX_CHECKS = 100_000
_UNKNOWN = object()


def can_list_errors(resolver: SchemaResolver, arguments: Any) -> bool:
    """Whether validating `arguments` against the root visits at most `MAX_CHECKS` (schema, value) pairs.

    >>> [can_list_errors(SchemaResolver({"items": {}}), [0] * size) for size in (10, 10**6)]
    [True, False]
    """
    stack: list[Iterator[tuple[Any, Any]]] = [iter([(resolver.root, arguments)])]
    for _ in range(MAX_CHECKS):
        while stack and (pair := next(stack[-1], None)) is None:
            stack.pop()
        if not stack or pair is None:
            return True
        if pair[0] is _UNKNOWN:
            return False
        if isinstance(pair[0], dict):
            stack.append(_iterate_subschemas(resolver, *pair))
    return False


def _iterate_subschemas(
    resolver: SchemaResolver, schema: dict[str, Any], value: Any
) -> Iterator[tuple[Any, Any]]:
    for keyword, keyword_value in schema.items():
        if keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            target = resolver.get_target(schema) if keyword == "$ref" else None
            yield _UNKNOWN if target is None else target, value
        elif keyword in ("then", "else"):
            yield keyword_value, value
        elif keyword in ("allOf", "anyOf", "oneOf"):
            yield from zip(keyword_value, repeat(value))
        elif isinstance(value, list):
            if keyword in ("items", "prefixItems", "additionalItems", "unevaluatedItems"):
                yield from zip(
                    keyword_value if isinstance(keyword_value, list) else repeat(keyword_value),
                    value,
                    strict=False,
                )
        elif isinstance(value, dict):
            if keyword == "properties":
                yield from (
                    (subschema, value[name]) for name, subschema in keyword_value.items() if name in value
                )
            elif keyword in ("dependentSchemas", "dependencies"):
                yield from zip(keyword_value.values(), repeat(value))
            elif keyword == "patternProperties":
                yield from (
                    (subschema, item) for subschema in keyword_value.values() for item in value.values()
                )
            elif keyword in ("additionalProperties", "unevaluatedProperties", "propertyNames"):
                yield from zip(repeat(keyword_value), value.values())
