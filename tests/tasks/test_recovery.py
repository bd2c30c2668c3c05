"""Recovery of tasks whose process was killed."""

import runpy
import subprocess
import sys
import textwrap

import pytest

TOOLS_SOURCE = """
import os, time
from pathlib import Path

def register_tools(lab, is_blocked):
    global should_block  # A closure over it would give each process's tools another hash.
    should_block = is_blocked

    def record_effect(name: str, password: str = "") -> str:
        "Append name to the effects file."
        with open(lab.folder / "effects", "a") as effects:
            effects.write(name + " ")
        while should_block():
            time.sleep(0.02)
        return name

    lab.tool(record_effect, name="pay", concurrency=1, approval=False)
    lab.tool(record_effect, name="fetch", idempotent=True)
    lab.tool(record_effect, name="ask", concurrency=1, approval=True)
"""
SETUP_SOURCE = """
import json, sys, threading, reachlab as rl
lab = rl.Lab(sys.argv[1])
def wait_for_effects(count):
    while not (lab.folder / "effects").exists() or len((lab.folder / "effects").read_text().split()) < count:
        time.sleep(0.01)
"""


@pytest.fixture
def read_effects(lab):
    return lambda: sorted((lab.folder / "effects").read_text().split())


@pytest.fixture
def load_tools(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS_SOURCE)
    return lambda lab: runpy.run_path(tmp_path / "tools.py")["register_tools"](lab, lambda: False)


def start_child_process(lab, script):
    command = [sys.executable, "-c", TOOLS_SOURCE + SETUP_SOURCE + textwrap.dedent(script), str(lab.folder)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_recovery_after_kill_ends_every_task_and_repeats_only_idempotent_ones(
    lab, reopen_lab, load_tools, read_effects, read_log
):
    script = """
        register_tools(lab, lambda: True)
        lab.grant("pay", "bot")
        tasks = [lab.submit(tool, {"name": name}) for tool, name in
                 [("pay", "in_flight"), ("pay", "queued"), ("fetch", "retried"), ("ask", "undecided"),
                  ("pay", "cancelled")]]
        tasks += [lab.submit("pay", {"name": "with_secret", "password": "hunter2!"}),
                  lab.submit("pay", {"name": "banned"}, "bot")]
        wait_for_effects(2)
        print(*(task.id for task in tasks), flush=True)
        time.sleep(60)
    """
    with start_child_process(lab, script) as process:
        task_ids = process.stdout.readline().split()
        in_flight, queued, retried, undecided, cancelled, with_secret, banned = map(lab.task, task_ids)
        assert (in_flight.phase, queued.phase) == ("running", "queued")
        process.kill()
    # This lab has no tools, but can still fail the tasks that must not run again.
    assert (in_flight.wait().status, queued.phase, retried.phase) == ("FAILED", "stranded", "stranded")
    assert in_flight.summary.startswith("outcome unknown")
    cancelled.cancel()
    lab.ban("pay", "bot")
    for reopened_lab in (reopen_lab(), reopen_lab(), reopen_lab()):
        load_tools(reopened_lab)
    lab.approve(undecided.ticket)
    assert [task.wait(20).result.value for task in (queued, retried, undecided)] == [
        "queued",
        "retried",
        "undecided",
    ]
    assert (banned.wait(20).result.status, cancelled.status) == ("denied", "CANCELLED")
    assert "secret, which was not stored" in with_secret.wait(20).summary
    assert read_effects() == ["in_flight", "queued", "retried", "retried", "undecided"]
    assert not {row["status"] for row in read_log()} & {"running", "pending"}


def test_approval_persists_after_kill_unless_the_tool_changed(lab, read_effects):
    script = """
        register_tools(lab, lambda: True)
        def sleep_long(name: str) -> str:
            "Act."
            time.sleep(60)
        lab.tool(sleep_long, concurrency=1, approval=True)
        tasks = [lab.submit(tool, {"name": name}) for tool in ("ask", "sleep_long")
                 for name in ("first", "second")]
        for task in tasks:
            threading.Thread(target=lab.approve, args=(task.ticket,)).start()
            phase = "running" if task in tasks[::2] else "queued"
            while task.phase != phase or lab.ticket(task.ticket).is_live:
                time.sleep(0.01)
        wait_for_effects(1)
        print(*(task.id for task in tasks), flush=True)
        time.sleep(60)
    """
    with start_child_process(lab, script) as process:
        first, second, _, changed = map(lab.task, process.stdout.readline().split())
        process.kill()
    lab.tool(lambda name: "changed", name="sleep_long", description="Act.", approval=True)
    with start_child_process(lab, f"register_tools(lab, lambda: False); lab.task({second.id!r}).wait()"):
        pass
    assert (first.status, second.status, read_effects()) == ("FAILED", "SUCCEEDED", ["first", "second"])
    assert changed.wait(20).result.status == "denied"


def test_exiting_script_waits_for_its_started_task(lab):
    script = """
        deadline = time.time() + 0.6
        register_tools(lab, lambda: time.time() < deadline)
        print(lab.submit("pay", {"name": "last"}).id)
    """
    with start_child_process(lab, script) as process:
        task_id = process.stdout.read().strip()
    assert (process.returncode, lab.task(task_id).result.value) == (0, "last")


def test_task_fails_after_max_recoveries(lab, read_effects, monkeypatch):
    monkeypatch.setattr("reachlab.tasks.recovery.MAX_RECOVERIES", 1)
    script = """
        register_tools(lab, lambda: os._exit(9))
        lab.submit("fetch", {"name": "x"}, "owner", "a").wait()
    """
    for _ in range(2):
        with start_child_process(lab, script):
            pass
    task = lab.task(lab.tasks().id[0])
    assert (task.status, read_effects()) == ("FAILED", ["x", "x"])
    assert "2 times" in task.summary
