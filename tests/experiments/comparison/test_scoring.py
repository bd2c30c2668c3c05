"""Expected arguments are compared semantically. A fake server replaces the model."""

from datetime import UTC, datetime
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

OMITTED = object()
PAGE_SCHEMA = {
    "type": "object",
    "properties": {"size": {"$ref": "#/$defs/a~1size"}, "cursor": {"type": "string"}},
}
DEFINITIONS = {
    "a/size": {"type": "integer", "default": 10},
    "page": PAGE_SCHEMA,
    "loop": {"$ref": "#/$defs/loop"},
}
SET_SCHEMA = {"type": "array", "uniqueItems": True}
NOON = "2025-03-01T12:00:00Z"
OPTIONAL_FIVE = {"$any": [5], "$optional": True}
UNION_SCHEMA = {
    "oneOf": [
        {"properties": {"kind": {"const": kind}, "size": {"default": size}}}
        for kind, size in (("small", 1), ("large", 9))
    ]
}
MATCH_CASES = [
    ({"default": 10}, 10, OMITTED, True),
    ({"default": 10}, 5, OMITTED, False),
    ({"default": 1}, True, OMITTED, False),
    ({"default": None}, None, OMITTED, True),
    ({}, None, OMITTED, False),
    ({"default": 10}, {"$any": [5, 10]}, OMITTED, True),
    ({"default": 10}, OPTIONAL_FIVE, 10, True),
    ({"default": 10}, OPTIONAL_FIVE, 11, False),
    ({"default": {}}, OPTIONAL_FIVE, {"size": 1}, False),
    ({"$ref": "#/$defs/a~1size"}, 10, OMITTED, True),
    ({"$ref": "#/$defs/a~1size", "default": 3}, 10, OMITTED, False),
    ({"$ref": "#/$defs/loop"}, 10, OMITTED, False),
    ({"$ref": "#/$defs/page"}, {"size": 10}, {}, True),
    ({"$ref": "#/$defs/page"}, {"size": 10}, OMITTED, True),
    ({"$ref": "#/$defs/page"}, {"size": 10, "cursor": "a"}, OMITTED, False),
    ({"anyOf": [PAGE_SCHEMA, {"type": "null"}], "default": None}, {"size": 10}, OMITTED, False),
    ({"allOf": [PAGE_SCHEMA, {"properties": {"n": {"default": 1}}}]}, {"size": 10, "n": 1}, {}, True),
    (PAGE_SCHEMA | {"required": ["size"]}, {"size": 10}, {}, False),
    ({"items": PAGE_SCHEMA}, [{"size": 10}], [{}], True),
    (UNION_SCHEMA, {"size": 9}, {"kind": "large"}, True),
    (UNION_SCHEMA, {"size": 1}, {"kind": "large"}, False),
    ({}, NOON, "2025-03-01T13:00:00+01:00", True),
    ({}, NOON, "2025-02-28 23:30:00.000-1230", True),
    ({}, NOON, "20250301T120000z", True),
    ({}, "2025-03-01T12:00", "2025-03-01T12:00:00.0", True),
    ({}, datetime(2025, 3, 1, 12, tzinfo=UTC), NOON, True),
    ({}, NOON, "2025-03-01T12:00:00+01:00", False),
    ({}, NOON, "2025-03-01T12:00:00", False),
    ({}, NOON, "2025-03-01T12:00:00.000000001Z", False),
    ({}, "2025-03-01", "2025-03-01T00:00:00", False),
    ({}, "2025-02-30T12:00:00Z", "2025-03-02T12:00:00Z", False),
    ({"format": "time"}, "12:00:00Z", "13:00:00+01:00", True),
    ({}, "12:00", "12:00:00", False),
    ({"pattern": "Z$"}, NOON, "2025-03-01T12:00:00.000Z", True),
    ({"pattern": "Z$"}, NOON, "2025-03-01T12:00:00+00:00", False),
    ({"enum": [NOON]}, NOON, "2025-03-01T12:00:00+00:00", False),
    (SET_SCHEMA, ["a", "b"], ["B", "a"], True),
    (SET_SCHEMA, ["a", "b"], ["a", "a"], False),
    (SET_SCHEMA, ["a", "b"], ["a", "b", "c"], False),
    (SET_SCHEMA, [1, 2], [2, True], False),
    (SET_SCHEMA, [{"$any": ["a", "b"]}, "a"], ["a", "b"], True),
    (SET_SCHEMA | {"items": {"enum": ["a", "b"]}}, ["a", "b"], ["B", "a"], False),
    (SET_SCHEMA | {"items": PAGE_SCHEMA}, [{"size": 10}, {"size": 1}], [{"size": 1}, {}], True),
    (SET_SCHEMA | {"default": ["a", "b"]}, ["b", "a"], OMITTED, True),
    (SET_SCHEMA | {"prefixItems": [{}, {}]}, [1, 2], [2, 1], False),
    ({"additionalProperties": SET_SCHEMA}, {"k": [1, 2]}, {"k": [2, 1]}, True),
    ({"prefixItems": [SET_SCHEMA, {}]}, [[1, 2], [1, 2]], [[2, 1], [2, 1]], False),
    ({"type": "array"}, ["a", "b"], ["b", "a"], False),
    ({"type": "array"}, {"a", "b"}, ["b", "a"], True),
]


def score_arguments(lab, expected, actual, variants=(), **options):
    def respond_with_call(body):
        return (
            build_answer("Done.")
            if body["messages"][-1]["role"] == "tool"
            else build_tool_call("find", actual)
        )

    case = {"query": "Find it.", "expected": "find", "arguments": expected, "canned": {"find": "ok"}}
    with FakeOpenAIServer(respond_with_call) as server:
        comparison = lab.compare([case], variants, server.create_model(), **options)
    return comparison.trials["arguments_correct"].tolist()


@pytest.mark.parametrize(("schema", "expected", "actual", "is_match"), MATCH_CASES)
def test_argument_values_are_compared_semantically(lab, schema, expected, actual, is_match):
    lab.load([{"name": "find", "inputSchema": {"properties": {"x": schema}, "$defs": DEFINITIONS}}])
    assert score_arguments(lab, {"x": expected}, {} if actual is OMITTED else {"x": actual}) == [is_match]


class Paging(BaseModel):
    size: int = 10
    order: Literal["new", "old"] = "new"


@pytest.mark.parametrize("whole_runs", [False, True])
def test_python_signature_gives_defaults_sets_and_timestamps(lab, whole_runs):
    @lab.tool
    def find(since: datetime, paging: Paging, tags: set[str] | None = None, limit: int = 5):
        """Search."""

    expected = {"since": NOON, "paging": {"size": 10}, "tags": ["a", "b"], "limit": 5}
    actual = {"since": "2025-03-01T07:00:00-05:00", "paging": {"order": "old"}, "tags": ["b", "a"]}
    assert score_arguments(lab, expected, actual, whole_runs=whole_runs) == [True]


@pytest.mark.parametrize("whole_runs", [False, True])
def test_arguments_are_scored_against_variant_schema(lab, whole_runs):
    lab.load([{"name": "find", "inputSchema": {"properties": {"limit": {"default": 10}}}}])
    lab.variant("five", {"find": {"input_schema": {"properties": {"limit": {"default": 5}}}}})
    assert score_arguments(lab, {"limit": 10}, {}, ["five"], whole_runs=whole_runs) == [True, False]
