"""Build INSERT and UPDATE statements from column names. They are cached, since every call is logged."""

from functools import cache


@cache
def build_insert_sql(table: str, *columns: str, replace: bool = False) -> str:
    """Return an INSERT with one placeholder per column. With `replace`, it overwrites a conflicting row.

    >>> build_insert_sql("offers", "hash", "tools", replace=True)
    'INSERT OR REPLACE INTO offers (hash, tools) VALUES (?, ?)'
    """
    command = "INSERT OR REPLACE" if replace else "INSERT"
    return f"{command} INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


@cache
def build_update_sql(table: str, *columns: str) -> str:
    """Return an UPDATE with one placeholder per column, followed by one for the row's `id`."""
    return f"UPDATE {table} SET {' = ?, '.join(columns)} = ? WHERE id = ?"
