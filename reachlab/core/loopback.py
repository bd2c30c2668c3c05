"""Identify loopback hosts."""

import re


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address, which a proxy cannot reach."""
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|\[?::1\]?", host.lower()))
