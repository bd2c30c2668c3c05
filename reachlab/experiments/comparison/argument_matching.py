"""Compare a call's arguments with the expected ones, using the tool's schema."""

from datetime import date, time
from typing import Any
from unicodedata import normalize

from reachlab.core.argument_matchers import apply_matcher, is_matcher
from reachlab.core.json_schema import flatten_schema, get_item_schema, get_property_schema
from reachlab.core.schema_references import Schema, SchemaResolver
from reachlab.experiments.comparison.bipartite_matching import has_complete_matching
from reachlab.experiments.comparison.timestamps import parse_instant


def matches_expected(expected: Any, actual: Any, schema: Any = None) -> bool:
    """Return whether `actual` is equivalent to `expected`. Fields absent from `expected` are ignored.

    An omitted field equals its default, sets match in any order, and timestamps by their instant.
    Text may differ in case and outer spaces, unless its schema fixes the spelling.

    >>> matches_expected({"city": {"$any": ["Paris", "Paris, FR"]}}, {"city": "paris", "days": 2})
    True
    >>> matches_expected("Zu\\N{COMBINING DIAERESIS}rich", "Zürich")
    True
    >>> matches_expected({"days": 2}, {}, {"properties": {"days": {"default": 2}}})
    True
    """
    return _match_value(expected, actual, schema, SchemaResolver(schema))


def _match_value(expected: Any, actual: Any, schema: Any, resolver: SchemaResolver) -> bool:
    if isinstance(expected, str) and expected == actual:
        return True
    if isinstance(expected, dict) and "$any" in expected:
        return any(_match_value(choice, actual, schema, resolver) for choice in expected["$any"])
    if is_matcher(expected):
        return apply_matcher(expected, actual)
    schema = flatten_schema(schema, resolver, actual)
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            _match_field(name, expected_field, actual, schema, resolver)
            for name, expected_field in expected.items()
        )
    if isinstance(expected, list | tuple | set | frozenset):
        is_set = schema.get("uniqueItems") is True or isinstance(expected, set | frozenset)
        return isinstance(actual, list) and _match_items(
            list(expected), actual, schema, resolver, is_set=is_set
        )
    if isinstance(expected, date | time):  # From a case that was written in Python.
        expected = expected.isoformat()
    if isinstance(expected, str) and isinstance(actual, str):
        return _match_text(expected, actual, schema)
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _match_field(
    name: str, expected: Any, actual: dict[str, Any], parent: Schema, resolver: SchemaResolver
) -> bool:
    schema = get_property_schema(parent, name)
    if name in actual and _match_value(expected, actual[name], schema, resolver):
        return True
    is_optional = isinstance(expected, dict) and bool(expected.get("$optional"))
    keywords = flatten_schema(schema, resolver)
    has_default, default = "default" in keywords, keywords.get("default")
    if name in actual:
        # Passing the default equals omitting the field. Match both ways, since extra fields are ignored.
        return (
            is_optional
            and has_default
            and _match_value(default, actual[name], schema, resolver)
            and _match_value(actual[name], default, schema, resolver)
        )
    if is_optional:
        return True
    if name in parent.get("required", ()) or name not in parent.get("properties", ()):
        return False
    if has_default:
        return _match_value(expected, default, schema, resolver)
    # An omitted object has its fields' defaults.
    return bool(expected) and not keywords.get("required") and _match_value(expected, {}, schema, resolver)


def _match_items(
    expected: list[Any], actual: list[Any], schema: Schema, resolver: SchemaResolver, *, is_set: bool
) -> bool:
    if len(expected) != len(actual):
        return False
    if all(
        _match_value(*pair, get_item_schema(schema, index), resolver)
        for index, pair in enumerate(zip(expected, actual, strict=True))
    ):
        return True
    if not is_set or isinstance(schema.get("prefixItems", schema.get("items")), list):
        return False
    if sorted(map(repr, expected)) == sorted(map(repr, actual)):  # The usual case, without quadratic work.
        return True
    candidates = []
    for item in expected:
        indexes = [
            index
            for index, actual_item in enumerate(actual)
            if _match_value(item, actual_item, schema.get("items"), resolver)
        ]
        if not indexes:
            return False
        candidates.append(indexes)
    return has_complete_matching(candidates)


def _match_text(expected: str, actual: str, schema: Schema) -> bool:
    if "enum" in schema or "const" in schema:
        return False
    if (instant := parse_instant(expected, schema.get("format"))) is not None:
        return instant == parse_instant(actual, schema.get("format")) and _matches_pattern(actual, schema)
    return "pattern" not in schema and _fold_text(expected) == _fold_text(actual)


def _matches_pattern(text: str, schema: Schema) -> bool:
    import jsonschema_rs

    try:
        return "pattern" not in schema or jsonschema_rs.is_valid({"pattern": schema["pattern"]}, text)
    except ValueError:  # The pattern does not compile, so only the exact text is known to match.
        return False


def _fold_text(text: str) -> str:
    return normalize("NFC", text.strip().casefold())
