"""Callbacks through which a layer above `Lab` displays runs, without `Lab` importing that layer."""

from collections.abc import Callable
from typing import Any

run_observers: list[Callable[[Any, Any], None]] = []
"""Each is called with the `Lab` and the `Run`, before a run with `show=True` starts or resumes."""
