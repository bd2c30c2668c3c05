"""Convert the values of NumPy, pandas and database drivers to built-in types, without importing them."""

import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

_PACKAGES_WITH_NAMED_TUPLE_ROWS = ("pandas", "psycopg", "psycopg2", "sqlalchemy")


def unwrap_library_value(value: Any) -> Any:
    """Return the built-in container or scalar that `value` holds. Return any other `value` unchanged."""
    value_type = type(value)
    package = value_type.__module__.partition(".")[0]
    if package in _PACKAGES_WITH_NAMED_TUPLE_ROWS and hasattr(value_type, "_fields"):
        return _build_row(value._fields, value)
    if isinstance(value, tuple | list):
        return value
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return _unwrap_numpy_value(numpy, value)
    if (pandas := sys.modules.get("pandas")) and (
        package == "pandas" or isinstance(value, pandas.DataFrame | pandas.Series)
    ):
        return _unwrap_pandas_value(pandas, value)
    if (sqlite3 := sys.modules.get("sqlite3")) and isinstance(value, sqlite3.Row):
        return _build_row(value.keys(), value)
    if hasattr(value_type, "__mapper__"):  # An instance of a SQLAlchemy ORM class.
        return {column.key: getattr(value, column.key) for column in value_type.__mapper__.column_attrs}
    return str(value) if package == "ipaddress" else value  # PostgreSQL's `inet` and `cidr` columns.


def _build_row(columns: Sequence[str], values: Iterable[Any]) -> dict[str, Any]:
    """Map each column to its value, unless a name repeats, as `id` may in a join."""
    if len(set(columns)) < len(columns):
        return {"columns": list(columns), "data": list(values)}
    return dict(zip(columns, values, strict=True))


def _unwrap_numpy_value(numpy: Any, value: Any) -> Any:
    dtype = value.dtype
    if dtype.kind == "f" and dtype.itemsize != 8:
        # Through the shortest decimal text, since widening turns float32(0.1) into 0.10000000149011612.
        return value.astype(str).astype(float).tolist()
    if dtype.kind not in "Mm" and not dtype.names:
        return value.tolist()
    # `tolist` drops field names, and converts nanosecond timestamps and durations to bare integers.
    if value.ndim:
        return list(numpy.asanyarray(value) if value.ndim == 1 else value.__array__())
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    if numpy.isnat(value):
        return None
    if dtype.kind == "M":
        return str(numpy.datetime_as_string(value))
    if numpy.datetime_data(dtype)[0] in ("Y", "M", "generic"):  # These have no length in seconds.
        return str(value)
    return float(value / numpy.timedelta64(timedelta(seconds=1)))


def _unwrap_pandas_value(pandas: Any, value: Any) -> Any:
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, pandas.Series) and value.index.is_unique:
        return dict(zip(value.index, _list_cells(value), strict=True))
    if isinstance(value, pandas.Series):
        return _list_cells(value) if _has_default_index(value) else value.to_frame(value.name or "value")
    if isinstance(value, pandas.DataFrame):
        frame = value if _has_default_index(value) else value.reset_index(allow_duplicates=True)
        rows = list(zip(*(_list_cells(column) for _, column in frame.items()), strict=True))
        if frame.columns.is_unique:
            columns = list(frame.columns)
            return [dict(zip(columns, row, strict=True)) for row in rows]
        return {"index": frame.index, "columns": frame.columns, "data": rows}
    if isinstance(value, pandas.MultiIndex):
        return value.tolist()
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return _list_cells(pandas.Series(value))
    return value


def _has_default_index(value: Any) -> bool:
    return bool(value.index.names == [None] and value.index.dtype.kind == "i")


def _list_cells(series: Any) -> list[Any]:
    """Return the values of `series`. A missing one is `None`, whether pandas stores NaN, NaT or NA."""
    cells = unwrap_library_value(series.to_numpy()) if series.dtype.kind == "f" else series.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, series.isna(), strict=True)]
