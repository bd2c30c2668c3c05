import os
import socket
import sys
from pathlib import Path

import pytest

import reachlab as rl
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.specs import assert_error, assert_ok, load_tool
from tests.support.waiting import wait_until

TOOL_SOURCE = """
import os, socket, subprocess, time
from pathlib import Path
import sibling

def run(code):
    return eval(code)
"""


@pytest.fixture(autouse=True)
def _require_bubblewrap(program):
    program("bwrap")


@pytest.fixture
def load_sandboxed_tool(lab, tmp_path, monkeypatch):
    """Load a tool whose spec is in the home directory, next to the lab directory and private files."""
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {
        "boxed.py": TOOL_SOURCE,
        "sibling.py": "def late():\n    from package import part\n    return part.WORD",
        "package/__init__.py": "",
        "package/part.py": "WORD = 'found'",
        "package/notes.txt": "private",
        "unrelated.py": "PRIVATE = 1",
        ".env": "PRIVATE=1",
        "data/in.txt": "granted",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def load_from_spec(**settings):
        executor = {"kind": "python", "function": "boxed:run"}
        call = load_tool(lab, tmp_path, executor, ["code"], isolation="sandbox", **settings)
        return lambda code: call(code=code)

    return load_from_spec


def test_only_imported_source_files_are_visible(load_sandboxed_tool):
    run_code = load_sandboxed_tool()
    assert assert_ok(run_code("sibling.late()")) == "found"
    visible_paths = assert_ok(run_code("sorted(str(path) for path in Path().rglob('*'))"))
    assert visible_paths == ["boxed.py", "package", "package/__init__.py", "package/part.py", "sibling.py"]


def test_only_private_tmp_is_writable(load_sandboxed_tool, tmp_path):
    run_code = load_sandboxed_tool(memory_mb=64)
    for path in ("out.txt", "boxed.py", "/out.txt", "/dev/out.txt"):
        assert "Read-only" in assert_error(run_code(f"open({path!r}, 'a')"))
    scratch_path = f"/tmp/{tmp_path.name}-scratch"
    assert assert_ok(run_code(f"Path({scratch_path!r}).write_text('abc')")) == 3
    assert not Path(scratch_path).exists()


def test_mounts_are_read_only_unless_granted_write(load_sandboxed_tool, tmp_path):
    run_code = load_sandboxed_tool(folders={"data": "read", "data/out": "write"})
    assert assert_ok(run_code("Path('data/in.txt').read_text()")) == "granted"
    assert "Read-only" in assert_error(run_code("Path('data/in.txt').write_text('changed')"))
    assert_ok(run_code("Path('data/out/new.txt').write_text('made')"))
    assert (tmp_path / "data/out/new.txt").read_text() == "made"


def test_granted_symlink_resolves_and_escaping_symlink_does_not(load_sandboxed_tool, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    (tmp_path / "data/out.txt").symlink_to(tmp_path / ".env")
    run_code = load_sandboxed_tool(folders={"link": "read"})
    assert assert_ok(run_code("Path('link/in.txt').read_text()")) == "granted"
    assert "FileNotFoundError" in assert_error(run_code("Path('link/out.txt').read_text()"))


def test_lab_directory_is_hidden_inside_mount(load_sandboxed_tool, lab):
    assert os.listdir(lab.folder)
    run_code = load_sandboxed_tool(folders={".": "write"})
    assert assert_ok(run_code("[os.listdir('lab'), os.listdir('data')]")) == [[], ["in.txt"]]
    assert "Read-only" in assert_error(run_code("open('lab/x', 'w')"))
    assert assert_ok(load_sandboxed_tool(folders={"lab": "read"})("os.listdir('lab')"))


def test_home_directory_is_hidden_inside_mount(load_sandboxed_tool, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "data"))
    assert assert_ok(load_sandboxed_tool(folders={".": "read"})("os.listdir('data')")) == []
    assert assert_ok(load_sandboxed_tool(folders={"~": "read"})("os.listdir('data')")) == ["in.txt"]


def test_missing_mount_error_names_directory(load_sandboxed_tool):
    assert "nowhere does not exist" in assert_error(load_sandboxed_tool(folders={"nowhere": "read"})("1"))


def test_only_granted_variables_are_set(load_sandboxed_tool, monkeypatch):
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.setenv("SHAPE", "round")
    assert assert_ok(load_sandboxed_tool(env=["COLOUR"])("[os.getenv('COLOUR'), os.getenv('SHAPE')]")) == [
        "green",
        None,
    ]


def test_network_is_disabled_unless_granted(load_sandboxed_tool):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"socket.create_connection({server.getsockname()}, 5).close()"
        assert "refused" in assert_error(load_sandboxed_tool()(code))
        assert_ok(load_sandboxed_tool(network=True)(code))


def test_child_in_new_session_is_killed_on_timeout(load_sandboxed_tool):
    initial_processes = list_descendants()
    run_code = load_sandboxed_tool(timeout=1)
    assert_ok(run_code("subprocess.Popen(['sleep', '600'], start_new_session=True).pid"))
    wait_until(lambda: any(process.name() == "sleep" for process in list_descendants() - initial_processes))
    processes = list_descendants() - initial_processes
    assert_error(run_code("time.sleep(600)"), "timeout")
    assert wait_for_exit(processes)


def test_sandboxed_result_is_never_unpickled(lab, tmp_path):
    marker_path = tmp_path / "unpickled"

    def return_marker():
        from reachlab.executors.process import worker_main

        class Marker:
            def __reduce__(self):
                return os.mkdir, (str(marker_path),)

        serialize_result = worker_main._serialize_result
        # Force the next reply to be a pickle.
        worker_main._serialize_result = lambda value, _: serialize_result(value, True)
        return Marker()

    lab.tool(return_marker, isolation="sandbox")
    assert_ok(lab.call("return_marker", {}))
    assert "sent an invalid message" in assert_error(lab.call("return_marker", {}))
    assert not marker_path.exists()


def test_imported_modules_of_notebook_function_are_mounted(lab, tmp_path, monkeypatch):
    (tmp_path / "my_rates.py").write_text("def rate(): return 7")
    (tmp_path / "my_fees.py").write_text("FEE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    from my_rates import rate

    def compute_total():
        import my_fees
        import numpy

        return numpy.arange(2) * rate() + my_fees.FEE

    lab.tool(compute_total, high_risk=True)
    assert assert_ok(lab.call("compute_total", {})) == [1, 8]
    del sys.modules["my_rates"]


def test_high_risk_tool_requires_sandbox(lab, monkeypatch, tmp_path):
    with pytest.raises(rl.InputError, match="high-risk"):
        lab.tool(lambda: 1, name="risky", high_risk=True, isolation="process")
    monkeypatch.setenv("PATH", str(tmp_path))
    lab.tool(lambda: 1, name="risky", high_risk=True)
    assert "apt-get install bubblewrap" in assert_error(lab.call("risky", {}), "unavailable")


@pytest.mark.parametrize("grant", [{"folders": {"data": "read"}}, {"env": ["A"]}, {"network": False}])
def test_sandbox_setting_is_rejected_with_process_isolation(lab, grant):
    with pytest.raises(rl.InputError, match="only in the sandbox"):
        lab.tool(lambda: 1, name="open", isolation="process", **grant)
