"""Replace secret values in text, in their plain and encoded forms."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote, quote_plus

SECRET_MARKER = "[secret]"
MARKER_PREFIX = "[secret"
MARKER_PATTERN = re.compile(r"\[secret(?::[0-9a-f]{12})?\]")
"""Matches `SECRET_MARKER`, or a reference that the gateway can restore."""
MIN_SECRET_LENGTH = 4
"""Text is not searched for a shorter secret, which would match by chance."""


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace every form of each of `secrets` in `text` with `SECRET_MARKER`.

    >>> redact_secrets("GET /?key=open%20sesame", ["open sesame"])
    'GET /?key=[secret]'
    """
    forms = tuple(form for form in compute_secret_forms(secrets) if form in text)
    return redact_matches(compile_secret_pattern(forms), text)


def compute_secret_forms(secrets: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct forms that `secrets` take in plain text, in JSON, in a `repr` and in a URL."""
    forms: set[str] = set()
    for secret in secrets:
        if len(secret) >= MIN_SECRET_LENGTH:
            data = secret.encode(errors="backslashreplace")
            forms |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
            forms |= {quote(data), quote(data, ""), quote_plus(data)}
    return tuple(forms | {json.dumps(form, ensure_ascii=False)[1:-1] for form in forms})


@lru_cache(maxsize=32)
def compile_secret_pattern(forms: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern that matches the longest of `forms`, for `redact_matches`."""
    # Group 1 matches an existing marker, which is kept, so that redaction is idempotent.
    longest_first = sorted(set(forms), key=len, reverse=True)
    return re.compile("|".join([f"({MARKER_PATTERN.pattern})", *map(re.escape, longest_first)]))


def redact_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace each secret in `text` that `pattern`, from `compile_secret_pattern`, matches."""
    return pattern.sub(lambda match: match[1] or SECRET_MARKER, text)
