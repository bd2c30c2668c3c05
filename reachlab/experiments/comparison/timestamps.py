"""Parse ISO 8601 timestamps, so that two spellings of one instant compare equal."""

import re
from datetime import datetime

_TIMESTAMP = re.compile(
    r"(?P<minutes>\d{4}-\d\d-\d\d[T ]\d\d:\d\d|\d{8}T\d{4})"
    r"(?:(?P<seconds>:?\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?",
    re.ASCII,
)


def parse_instant(text: str, schema_format: object = None) -> tuple[datetime, str] | None:
    """Return the time in whole seconds and the fraction's digits, or `None` if `text` is no timestamp.

    The fraction stays text, since `datetime` would round nanoseconds. A time of day needs
    `schema_format="time"`, because `10:30` may also be a duration or a ratio.

    >>> parse_instant("2025-03-01T12:00:00Z") == parse_instant("2025-03-01 13:00:00.000+01:00")
    True
    >>> parse_instant("2025-03-01T12:00:00Z") == parse_instant("2025-03-01T12:00:00")
    False
    """
    date = "2000-01-02T" if schema_format == "time" else ""
    if not (match := _TIMESTAMP.fullmatch(date + text.strip().upper())):
        return None
    try:
        instant = datetime.fromisoformat(match.expand(r"\g<minutes>\g<seconds>\g<offset>"))
    except ValueError:
        return None
    return instant, (match["fraction"] or "").rstrip("0")
