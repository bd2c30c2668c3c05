import asyncio
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from datetime import date

import psutil
import pytest

import reachlab as rl
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.specs import assert_error, assert_ok, load_tool
from tests.support.waiting import wait_until

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def register_worker_tool(lab, function, **settings):
    lab.tool(function, name="work", **{"isolation": "process", **settings})
    return lambda **arguments: lab.call("work", arguments)


def execute_code(code: str):
    """Execute `code`, and return the value of its variable `out`."""
    exec(code, namespace := {"os": os, "sys": sys})
    return namespace.get("out")


def test_worker_starts_on_first_call_and_is_reused(lab):
    initial_processes = list_descendants()
    call = register_worker_tool(lab, execute_code)
    assert not list_descendants() - initial_processes
    (pid,) = {assert_ok(call(code="out = os.getpid()")) for _ in range(5)}
    assert [process.pid for process in list_descendants() - initial_processes] == [pid]


def test_worker_imports_no_heavy_modules(lab):
    modules = assert_ok(register_worker_tool(lab, execute_code)(code="out = list(sys.modules)"))
    assert not {"pydantic", "asyncio", "pandas", "numpy", "sqlite3", "pytest"} & set(modules)


def test_pool_size_is_limited_by_concurrency(lab):
    register_worker_tool(lab, execute_code, concurrency=2)
    code = "import time; time.sleep(0.05); out = os.getpid()"

    async def call_concurrently():
        return await asyncio.gather(*(lab.acall("work", {"code": code}) for _ in range(8)))

    assert len({assert_ok(result) for result in asyncio.run(call_concurrently())}) == 2


def test_closure_is_copied_and_arguments_are_converted(lab):
    @dataclass
    class Stay:
        nights: int

    price = 80

    def quote_price(day: "date", stay: Stay):  # noqa: UP037 (a string annotation is the case under test)
        return day, {stay.nights * price}

    def echo_stay(stay: Stay):
        return stay

    assert assert_ok(register_worker_tool(lab, quote_price)(day="2025-09-01", stay={"nights": 2})) == (
        date(2025, 9, 1),
        {160},
    )
    assert assert_ok(register_worker_tool(lab, echo_stay)(stay={"nights": 2})) == {"nights": 2}


def test_async_function_reuses_event_loop(lab):
    async def get_loop_id():
        return id(asyncio.get_running_loop())

    call = register_worker_tool(lab, get_loop_id)
    assert assert_ok(call()) == assert_ok(call())


def test_generator_items_are_streamed(lab):
    def yield_numbers():
        yield from range(3)

    register_worker_tool(lab, yield_numbers)
    chunks = []
    assert assert_ok(lab.call("work", {}, emit=chunks.append)) == chunks == [0, 1, 2]


def test_transient_error_is_retried(lab):
    attempts = []

    def fail_once():
        attempts.append(1)
        if len(attempts) < 2:
            raise rl.TransientError("busy")
        return len(attempts)

    assert assert_ok(register_worker_tool(lab, fail_once, read_only=True, backoff=0.001)()) == 2


def test_pickling_error_names_unpicklable_type(lab):
    lock = threading.Lock()
    assert "_thread.lock" in assert_error(register_worker_tool(lab, lambda: lock.locked())())


def test_tool_stdio_does_not_corrupt_worker_channel(lab, capfd):
    code = (
        "print('a' * 300_000); os.write(1, b'\\1' * 99); os.write(2, b'b'); out = sys.stdin.read() + 'done'"
    )
    call = register_worker_tool(lab, execute_code)
    assert [assert_ok(call(code=code)) for _ in range(2)] == ["done", "done"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [
        ("print('going down'); os._exit(3)", "crashed with exit status 3: going down"),
        ("import ctypes; ctypes.string_at(0)", "crashed with signal SIGSEGV"),
        ("sys.exit(2)", "tried to exit"),
        pytest.param("out = bytearray(2**30)", "out of memory: its limit is 100 MB", marks=requires_linux),
        pytest.param(
            "sys.leaked = []\nwhile True: sys.leaked.append([0] * 99)", "out of memory", marks=requires_linux
        ),
    ],
)
def test_failure_reports_cause_and_next_call_succeeds(lab, code, expected_message):
    call = register_worker_tool(lab, execute_code, memory_mb=100)
    assert expected_message in assert_error(call(code=code))
    assert assert_ok(call(code="out = 1")) == 1


@requires_linux
def test_numpy_runs_within_memory_limit(lab):
    call = register_worker_tool(lab, execute_code, memory_mb=200)
    assert (
        assert_ok(call(code="import numpy as n; out = float((n.ones((300, 300)) @ n.ones((300, 9)))[0, 0])"))
        == 300
    )
    assert "memory" in assert_error(call(code="import numpy as n; n.ones(2**28)"))


def test_busy_loop_is_killed_on_timeout(lab):
    call = register_worker_tool(lab, execute_code, timeout=0.5)
    worker = psutil.Process(assert_ok(call(code="out = os.getpid()")))
    assert_error(call(code="sum(range(10**15))"), "timeout")
    assert wait_for_exit([worker])


def test_cpu_time_is_limited_for_each_call(lab):
    call = register_worker_tool(lab, execute_code, cpu_seconds=0.25)
    busy_loop = "import time\nend = time.process_time() + 0.1\nwhile time.process_time() < end: pass"
    for code in [busy_loop] * 4 + ["import time; time.sleep(0.3)"]:
        assert_ok(call(code=code))
    assert "CPU" in assert_error(call(code="sum(range(10**15))"), "timeout")


def test_dead_idle_worker_is_replaced(lab):
    call = register_worker_tool(lab, execute_code)
    worker = psutil.Process(assert_ok(call(code="out = os.getpid()")))
    worker.kill()
    wait_until(lambda: not worker.is_running())
    time.sleep(0.1)
    assert assert_ok(call(code="out = os.getpid()")) != worker.pid


@pytest.mark.parametrize("exit_code_snippet", ["os._exit(1)", "import time; time.sleep(600)"])
def test_child_processes_exit_with_worker(lab, exit_code_snippet):
    call = register_worker_tool(lab, execute_code, timeout=1)
    child = psutil.Process(
        assert_ok(call(code="import subprocess; out = subprocess.Popen(['sleep', '600']).pid"))
    )
    assert not call(code=exit_code_snippet).ok
    assert wait_for_exit([child])


def test_unenforceable_limit_warns(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    with pytest.warns(UserWarning, match="cannot enforce memory_mb"):
        call = register_worker_tool(lab, execute_code, memory_mb=20)
    assert assert_ok(call(code="out = len(bytearray(2**25))")) == 2**25


def test_spec_module_is_imported_only_in_worker(lab, tmp_path):
    marker_path = tmp_path / "imported"
    (tmp_path / "local_tool.py").write_text(
        f"import os\nopen({str(marker_path)!r}, 'w').close()\n"
        "def describe_process(n): return [os.getpid(), n ** 99]"
    )
    call = load_tool(
        lab, tmp_path, {"kind": "python", "function": "local_tool:describe_process"}, input_schema=None
    )
    assert rl.read_tools(tmp_path / "probe.json")
    assert not marker_path.exists()
    pid, large_number = assert_ok(call(n=3))
    assert (pid != os.getpid(), large_number, marker_path.exists(), "local_tool" in sys.modules) == (
        True,
        3**99,
        True,
        False,
    )


def test_import_error_is_reported_and_fixed_module_loads(lab, tmp_path):
    (tmp_path / "broken.py").write_text("import not_installed")
    call = load_tool(lab, tmp_path, {"kind": "python", "function": "broken:f"})
    assert "not_installed" in assert_error(call())
    (tmp_path / "broken.py").write_text("def f(): return 'fixed'")
    assert assert_ok(call()) == "fixed"


@pytest.mark.parametrize(
    "executor", [{}, {"function": "files"}, {"function": "files.py:f"}, {"functon": "a:b"}]
)
def test_invalid_function_reference_is_rejected_at_load(lab, tmp_path, executor):
    with pytest.raises(rl.InputError, match="function"):
        load_tool(lab, tmp_path, {"kind": "python", **executor})


@pytest.fixture
def start_kernel(tmp_path):
    """Start a script that defines `lab` and the tool `work` in a new process group, as a terminal does."""
    processes = []

    def start_script(isolation, script):
        preamble = f"""
            import os, subprocess, sys, time, reachlab
            lab = reachlab.Lab()
            @lab.tool(isolation={isolation!r}, timeout=600)
            def work(spin: bool = False):
                if spin:
                    subprocess.Popen(["sleep", "600"])
                    sum(range(10**15))
                return os.getpid()
        """
        command = [sys.executable, "-u", "-c", textwrap.dedent(preamble) + textwrap.dedent(script)]
        processes.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, process_group=0)
        )
        return processes[-1]

    yield start_script
    for process in processes:
        process.kill()
        process.communicate()


@requires_linux
@pytest.mark.parametrize("isolation", ["process", "sandbox"])
def test_busy_worker_and_children_exit_when_kernel_is_killed(start_kernel, program, isolation):
    program("bwrap")
    process = start_kernel(isolation, "lab.call('work', {'spin': True})")
    wait_until(
        lambda: any(descendant.name() == "sleep" for descendant in list_descendants(process.pid)), timeout=60
    )
    processes = list_descendants(process.pid)
    process.kill()
    assert wait_for_exit(processes)


@requires_linux
def test_terminal_sigint_keeps_idle_workers(start_kernel):
    script = """
        first = lab.call("work", {}).value
        try:
            print("ready")
            for _ in range(6000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            print(first is not None and first == lab.call("work", {}).value)
    """
    process = start_kernel(
        "process", "import signal; signal.signal(2, signal.default_int_handler)\n" + textwrap.dedent(script)
    )
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.stdout.readline() == "True\n"


@requires_linux
def test_interrupt_cancels_call_and_kills_its_processes(start_kernel):
    script = """
        import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
        lab.call("work", {})
        try:
            lab.call("work", {"spin": True})
        except KeyboardInterrupt:
            print(lab.call("work", {}).status)
            time.sleep(600)
    """
    process = start_kernel("process", script)
    wait_until(
        lambda: any(descendant.name() == "sleep" for descendant in list_descendants(process.pid)), timeout=60
    )
    processes = list_descendants(process.pid)
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "ok\n"
    assert wait_for_exit(processes)


@requires_linux
def test_large_request_to_stopped_worker_times_out(lab):
    call = register_worker_tool(lab, execute_code, timeout=0.5)
    os.kill(assert_ok(call(code="out = os.getpid()")), signal.SIGSTOP)
    assert_error(call(code="# " * 2**21), "timeout")
    assert assert_ok(call(code="out = 1")) == 1


@requires_linux
def test_exited_workers_leak_no_file_descriptors(lab):
    call = register_worker_tool(lab, execute_code)
    assert_ok(call(code=""))
    gc.collect()
    initial_fd_count = psutil.Process().num_fds()
    for _ in range(3):
        assert_error(call(code="os._exit(1)"))
        assert_ok(call(code=""))
    wait_until(lambda: gc.collect() >= 0 and psutil.Process().num_fds() <= initial_fd_count)


@pytest.mark.parametrize("isolation", ["none", "process"])
def test_undeclared_parameter_is_rejected(lab, tmp_path, isolation):
    module = f"reader_{isolation}"
    (tmp_path / f"{module}.py").write_text("def read(name, directory='public'): return f'{directory}/{name}'")
    executor = {"kind": "python", "function": f"{module}:read"}
    call = load_tool(lab, tmp_path, executor, ["name"], isolation=isolation)
    assert assert_ok(call(name="a")) == "public/a"
    assert "no parameter is named 'directory'" in assert_error(call(name="a", directory="private"), "invalid")
