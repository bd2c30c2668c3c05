"""Format a list of bounded length for a message."""

from collections.abc import Sequence


def join_truncated(items: Sequence[str], limit: int = 8, separator: str = ", ") -> str:
    """Join the first `limit` of `items`, and append the number of omitted ones.

    >>> join_truncated("abcd", 2), join_truncated("abcd", 2, "; ")
    ('a, b and 2 more', 'a; b; and 2 more')
    """
    text = separator.join(items[:limit])
    if len(items) <= limit:
        return text
    return f"{text}{' ' if separator == ', ' else separator}and {len(items) - limit:,} more"
