"""Parse the timestamps in logs. A time without a time zone is UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from reachlab.core.errors import InputError

_COMPACT_DATE = re.compile(r"20\d{6}(\d{6})?")  # 20260331 is a date, not an epoch time in 1970.
_MAX_EPOCH_SECONDS = 1e10  # The year 2286. A larger number counts milliseconds, or smaller units.
_MAX_TEXT_LENGTH = 100
# dateutil inverts the offset in "GMT+0200", as POSIX does. A zone name after an offset is redundant.
_REDUNDANT_ZONE_NAME = re.compile(r"(GMT|UTC)(?=[+-]\d)|(?<=[+-]\d{4}) [A-Z]+$|\s*[(\[].*[)\]]$")


def parse_timestamp(value: Any) -> float | None:
    """Return `value` in Unix seconds, or `None` if it is empty or zero.

    >>> parse_timestamp("Thu, 01 Jan 1970 00:01:00 GMT"), parse_timestamp("1799000000000000000")
    (60.0, 1799000000.0)
    """
    match value:
        case str() if len(value) == 19 and value.isdecimal():  # OTLP's nanoseconds, twice in every span.
            return int(value) / 1e9 or None
        case None | "":
            return None
        case {"$date": inner} | {"$numberLong": inner}:  # MongoDB's extended JSON.
            return parse_timestamp(inner)
        case [int(seconds), int(nanoseconds)] | {"seconds": int(seconds), "nanos": int(nanoseconds)}:
            return parse_timestamp(seconds + nanoseconds / 1e9)
    text = str(value).strip()
    with suppress(ValueError):
        if 0 <= (number := float(text)) < _MAX_EPOCH_SECONDS * 1e9 and not _COMPACT_DATE.fullmatch(text):
            while number >= _MAX_EPOCH_SECONDS:
                number /= 1000
            return number or None
    with suppress(ValueError, OverflowError):
        try:
            parsed = datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d{6}$)", r"\1T", text).removesuffix(" UTC"))
        except ValueError:
            parsed = _parse_free_form_time(text)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    raise InputError(
        f"the time {value!r:.50} is ambiguous or invalid. "
        "Write it like 2026-03-31T09:00:00Z, or as seconds since 1970."
    )


def _parse_free_form_time(text: str) -> datetime:
    """Raise `ValueError` unless `text` has a complete date whose day and month cannot be swapped."""
    from dateutil.parser import parse

    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(text)
    text = re.sub(r"(?<=/\d{4}):", " ", _REDUNDANT_ZONE_NAME.sub("", text))  # 31/Mar/2026:09:00:00
    can_swap = not text[:4].isdigit()
    first, second = (
        parse(
            text, default=datetime(year, month, month, tzinfo=UTC), dayfirst=is_day_first, tzinfos=_get_offset
        )
        for year, month, is_day_first in ((2000, 1, False), (2004, 3, can_swap))
    )
    if first != second or not re.search(rf"(?<!\d){first.year}(?!\d)", text):
        raise ValueError(text)
    return first


def _get_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    if zone_name and offset_seconds is None:  # An abbreviation such as CST names several zones.
        raise ValueError(zone_name)
    return offset_seconds or 0
