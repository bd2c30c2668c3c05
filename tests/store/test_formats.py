"""Migration of older formats, and rejection of newer formats and invalid files."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import reachlab as rl
from reachlab.core.errors import StoreError
from reachlab.store import database
from tests.store.labs.make import FETCH_TOOL

STORED_LABS = sorted((Path(__file__).parent / "labs").glob("*.sqlite"))
NEXT_MIGRATION = """-- A semicolon ends no statement in a comment;
ALTER TABLE calls ADD COLUMN remark TEXT DEFAULT 'nor here;
';
CREATE TRIGGER remark AFTER INSERT ON calls BEGIN
    UPDATE calls SET remark = 'new' WHERE id = new.id;
END;
"""


def run_sql(directory, statement):
    with closing(sqlite3.connect(directory / "lab.sqlite", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def read_schema(directory):
    rows = run_sql(directory, "SELECT name, ifnull(sql, '') FROM sqlite_master")
    return {name: re.sub("--.*", "", text).split() for name, text in rows}


def count_rows(directory):
    tables = run_sql(directory, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: run_sql(directory, f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables}


@pytest.fixture(params=STORED_LABS, ids=lambda path: path.stem)
def stored_lab(request, tmp_path):
    (directory := tmp_path / "old").mkdir()
    shutil.copyfile(request.param, directory / "lab.sqlite")
    return directory


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """Simulate a release with one additional migration."""

    def append_migration(script):
        (migration := tmp_path / "next").mkdir()
        (migration / "calls.sql").write_text(script)
        monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, migration])

    return append_migration


def test_each_format_has_stored_lab():
    assert [path.stem for path in STORED_LABS] == [path.name for path in database.MIGRATIONS]


def test_migrated_lab_has_current_schema_and_all_rows(stored_lab, lab):
    before = count_rows(stored_lab)
    # Format 2 only moves rows out of `sides`.
    assert {name for name, row_count in before.items() if not row_count} <= {"sides"}
    rl.Lab(stored_lab).close()
    assert read_schema(stored_lab) == read_schema(lab.folder), (
        "an existing migration was edited: add a new migration instead"
    )
    assert count_rows(stored_lab).items() >= before.items()


@pytest.mark.parametrize("has_next_migration", [False, True])
def test_migrated_records_keep_their_behavior(stored_lab, add_migration, has_next_migration):
    if has_next_migration:
        add_migration(NEXT_MIGRATION)
    with rl.Lab(stored_lab) as lab:
        lab.load([FETCH_TOOL])
        for name in ("export", "copy"):
            lab.tool(lambda: "ran again", name=name)
        assert lab.call("export", request_id="done").value == "long " * 100
        assert "outcome is unknown" in lab.call("copy", request_id="cut off").error
        assert lab.reject(*lab.approvals(), "Too late.").status == "rejected"
        assert (lab.trace().answer, lab.trace().calls[0].value) == ("Done.", 7.1)
        assert lab.task(lab.tasks().id[0]).result.value == 7.7
        assert lab.variants()["precise"] == lab.history("precise")[0].variant
        assert set(lab.permissions().kind) == {"grant", "limit", "allowance"}
        assert lab.why("fetch", agent="bot").status == "ok"
        assert (len(lab.tokens()), len(lab.picks(only="marked")), len(lab.calls())) == (1, 1, 8)
    if has_next_migration:
        assert run_sql(stored_lab, "SELECT DISTINCT remark FROM calls") == [("nor here;\n",), ("new",)]
        assert run_sql(stored_lab, "PRAGMA user_version") == [(len(database.MIGRATIONS),)]


def test_migration_extracts_the_limit_rate_from_a_format_1_error(tmp_path):
    shutil.copyfile(STORED_LABS[0], tmp_path / "lab.sqlite")
    error = "The limit of 5/10 seconds for vendor a for b is used up. Try again in 1.0 s."
    run_sql(tmp_path, f"UPDATE calls SET cause = 'limit:vendor:a for b', error = '{error}' WHERE id = 1")
    rl.Lab(tmp_path).close()
    assert run_sql(tmp_path, "SELECT id, limit_rate FROM calls WHERE limit_rate NOTNULL") == [
        (1, "5/10 seconds")
    ]


def test_failed_migration_leaves_file_unchanged(stored_lab, add_migration):
    before = (stored_lab / "lab.sqlite").read_bytes()
    add_migration(f"{NEXT_MIGRATION}DELETE FROM missing;")
    with pytest.raises(StoreError, match="no such table"):
        rl.Lab(stored_lab)
    assert (stored_lab / "lab.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: run_sql(directory, "PRAGMA user_version = 99"), "has format 99.*Upgrade reachlab"),
        (lambda directory: run_sql(directory, "PRAGMA user_version = 0"), "another program's database"),
        (
            lambda directory: (directory / "lab.sqlite").write_text("Shopping list. " * 99),
            "database is corrupt",
        ),
    ],
)
def test_unreadable_database_is_rejected_and_unchanged(lab, corrupt, message):
    def snapshot_directory():
        files = {path.name: (path.stat().st_mode, path.read_bytes()) for path in lab.folder.iterdir()}
        return files, lab.folder.stat().st_mode

    lab.close()
    (lab.folder / ".gitignore").unlink()
    lab.folder.chmod(0o750)
    corrupt(lab.folder)
    before = snapshot_directory()
    with pytest.raises(StoreError, match=message):
        rl.Lab(lab.folder)
    assert snapshot_directory() == before
