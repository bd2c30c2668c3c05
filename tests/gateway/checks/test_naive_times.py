"""A Python function's `datetime` and `time` parameters take values with or without a UTC offset."""

from datetime import datetime, time

import pytest
from pydantic import AwareDatetime


@pytest.mark.parametrize("offset", ["", "Z", "+08:00"])
def test_offset_is_optional(lab, offset):
    @lab.tool
    def book_table(start: datetime, alarms: list[time]):
        return start, alarms

    start, alarm = f"2026-03-04T19:30:00{offset}", f"07:15{offset}"
    result = lab.call("book_table", {"start": start, "alarms": [alarm]})
    assert result.value == (datetime.fromisoformat(start), [time.fromisoformat(alarm)])
    for invalid_start in ("2026-03-04", "2026-13-04T19:30:00", "tonight"):
        assert lab.call("book_table", {"start": invalid_start, "alarms": []}).status == "invalid"


def test_aware_datetime_and_explicit_schema_require_an_offset(lab):
    @lab.tool
    def typed(start: AwareDatetime): ...

    @lab.tool(input_schema={"properties": {"start": {"type": "string", "format": "date-time"}}})
    def declared(start): ...

    for name in ("typed", "declared"):
        assert lab.call(name, {"start": "2026-03-04T19:30:00"}).status == "invalid"
        assert lab.call(name, {"start": "2026-03-04T19:30:00Z"}).status == "ok"
