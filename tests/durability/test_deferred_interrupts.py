"""A SIGINT at any point is raised, leaks no resources, and respects the host's signal handler."""

import asyncio
import importlib
import itertools
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from jupyter_client.manager import start_new_kernel

from tests.durability.interrupt_stress import SCENARIOS, run_stress_test
from tests.support.interrupts import expect_interrupt, install_sigint_handler, send_sigint_when
from tests.support.waiting import wait_until

BLOCKING_SECONDS = 600
"""Longer than any test may take, so that only an interrupt ends the wait."""


@contextmanager
def connect_to_database(lab):
    path = lab.folder / "lab.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection:
        yield connection


def run_script(directory, source):
    prelude = "import signal, sys, reachlab as rl\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_random_interrupts_leak_nothing(tmp_path):
    leaks = {name: sum(counts.values()) for name, counts, _ in run_stress_test(tmp_path, 12, [*SCENARIOS])}
    assert leaks == dict.fromkeys(SCENARIOS, 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_interrupt_in_any_call_frame_is_raised_and_leaks_nothing(lab, is_async):
    lab.tool(lambda: 1, name="one", concurrency=1, rate_limit="100000/second")

    async def call_async(request_id):
        with suppress(KeyboardInterrupt):
            return await lab.acall("one", request_id=request_id)

    def call_tool(request_id):
        with suppress(KeyboardInterrupt):
            if is_async:
                return loop.run_until_complete(call_async(request_id))
            return lab.call("one", request_id=request_id)

    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as other_thread:
        assert call_tool("first").ok
        for index in itertools.count():
            events, sent = itertools.count(), []

            def send_at_index(frame, event, _, index=index, events=events, sent=sent):
                is_reachlab_frame = frame.f_globals["__name__"].startswith(
                    ("reachlab.gateway", "reachlab.store")
                )
                # Between task steps, the host's handler applies to the event loop's callbacks.
                is_in_call = not is_async or asyncio.current_task(loop)
                if is_reachlab_frame and is_in_call and next(events) == index:
                    sent.append(event)
                    signal.raise_signal(signal.SIGINT)

            with install_sigint_handler(signal.default_int_handler):
                sys.setprofile(send_at_index)
                try:
                    result = call_tool(str(index))
                finally:
                    sys.setprofile(None)
            if not sent:
                break
            assert result is None, f"event {index} was swallowed"
            assert other_thread.submit(lab.call, "one").result(20).ok
    assert index > 100
    assert lab.calls(status="running").empty
    wait_until(lambda: lab.health().busy.sum() == 0)


def test_returning_handler_is_called_once_and_call_continues(lab):
    received, started = threading.Semaphore(0), threading.Event()
    lab.tool(lambda: started.set() or received.acquire(timeout=20), name="wait")
    with send_sigint_when(started.is_set, lambda *_: received.release()):
        handler = signal.getsignal(signal.SIGINT)
        assert lab.call("wait").value is True
        assert signal.getsignal(signal.SIGINT) is handler
    assert not received.acquire(timeout=0.1)


@pytest.mark.parametrize("is_async", [False, True])
def test_handler_exception_cancels_running_tool(lab, is_async):
    class ShutdownError(Exception):
        pass

    numbers, started, released = [], threading.Event(), threading.Event()

    def raise_shutdown(number, _):
        numbers.append(number)
        raise ShutdownError

    def block_thread():
        started.set()
        released.wait(BLOCKING_SECONDS)

    async def block_loop():
        block_thread()

    lab.tool(block_loop if is_async else block_thread, name="block", timeout=BLOCKING_SECONDS)
    with send_sigint_when(started.is_set, raise_shutdown), pytest.raises(ShutdownError):
        asyncio.run(lab.acall("block")) if is_async else lab.call("block")
    released.set()
    assert numbers == [signal.SIGINT]
    assert list(lab.calls().status) == ["error"]
    wait_until(lambda: lab.health().busy.sum() == 0)


def test_ignored_signal_stays_ignored(lab):
    @lab.tool
    async def send_signal() -> bool:
        """Send SIGINT."""
        signal.raise_signal(signal.SIGINT)
        return signal.getsignal(signal.SIGINT) is signal.SIG_IGN

    with install_sigint_handler(signal.SIG_IGN):
        assert asyncio.run(lab.acall("send_signal")).value is True


def test_tool_cannot_suppress_interrupt(lab):
    started = threading.Event()

    @lab.tool
    async def suppress_interrupt() -> None:
        """Ignore any exception."""
        with suppress(BaseException):
            started.set()
            time.sleep(BLOCKING_SECONDS)  # noqa: ASYNC251

    with expect_interrupt(started.is_set):
        asyncio.run(lab.acall("suppress_interrupt"))


def test_interrupted_call_is_removed_from_pool_queue(lab):
    released = threading.Event()
    lab.tool(lambda: released.wait(BLOCKING_SECONDS), name="block", concurrency=1, timeout=BLOCKING_SECONDS)
    task = lab.submit("block")
    wait_until(lambda: lab.health().busy.sum() == 1)
    with expect_interrupt(lambda: lab.health().queued.sum() == 1):
        lab.call("block")
    assert lab.health().queued.sum() == 0
    released.set()
    assert task.wait(20).result.ok and lab.call("block").ok


@pytest.mark.parametrize("request_id", [None, "first"])
def test_outcome_is_logged_after_database_is_unlocked(lab, monkeypatch, request_id):
    monkeypatch.setattr("reachlab.store.database.BUSY_TIMEOUT_SECONDS", BLOCKING_SECONDS)
    with connect_to_database(lab) as other:
        lab.tool(lambda: other.execute("BEGIN IMMEDIATE") and None, name="lock")
        with expect_interrupt(lambda: other.in_transaction):
            lab.call("lock", request_id=request_id)
        time.sleep(0.3)  # The thread that retries the write now holds the connection's lock.
        with expect_interrupt():
            lab.call("lock")
    wait_until(lambda: list(lab.calls().status) == ["ok"])


def test_asyncio_run_is_interrupted_while_the_database_is_locked(tmp_path):
    source = """
        import asyncio, sqlite3, threading
        import reachlab.store.database
        reachlab.store.database.BUSY_TIMEOUT_SECONDS = 600
        lab = rl.Lab("lab")
        lab.tool(lambda: 1, name="one")
        other = sqlite3.connect("lab/lab.sqlite", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")

        async def main():
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            await lab.acall("one")
            print("continued")

        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            other.close()
            print(lab.call("one").status)
    """
    assert run_script(tmp_path, source) == "ok\n"


@pytest.mark.parametrize(
    ("statement", "module"),
    [("rl.Lab('lab').calls()", "pandas._libs.tslibs"), ("lab.calls(); lab.plot()", "matplotlib.axes")],
)
def test_interrupt_does_not_wait_for_preloaded_library(tmp_path, statement, module):
    source = f"""
        import threading
        lab, interrupted = rl.Lab("lab"), threading.Event()
        lab.tool(lambda: 1, name="one")
        lab.call("one")

        class Finder:
            def find_spec(name, *_):
                if name == {module!r}:
                    signal.raise_signal(signal.SIGINT)
                    print(interrupted.wait(20))

        sys.meta_path.insert(0, Finder)
        try:
            {statement}
        except KeyboardInterrupt:
            interrupted.set()
        {statement}
        print(len(lab.calls()))
    """
    assert run_script(tmp_path, source) == "True\n1\n"


def test_main_thread_import_finishes_before_interrupt_is_raised(tmp_path):
    source = """
        import time

        class Finder:
            def find_spec(name, *_):
                if name == "pydantic.fields":
                    signal.raise_signal(signal.SIGINT)
                    time.sleep(0.5)

        sys.meta_path.insert(0, Finder)
        try:
            rl.Lab
        except KeyboardInterrupt:
            print("pydantic.fields" in sys.modules, "reachlab.lab" in sys.modules)
    """
    assert run_script(tmp_path, source) == "True True\n"


def test_interrupt_aborts_user_module_import(lab, tmp_path, monkeypatch):
    path = tmp_path / "endless_tools.py"
    path.write_text(
        f"import time\nopen(__file__ + '.started', 'w').close()\ntime.sleep({BLOCKING_SECONDS})\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    @lab.tool
    async def import_module() -> None:
        """Import the module on the caller's thread."""
        importlib.import_module(path.stem)

    with expect_interrupt((tmp_path / "endless_tools.py.started").exists):
        asyncio.run(lab.acall("import_module"))


def test_kernel_survives_interrupts_of_blocking_and_async_cells(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    setup = f"""
        import sqlite3, time, reachlab as rl, reachlab.store.database
        reachlab.store.database.BUSY_TIMEOUT_SECONDS = {BLOCKING_SECONDS}
        lab = rl.Lab("lab")
        lab.tool(lambda: time.sleep({BLOCKING_SECONDS}), name="block", timeout={BLOCKING_SECONDS})
        async def one(): return 1
        lab.tool(one, concurrency=1)
        other = sqlite3.connect("lab/lab.sqlite", isolation_level=None)
    """
    cells = [
        "while True: lab.call('one')",
        "while True: await lab.acall('one')",
        "lab.call('block')",
        "await lab.acall('block')",
        "await lab.acall('one'); lab.call('block')",
        "other.execute('BEGIN IMMEDIATE'); await lab.acall('one')",
    ]
    manager, client = start_new_kernel(cwd=tmp_path)

    def run_cell(code):
        def interrupt_on_output(message):
            if message["content"].get("text") == "ready":
                time.sleep(0.1)
                manager.interrupt_kernel()

        options = {"output_hook": interrupt_on_output, "stop_on_error": False, "timeout": 60}
        content = client.execute_interactive(code, **options)["content"]
        return content.get("ename", content["status"])

    try:
        assert run_cell(textwrap.dedent(setup)) == "ok"
        for cell in cells:
            outcome = run_cell(f"print(end='ready', flush=True)\n{cell}")
            assert outcome == ("CancelledError" if "await" in cell else "KeyboardInterrupt"), cell
            assert run_cell("other.rollback(); assert lab.call('one').ok") == "ok", cell
        assert run_cell("assert lab.calls(status='running').empty") == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_warning_points_to_caller_file(lab):
    lab.tool(lambda: 1, name="one")
    lab.call("one")
    with pytest.warns(UserWarning) as warnings:
        lab.calls(tool="ome")
        lab.tool(lambda: 1 / 0, name="broken", smoke_test={})
    assert [warning.filename for warning in warnings] == [__file__] * 2


def test_expect_interrupt_fails_without_condition_or_interrupt():
    with pytest.raises(AssertionError, match="never held"), expect_interrupt(lambda: False, timeout=0):
        time.sleep(BLOCKING_SECONDS)
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"), expect_interrupt():
        pass
    time.sleep(0.1)  # A signal that outlived its block would end pytest here.
