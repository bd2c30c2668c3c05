"""Results from NumPy, pandas and databases reach the model as the values that they hold."""

import json
import sqlite3
from collections import deque
from contextlib import closing
from ipaddress import ip_address

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

FRAME = pd.DataFrame(
    {
        "name": ["a", None],
        "price": np.array([0.1, np.nan], "float32"),
        "created": pd.to_datetime(["2026-01-02", None]),
        "count": pd.array([1, None]),
    }
)


def get_model_input(lab, function):
    lab.tool(function, name="query", read_only=True)
    with FakeOpenAIServer(build_tool_call("query"), build_answer("Done.")) as server:
        lab.run("Go.", model=server.create_model(), show=False)
    return json.loads(server.requests[-1]["messages"][-1]["content"])


def test_numpy_and_pandas_values(lab):
    pairs = [
        (np.datetime64("2026-01-02T03:04:05", "ns"), "2026-01-02T03:04:05.000000000"),
        (np.array([["2026-01-02", "NaT"]], "datetime64[D]"), [["2026-01-02", None]]),
        (np.timedelta64(1_500_000_000, "ns"), 1.5),
        (np.timedelta64(5, "M"), "5 months"),
        (np.float32(0.1), 0.1),
        (np.longdouble(1.5), 1.5),
        (np.ma.array([0.1, 2], "float32", mask=[False, True]), [0.1, None]),
        (np.array([(1, "x")], [("id", "i4"), ("name", "U1")]), [{"id": 1, "name": "x"}]),
        ([pd.NA, pd.NaT, pd.Period("2026-01"), pd.Interval(0, 1)], [None, None, "2026-01", "(0, 1]"]),
        (
            FRAME,
            [{"name": "a", "price": 0.1, "created": "2026-01-02T00:00:00", "count": 1}, dict.fromkeys(FRAME)],
        ),
        (FRAME["name"].unique(), ["a", None]),
        (
            FRAME[["count", "count"]],
            {"index": [0, 1], "columns": ["count"] * 2, "data": [[1, 1], [None] * 2]},
        ),
        (pd.Series([1, 2], ["a", "a"], name="n"), [{"index": "a", "n": 1}, {"index": "a", "n": 2}]),
        (next(FRAME[["name"]].itertuples(index=False)), {"name": "a"}),
        ([deque([1]), {"a": 2}.keys(), {"a": 2}.values()], [[1], ["a"], [2]]),
        (ip_address("192.0.2.1"), "192.0.2.1"),
    ]
    values, expected = zip(*pairs, strict=True)
    assert get_model_input(lab, lambda: values) == list(expected)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("select 1 as id, null as name", [{"id": 1, "name": None}]),
        ("select 1 as id, 2 as id", [{"columns": ["id", "id"], "data": [1, 2]}]),
    ],
)
def test_database_rows_and_cursors(lab, statement, expected):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.row_factory = sqlite3.Row
        assert get_model_input(lab, lambda: connection.execute(statement)) == expected
        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: connection)
        with engine.connect() as sqlalchemy_connection:
            assert get_model_input(lab, lambda: sqlalchemy_connection.exec_driver_sql(statement)) == expected


def test_orm_instance(lab):
    class Base(DeclarativeBase): ...

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)
        status: Mapped[str]

    assert get_model_input(lab, lambda: [Order(id=7, status="paid")]) == [{"id": 7, "status": "paid"}]
