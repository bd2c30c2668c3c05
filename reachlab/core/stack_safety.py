"""Decide from a call stack whether an asynchronous exception could corrupt shared state."""

import sys
from collections.abc import Callable, Iterable
from opcode import opmap
from types import CodeType, FrameType
from typing import Any

_CLEANUP_METHODS = ("__enter__", "__exit__", "__del__")
_uninterruptible_code: set[CodeType] = set()


def mark_uninterruptible[F: Callable[..., Any]](function: F) -> F:
    """Let `function` receive interrupts only at safe points, however long it runs. Calls cost no more."""
    _uninterruptible_code.add(function.__code__)
    return function


def is_importing_library(frames: Iterable[FrameType]) -> bool:
    """Whether a library is being imported. A partial import cannot be retried, and may keep its lock.

    The body of a user's own module does not count, since it may never return.
    """
    in_user_module = False
    for frame in frames:
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if code.co_name == "<module>":
            if package in ("reachlab", *sys.stdlib_module_names) or "-packages" in code.co_filename:
                return True
            in_user_module = True
        elif code.co_filename.startswith("<frozen importlib") and not in_user_module:
            return True
    return False


def is_in_critical_section(frames: list[FrameType]) -> bool:
    """Whether an exception in `frames[0]`, the innermost frame, could skip the release of a resource."""
    return any(
        frame.f_code in _uninterruptible_code
        # An `ExitStack` runs its other callbacks after an exception, and `Lab.close` may wait in one.
        or (frame.f_code.co_name in _CLEANUP_METHODS and frame.f_code.co_qualname != "ExitStack.__exit__")
        or _is_entering_context(frame)
        for frame in frames
    )


def _is_entering_context(frame: FrameType) -> bool:
    """CPython 3.14 runs signal handlers after `__enter__` returns and before `with` protects its block."""
    return frame.f_lasti >= 2 and frame.f_code.co_code[frame.f_lasti - 2] == opmap["LOAD_SPECIAL"]
