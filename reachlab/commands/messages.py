"""Print errors and warnings as single lines."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from reachlab.core.unicode_escape import escape_invisible


def format_single_line(message: object) -> str:
    r"""Join the lines of `message`, and escape its control characters.

    >>> format_single_line("no such file:\n  a.csv")
    'no such file: a.csv'
    """
    return escape_invisible(" ".join(line.strip() for line in str(message).strip().split("\n")))


def print_message(label: str, message: object) -> None:
    """Print `label: message` to stderr as one line."""
    print(f"{label}: {format_single_line(message)}", file=sys.stderr)


@contextmanager
def simplify_warnings() -> Iterator[None]:
    """Print warnings as single lines, without the reachlab source location that raised them."""
    # This resets Python's record of shown warnings, so that a rerun cell warns again. It does not enclose
    # the command, because it would discard the filters that the command's imports or cell add.
    with warnings.catch_warnings():
        pass
    previous_showwarning = warnings.showwarning
    warnings.showwarning = lambda message, *_, **__: print_message("warning", message)
    try:
        yield
    finally:
        warnings.showwarning = previous_showwarning
