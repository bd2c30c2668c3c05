import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.specs import assert_error, assert_ok


@pytest.fixture
def workspace(lab, tmp_path, program):
    program("bwrap")
    specs_directory = Path(__file__).parents[2] / "tool_specs"
    shutil.copytree(specs_directory, tmp_path / "specs", ignore=shutil.ignore_patterns("*.zip"))
    lab.load(tmp_path / "specs/files.yaml")
    return tmp_path / "specs/workspace"


def test_files_are_listed_counted_and_compressed(lab, workspace):
    (workspace / "-empty one.txt").touch()
    assert list(assert_ok(lab.call("list_files", {}))) == ["-empty one.txt", "notes.txt", "sales.csv"]
    line_counts = [
        assert_ok(lab.call("count_lines", {"file": name})) for name in ("notes.txt", "-empty one.txt")
    ]
    assert line_counts == [3, 0]
    arguments = {"files": ["notes.txt", "sales.csv"], "archive": "all.zip"}
    assert assert_ok(lab.call("compress_files", arguments))["files"] == 2
    assert "exists already" in assert_error(lab.call("compress_files", arguments))
    with ZipFile(workspace / "all.zip") as archive:
        assert archive.read("sales.csv") == (workspace / "sales.csv").read_bytes()


def test_compress_files_rejects_paths_outside_workspace(lab, workspace):
    (workspace / "link.txt").symlink_to(workspace.parent / "files.yaml")
    for file, archive in (("../files.yaml", "a.zip"), ("link.txt", "a.zip"), ("notes.txt", "../a.zip")):
        assert_error(lab.call("compress_files", {"files": [file], "archive": archive}), "denied")
    assert "gone.txt" in assert_error(lab.call("compress_files", {"files": ["gone.txt"], "archive": "a.zip"}))
    assert not list(workspace.parent.rglob("*.zip"))
