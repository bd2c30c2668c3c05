"""Attribute warnings to the user's code."""

import contextlib
import os
import warnings
from pathlib import Path

# `warnings` matches a prefix only if it is shorter than the file name.
_SKIPPED_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))


def warn_caller(message: str) -> None:
    """Warn at the innermost line outside reachlab, however many wrappers lie between."""
    warnings.warn(message, skip_file_prefixes=_SKIPPED_PREFIXES, stacklevel=2)
