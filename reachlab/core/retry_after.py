"""Parse the retry delay in HTTP response headers."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds from OpenAI's `Retry-After-Ms`, or `Retry-After` (seconds or a date).

    >>> parse_retry_after({"retry-after": "2"})
    2.0
    >>> parse_retry_after({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"})
    0.0
    """
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return min(max(0.0, float(headers[name]) / scale), 1e9)
    if date := parsedate_tz(headers.get("retry-after", "")):
        with suppress(OverflowError, ValueError):
            return max(0.0, mktime_tz(date) - time.time())
    return None
