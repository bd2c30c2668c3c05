"""Queries, on SQLite and on a real PostgreSQL."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from reachlab.core.errors import InputError
from tests.executors.servers.postgres import get_postgres_server
from tests.support.specs import assert_error, assert_ok, load_tool
from tests.support.waiting import wait_until

INFINITE_QUERY = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT {} FROM up"
on_both_databases = pytest.mark.parametrize("db", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def db(request, lab, tmp_path):
    def run_query(query):
        with closing(sqlite3.connect(tmp_path / "shop #1.db")) as connection, connection:
            return connection.execute(query).fetchall()

    url = "sqlite:///shop #1.db"
    if request.param == "postgres":
        server = get_postgres_server(request)
        url, run_query = server.url, server.run_query
    run_query("DROP TABLE IF EXISTS pets")
    run_query("CREATE TABLE pets (id integer PRIMARY KEY, name text)")
    run_query("INSERT INTO pets VALUES (1, 'Rex'), (2, 'Tom'), (3, NULL)")

    def load_sql_tool(query, parameters=(), options=None, **settings):
        executor = {"kind": "sql", "url": url, "query": query, **(options or {})}
        return load_tool(lab, tmp_path, executor, parameters, retries=0, **settings)

    return SimpleNamespace(
        url=url,
        run_query=run_query,
        load_tool=load_sql_tool,
        count_rows=lambda: run_query("SELECT count(*) FROM pets")[0][0],
    )


@on_both_databases
def test_values_are_bound_and_never_read_as_sql(db):
    find_by_name = db.load_tool("SELECT id FROM pets WHERE name LIKE '%' || :name;", ["name"])
    assert assert_ok(find_by_name(name="ex")) == {"truncated": False, "rows": [{"id": 1}]}
    assert assert_ok(find_by_name(name="' OR 1=1 --"))["rows"] == assert_ok(find_by_name())["rows"] == []
    find_by_ids = db.load_tool("SELECT name, id AS name FROM pets WHERE id IN :ids ORDER BY id", ["ids"])
    assert assert_ok(find_by_ids(ids=[1, 3]))["rows"] == [
        {"name": "Rex", "name_2": 1},
        {"name": None, "name_2": 3},
    ]


@on_both_databases
def test_query_reads_without_approval_and_writes_only_when_declared(lab, db):
    lab.grant("*", agent="bot")
    db.load_tool("SELECT 1")
    assert lab.call("probe", {}, agent="bot").ok
    assert "read_only: false" in assert_error(db.load_tool("DELETE FROM pets")())
    db.load_tool("DELETE FROM pets WHERE id > 1", read_only=False)
    pending_result = lab.call("probe", {}, agent="bot")
    assert (pending_result.status, db.count_rows()) == ("pending", 3)
    assert (assert_ok(lab.approve(pending_result.ticket)), db.count_rows()) == ({"changed": 2}, 1)
    insert_rows = db.load_tool(
        "INSERT INTO pets VALUES (8, 'a'), (9, 'b') RETURNING id", (), {"max_rows": 1}, read_only=False
    )
    assert (assert_ok(insert_rows())["truncated"], db.count_rows()) == (True, 3)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_read_only_sqlite_rejects_all_writes(db, tmp_path):
    for query in (
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "SELECT 1; DELETE FROM pets",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
        "CREATE TEMP TABLE pets (id)",
        "WITH one AS (SELECT 1) DELETE FROM pets",
    ):
        assert_error(db.load_tool(query)())
    assert (db.count_rows(), (tmp_path / "other.db").exists()) == (3, False)
    db.run_query("CREATE VIRTUAL TABLE words USING fts5(text)")
    assert assert_ok(db.load_tool("SELECT * FROM words WHERE words MATCH 'a'")())["rows"] == []
    assert len(assert_ok(db.load_tool("SELECT name FROM pragma_table_info('pets')")())["rows"]) == 2


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_read_only_postgres_rejects_all_writes(db):
    db.run_query("CREATE OR REPLACE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM pets; SELECT 1'")
    db.run_query("CREATE SEQUENCE IF NOT EXISTS numbers")
    assert_ok(db.load_tool("SELECT set_config('default_transaction_read_only', 'off', false)", name="off")())
    for query in (
        "SELECT wipe()",
        "SELECT nextval('numbers')",
        "SELECT set_config('transaction_read_only', 'off', false), wipe()",
        "SELECT 1; COMMIT; DELETE FROM pets; COMMIT",
        "SET TRANSACTION READ WRITE; DELETE FROM pets",
        "WITH gone AS (DELETE FROM pets RETURNING id) SELECT * FROM gone",
        "DO $$ BEGIN COMMIT; DELETE FROM pets; END $$",
    ):
        assert "refused" in assert_error(db.load_tool(query)()), query
    assert db.count_rows() == 3


@on_both_databases
def test_max_rows_stops_fetching_and_reports_truncation(db):
    value = assert_ok(db.load_tool(INFINITE_QUERY.format("n"), (), {"max_rows": 2})())
    assert value == {
        "truncated": True,
        "note": "Only the first 2 rows are returned.",
        "rows": [{"n": 1}, {"n": 2}],
    }
    assert not assert_ok(db.load_tool("SELECT * FROM pets", (), {"max_rows": 3})())["truncated"]


@on_both_databases
def test_timeout_cancels_query_and_rolls_back(db):
    subquery = INFINITE_QUERY.format("max(n)")
    query = f"UPDATE pets SET name = CASE id WHEN 1 THEN 'x' ELSE CAST(({subquery}) AS text) END"
    assert_error(db.load_tool(query, read_only=False, timeout=0.3)(), "timeout")
    # This would block on the row lock if the query were still running.
    db.run_query("UPDATE pets SET id = id")
    assert db.run_query("SELECT name FROM pets WHERE id = 1") == [("Rex",)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_postgres_cancels_query_that_disables_statement_timeout(db):
    call = db.load_tool("SELECT set_config('statement_timeout', '0', true), pg_sleep(600)", timeout=0.3)
    assert_error(call(), "timeout")
    wait_until(lambda: not db.run_query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_url_is_expanded_from_environment_and_password_is_redacted(db, monkeypatch):
    call = db.load_tool("SELECT CAST(:word AS text) AS word", ["word"], {"url": "${SHOP}"})
    assert "SHOP is not set" in assert_error(call(), "unavailable")
    monkeypatch.setenv("SHOP", db.url.replace("postgresql:", "postgres:"))
    assert call(word="tiger/lily@42").to_dict()["value"]["rows"] == [{"word": "[secret]"}]
    monkeypatch.setenv("SHOP", db.url.replace("tiger", "zebra"))
    assert "authentication failed" in (error := assert_error(call()))
    assert "zebra" not in error


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_dialect_without_read_only_enforcement_needs_approval(lab, db, monkeypatch):
    for url in ("mssql+pyodbc://127.0.0.1/shop", "postgresql+psycopg2://127.0.0.1/shop"):
        db.load_tool("SELECT 1", (), {"url": url})
        assert not lab.tools()[0].settings.read_only
    call = db.load_tool("SELECT 1", (), {"url": "${LATER}"})
    monkeypatch.setenv("LATER", "mssql+pyodbc://127.0.0.1/shop")
    assert "cannot enforce read-only access" in assert_error(call(), "unavailable")


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_invalid_query_or_url_error_names_cause(db, tmp_path):
    for query, expected_message in (
        ("SELECT :nmae", "Did you mean 'name'"),
        ("SELECT :name::text", "CAST"),
        ("SELECT * FROM pets WHERE name LIKE '%:name%'", "outside quotes"),
    ):
        with pytest.raises(InputError, match=expected_message):
            db.load_tool(query, ["name"])
    assert "no database file" in assert_error(
        db.load_tool("SELECT 1", (), {"url": "sqlite:///no.db"})(), "unavailable"
    )
    assert not (tmp_path / "no.db").exists()
