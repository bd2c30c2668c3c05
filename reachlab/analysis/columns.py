"""Array types, and grouping of the frames that `read_columns` returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]


def group_by_tool(calls: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each tool's name and calls, sorted by column `at`."""
    timestamps = calls["at"].to_numpy()
    groups: Any = calls.groupby("tool", observed=True).indices
    for tool, indices in sorted(groups.items()):
        yield tool, calls.take(indices[np.argsort(timestamps[indices], kind="stable")])


def group_by_category(calls: pd.DataFrame, column_name: str) -> dict[str, pd.DataFrame]:
    """Group `calls` by the categorical column `column_name`, in order of first appearance."""
    column: Any = calls[column_name].array
    return {
        column.categories[code]: calls[column.codes == code] for code in pd.unique(column.codes) if code >= 0
    }
