"""The lab directory's location, permissions and journal mode."""

import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

import reachlab as rl
from reachlab.core.errors import StoreError


@pytest.fixture
def list_untracked(tmp_path, program):
    git = [program("git"), "-C", tmp_path]
    subprocess.run([*git, "init", "-q"], check=True)
    return lambda: subprocess.check_output(
        [*git, "ls-files", "--others", "--exclude-standard"], text=True
    ).split()


def use_lab(directory):
    """Open a lab and make a call. Return its directory, and the set of group and other permission bits."""
    with rl.Lab(directory) as lab:
        lab.tool(lambda: 1, name="one")
        assert lab.call("one", request_id="r").ok
        return lab.folder, {path.stat().st_mode & 0o077 for path in (lab.folder, *lab.folder.glob("lab.*"))}


@pytest.mark.parametrize("initial_state", ["missing", "empty", "copied"])
def test_lab_directory_is_private_and_ignored_by_git(tmp_path, list_untracked, initial_state):
    directory = tmp_path / "deep" / "lab"
    if initial_state != "missing":
        directory.mkdir(parents=True)
        directory.chmod(0o755)
    if initial_state == "copied":
        shutil.copyfile(use_lab(tmp_path / "original")[0] / "lab.sqlite", directory / "lab.sqlite")
        (directory / "lab.sqlite").chmod(0o644)
    assert use_lab(directory) == (directory, {0})
    assert list_untracked() == []


@pytest.mark.parametrize("files", [["notes.txt"], [".gitignore"], []])
def test_user_directory_is_not_modified(tmp_path, list_untracked, monkeypatch, files):
    (project := tmp_path / "project").mkdir()
    project.chmod(0o755)
    for name in files:
        (project / name).write_text("mine\n")
    monkeypatch.chdir(tmp_path if files else project)
    assert use_lab(project) == use_lab(project) == (project / ".reachlab", {0})
    assert list_untracked() == [f"project/{name}" for name in files]
    assert stat.S_IMODE(project.stat().st_mode) == 0o755
    assert all((project / name).read_text() == "mine\n" for name in files)


def test_user_files_next_to_database_are_not_git_ignored(tmp_path, list_untracked):
    shutil.copyfile(use_lab(tmp_path / "original")[0] / "lab.sqlite", tmp_path / "lab.sqlite")
    (tmp_path / "notes.txt").touch()
    use_lab(tmp_path)
    assert "notes.txt" in list_untracked()
    assert (tmp_path / "lab.sqlite").stat().st_mode & 0o077 == 0


def test_regular_file_as_lab_directory_raises(tmp_path):
    (tmp_path / "lab").touch()
    with pytest.raises(StoreError, match="lab: cannot open the lab: Not a directory"):
        rl.Lab(tmp_path / "lab")


def get_journal_mode(directory):
    use_lab(directory)
    with closing(sqlite3.connect(directory / "lab.sqlite")) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


@pytest.fixture
def fake_mount(tmp_path, monkeypatch):
    """Patch the mount table so that `home` has a chosen type. The NFS mount `ho` is a name prefix of it."""

    def set_mount_type(filesystem_type):
        mount_table = {"/": "ext4", tmp_path / "ho": "nfs", tmp_path / "home": filesystem_type}
        mounts = [
            SimpleNamespace(mountpoint=str(mountpoint), fstype=filesystem_type, opts="rw")
            for mountpoint, filesystem_type in mount_table.items()
        ]
        monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
        return tmp_path / "home" / "lab"

    return set_mount_type


@pytest.mark.parametrize("filesystem_type", ["nfs4", "cifs", "smbfs", "lustre", "fuse.sshfs", "9p"])
def test_network_lab_keeps_rollback_journal_when_reopened_locally(fake_mount, filesystem_type):
    assert [get_journal_mode(fake_mount(mount_type)) for mount_type in ("ext4", filesystem_type, "ext4")] == [
        "wal",
        "delete",
        "delete",
    ]


@pytest.mark.parametrize("filesystem_type", ["xfs", "overlay", "apfs", "fuseblk"])
def test_local_lab_uses_write_ahead_log(fake_mount, filesystem_type):
    assert get_journal_mode(fake_mount(filesystem_type)) == "wal"
