"""A dozen small working tools whose docstrings are first drafts. The workbench notebook revises them."""

import base64
import difflib
import hashlib
import re
import secrets
import statistics
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

_METRES = {"mm": 0.001, "cm": 0.01, "m": 1, "km": 1000, "in": 0.0254, "ft": 0.3048, "mi": 1609.344}


def convert(value: float, source: str, target: str) -> float:
    """Convert a value."""
    return value * _METRES[source] / _METRES[target]


def localize(time: str, source: str, target: str) -> str:
    """Convert a time."""
    return (
        datetime.fromisoformat(time).replace(tzinfo=ZoneInfo(source)).astimezone(ZoneInfo(target)).isoformat()
    )


def date_span(start: str, end: str) -> int:
    """Work out days for dates."""
    return (date.fromisoformat(end) - date.fromisoformat(start)).days


def date_shift(start: str, days: int) -> str:
    """Work out a date with days."""
    return (date.fromisoformat(start) + timedelta(days)).isoformat()


def encode(text: str) -> str:
    """Encode a string."""
    return base64.b64encode(text.encode()).decode()


def digest(text: str) -> str:
    """Make a code from a string."""
    return hashlib.sha256(text.encode()).hexdigest()


def slug(text: str) -> str:
    """Clean up a string."""
    return "-".join(re.findall(r"\w+", text.lower()))


def tally(text: str) -> dict[str, int]:
    """Get numbers for a text."""
    return {"words": len(text.split()), "characters": len(text)}


def describe(numbers: list[float]) -> dict[str, float]:
    """Summarise values."""
    return {"mean": statistics.fmean(numbers), "median": statistics.median(numbers)}


def delta(old: str, new: str) -> list[str]:
    """Check two inputs."""
    return list(difflib.ndiff(old.split(), new.split()))


def token(length: int = 16) -> str:
    """Make something random."""
    return secrets.token_urlsafe(length)[:length]


def draw(options: list[str]) -> str:
    """Get a random value."""
    return secrets.choice(options)


TOOLS = [convert, localize, date_span, date_shift, encode, digest, slug, tally, describe, delta, token, draw]
