import json
from datetime import date
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

import reachlab as rl


def echo(**arguments):
    return arguments


def test_validation_passes_json_schema_test_suite(lab, shared_directory):
    failures, case_count = [], 0
    for file in sorted((shared_directory / "data" / "json-schema-test-suite").glob("*.json")):
        for group in json.loads(file.read_text(encoding="utf-8")):
            # With its own `$id`, the nested schema's references resolve against it.
            value_schema = group["schema"] | {"$id": "urn:example:value"}
            lab.tool(echo, input_schema={"type": "object", "properties": {"value": value_schema}})
            lab.tool(rl.Tool(name="bare", input_schema=group["schema"]))
            for case in group["tests"]:
                case_count += 1
                statuses = (
                    lab.call("echo", {"value": case["data"]}).status,
                    lab.call("bare", case["data"]).status,
                )
                if statuses != (("ok", "unavailable") if case["valid"] else ("invalid", "invalid")):
                    failures.append((file.name, group["description"], case["description"], statuses))
    assert case_count > 300
    assert failures == []


@pytest.mark.parametrize(
    ("arguments", "field", "expected_message"),
    [
        ({"day": "2025.09.01"}, "day", 'day: "2025.09.01" is not a valid date. Write it like 2025-09-01.'),
        ({}, "day", "day: this is required"),
        ({"day": "2025-09-01", "market": "UK"}, "market", '"UK" is not allowed. Use one of "CN", "US".'),
        ({"day": "2025-09-01", "market": 3}, "market", '"CN", "US"'),
        ({"day": "2025-09-01", "mraket": "CN"}, "mraket", "The tool takes day, market."),
        ({"day": float("nan")}, "day", "JSON cannot represent NaN"),
        ({"day": "\ud800"}, "day", "lone surrogate"),
        ({"day": object()}, "day", "JSON cannot represent"),
        (["2025-09-01"], None, "object"),
    ],
)
def test_schema_error_names_field_cause_and_allowed_values(lab, read_log, arguments, field, expected_message):
    @lab.tool
    def get_closing_price(day: date, market: Literal["CN", "US"] | None = None):
        raise AssertionError

    result = lab.call("get_closing_price", arguments)
    assert (result.status, result.field) == ("invalid", field)
    assert expected_message in result.error
    assert [(row["status"], row["field"], row["attempts"]) for row in read_log()] == [("invalid", field, 0)]


def test_arguments_are_converted_to_annotated_types(lab):
    class Size(Enum):
        SMALL = "s"

    class Box(BaseModel):
        width: int

        @field_validator("width")
        @classmethod
        def require_even_width(cls, width):
            assert width % 2 == 0, "the width must be even"
            return width

    @lab.tool
    def pack_boxes(day: date, size: Size, boxes: list[Box], count: int = Field(3)):
        return day, size, boxes, count

    arguments = {"day": date(2025, 9, 1), "size": "s", "boxes": [{"width": 2}]}
    assert lab.call("pack_boxes", arguments).value == (date(2025, 9, 1), Size.SMALL, [Box(width=2)], 3)
    odd_width_result = lab.call("pack_boxes", arguments | {"boxes": [{"width": 3}]})
    assert odd_width_result.status == "invalid"
    assert "boxes.0.width" in odd_width_result.error


def test_size_depth_and_backtracking_limits_are_enforced(lab):
    lab.tool(echo, input_schema={"properties": {"word": {"pattern": r"^(?=a)(a+)+\1$"}}})
    nested = cycle = []
    for _ in range(70):
        nested = [nested]
    assert "nested more than 64" in lab.call("echo", {"value": nested}).error
    cycle.append(cycle)
    assert "contains itself" in lab.call("echo", {"value": cycle}).error
    assert "16 MiB" in lab.call("echo", {"value": "x" * (17 << 20)}).error
    assert lab.call("echo", {"word": "a" * 60 + "b"}).status == "invalid"
    assert lab.call("echo", {"value": [[1]] * 500, "big": 10**30}).value["big"] == 10**30


def test_invalid_schema_is_rejected_only_for_executable_tools(lab):
    with pytest.raises(rl.InputError, match=r"properties\.a\.minimum"):
        lab.tool(echo, input_schema={"properties": {"a": {"minimum": "x"}}})
    with pytest.raises(rl.InputError, match="not valid JSON Schema"):
        lab.tool(echo, input_schema={"$ref": "other.json"})
    lab.tool(rl.Tool(name="loose", input_schema={"minimum": "x"}))
    assert lab.call("loose").status == "unavailable"


def test_result_must_match_output_schema(lab):
    schema = {"type": "object", "properties": {"rate": {"type": "number"}}, "required": ["rate"]}
    lab.secret("a secret that truncation would split")
    lab.tool(lambda value: value, name="echo", output_schema=schema)
    for value in ({"rate": 7.1}, {"content": [], "structuredContent": {"rate": 7.1}}):
        assert lab.call("echo", {"value": value}).value == value
    result = lab.call("echo", {"value": {"rate": "high"}})
    assert (result.status, result.value) == ("error", None)
    assert result.error == (
        'The tool ran, but its result does not match its output schema. rate: "high" is not of type "number".'
    )
    assert (
        "a secret" not in lab.call("echo", {"value": "x" * 65 + "a secret that truncation would split"}).error
    )
    with pytest.raises(rl.InputError, match=r"fallback value does not match.*rate: this is required"):
        lab.tool(lambda: {"rate": 1}, name="rate", output_schema=schema, fallback={"value": {}})
