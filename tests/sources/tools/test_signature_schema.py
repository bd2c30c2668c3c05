"""Defaults inside `Annotated`, `NaiveDatetime` and `Unpack[TypedDict]`."""

from datetime import date, datetime
from functools import partial
from typing import Annotated, NotRequired, ReadOnly, Required, TypedDict, Unpack

import pytest
import typing_extensions
from pydantic import BaseModel, Field, NaiveDatetime


class Paging(TypedDict, total=False):
    limit: Annotated[int, Field(default=10, le=50)]
    cursor: str


class Filters(Paging):
    city: Annotated[Required[str], "The city."]
    since: NotRequired[ReadOnly[date]]


def find_events(query: str, **filters: Unpack[Filters]):
    """Find events.

    Args:
        since: The earliest day.
    """
    return filters


@pytest.mark.parametrize("isolation", [None, "process"])
def test_defaults_inside_annotated_are_applied(lab, isolation):
    @lab.tool(isolation=isolation)
    def order_shirt(
        size: Annotated[str, Field(default="M")],
        /,
        tags: Annotated[list[str], Field(default_factory=list)],
        count: Annotated[int, Field(default=1)] = 2,
        color: Annotated[str, Field(default="red")] = Field(description="The color."),
    ):
        tags.append("new")
        return [size, tags, count, color]

    schema = lab.tools()[0].input_schema
    assert "required" not in schema
    assert [field.get("default") for field in schema["properties"].values()] == ["M", None, 2, "red"]
    assert [lab.call("order_shirt", {}).value for _ in range(2)] == [["M", ["new"], 2, "red"]] * 2
    assert lab.call("order_shirt", {"size": "L"}).value[0] == "L"


def test_naive_datetime_takes_only_values_without_an_offset(lab):
    class Slot(BaseModel):
        end: NaiveDatetime

    @lab.tool
    def book_table(start: NaiveDatetime, slots: list[Slot] = ()):
        return [start, *(slot.end for slot in slots)]

    result = lab.call("book_table", {"start": "2026-03-04T19:30:00", "slots": [{"end": "2026-03-04T21:00"}]})
    assert result.value == [datetime(2026, 3, 4, 19, 30), datetime(2026, 3, 4, 21)]  # noqa: DTZ001
    for start in ("2026-03-04T19:30:00Z", "2026-13-04T19:30:00"):
        assert lab.call("book_table", {"start": start}).status == "invalid"


@pytest.mark.parametrize("isolation", [None, "process"])
def test_unpacked_typed_dict_keys_are_parameters(lab, isolation):
    lab.tool(find_events, isolation=isolation)
    assert lab.tools()[0].description == "Find events."
    assert lab.tools()[0].input_schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "default": 10, "maximum": 50},
            "cursor": {"type": "string"},
            "city": {"type": "string", "description": "The city."},
            "since": {"type": "string", "format": "date", "description": "The earliest day."},
        },
        "required": ["query", "city"],
        "additionalProperties": False,
    }
    result = lab.call("find_events", {"query": "jazz", "city": "Oslo", "since": "2026-01-02"})
    assert result.value == {"city": "Oslo", "since": date(2026, 1, 2), "limit": 10}
    assert lab.call("find_events", {"query": "jazz"}).status == "invalid"
    assert lab.call("find_events", {"query": "jazz", "city": "Oslo", "other": 1}).status == "invalid"


def test_typed_dict_key_that_a_partial_binds_is_hidden(lab):
    lab.tool(partial(find_events, city="Oslo", limit=3))
    assert list(lab.tools()[0].parameters) == ["query", "cursor", "since"]
    assert lab.call("find_events", {"query": "jazz"}).value == {"city": "Oslo", "limit": 3}


@pytest.mark.parametrize("isolation", [None, "process"])
def test_typed_dict_with_a_keyword_as_key_and_with_extra_items(lab, isolation):
    headers_type = typing_extensions.TypedDict("Headers", {"from": str}, extra_items=str)

    @lab.tool(isolation=isolation)
    def send_mail(**headers: Unpack[headers_type]):
        return headers

    assert lab.tools()[0].input_schema["required"] == ["from"]
    assert lab.call("send_mail", {"from": "a", "cc": "b"}).value == {"from": "a", "cc": "b"}
