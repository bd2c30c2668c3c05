"""Content hashes."""

from hashlib import sha256
from typing import Any

import orjson


def compute_digest(value: Any) -> str:
    """Hash a JSON value. Key order does not affect the digest.

    >>> compute_digest({"a": 1, "b": 2}) == compute_digest({"b": 2, "a": 1})
    True
    """
    return sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
