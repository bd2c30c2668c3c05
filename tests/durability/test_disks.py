"""Full and read-only file systems, each mounted for one process by bubblewrap."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.recordings import ROOT

PRELUDE = """
import contextlib, os, pathlib, sys, reachlab as rl
from reachlab.core.errors import StoreError
from tests.support.waiting import wait_until
disk = pathlib.Path(sys.argv[1])

def get_store_error(action):
    try:
        action()
    except StoreError as error:
        return str(error)
"""


@pytest.fixture
def run_on_mount(tmp_path, program):
    def run_script(mount_options, script):
        code = PRELUDE + textwrap.dedent(script)
        command = [
            program("bwrap"),
            "--dev-bind",
            "/",
            "/",
            *mount_options,
            tmp_path,
            sys.executable,
            "-c",
            code,
            tmp_path,
        ]
        process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")

    return run_script


def test_full_disk_blocks_new_calls_and_preserves_finished_results(run_on_mount):
    script = """
        lab, effects, FULL = rl.Lab(disk / "lab"), [], "No space left on device"

        @lab.tool(approval="name == 'guarded'")
        def pay(name: str) -> str:
            effects.append(name)
            if name == "filling":
                with contextlib.suppress(OSError), open(disk / "filler", "wb") as filler:
                    filler.write(bytes(1 << 23))
            return name

        lab.grant("pay", "bot")
        ticket = lab.call("pay", {"name": "guarded"}, "bot").ticket
        task = lab.submit("pay", {"name": "filling"}, request_id="r")
        wait_until(lambda: task.phase == "stranded")
        assert FULL in task.summary
        repeat = lab.call("pay", {"name": "filling"}, request_id="r")
        assert repeat.value == "filling" and FULL in repeat.note
        for request_id in (None, "new"):
            result = lab.call("pay", {"name": "refused"}, request_id=request_id)
            assert result.status == "unavailable" and "did not run" in result.error and FULL in result.error
        assert FULL in get_store_error(lambda: lab.approve(ticket))
        assert FULL in get_store_error(lambda: lab.submit("pay", {"name": "refused"}))
        assert FULL in get_store_error(lambda: rl.Lab(disk / "another"))
        assert effects == ["filling"]

        os.remove(disk / "filler")
        assert task.wait(20).result.value == "filling"
        assert lab.approve(ticket).ok and effects == ["filling", "guarded"]
        assert rl.Lab(disk / "another").call("pay").id == 1
        assert lab.call("pay", {"name": "later"}).ok
    """
    run_on_mount(["--size", str(1 << 22), "--tmpfs"], script)


def test_read_only_disk_is_reported_in_error(lab, tmp_path, run_on_mount):
    lab.close()
    script = """
        for name in ("lab", "new"):
            assert "Read-only file system" in get_store_error(lambda: rl.Lab(disk / name))
    """
    run_on_mount(["--ro-bind", tmp_path], script)
