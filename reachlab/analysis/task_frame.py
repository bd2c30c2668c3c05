"""Convert tasks to a data frame."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

_COLUMNS = ["id", "status", "phase", "agent", "tool", "created_at", "estimate_seconds", "summary"]


def build_tasks_frame(tasks: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return one row for each serialized task, with `created_at` as a UTC timestamp."""
    frame = pd.DataFrame(tasks, columns=_COLUMNS)
    return frame.assign(created_at=pd.to_datetime(frame.created_at, unit="s", utc=True).dt.floor("s"))
