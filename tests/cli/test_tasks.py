"""A task that is submitted in a terminal outlives its command."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import wait_for_exit
from tests.support.waiting import wait_until
from tests.support.webhook_receiver import WebhookReceiver

TOOL_SOURCE = """
import os, time
from pathlib import Path

def work(password=""):
    print("working" * 20_000)
    with open("pids", "a") as pids:
        pids.write(f"{os.getpid()} ")
    while not Path("go").exists():
        time.sleep(0.02)
    return len(password)
"""
SPEC = {
    "name": "work",
    "description": "Work.",
    "idempotent": True,
    "isolation": "none",
    "inputSchema": {"type": "object"},
    "executor": {"kind": "python", "function": "job:work"},
}


@pytest.fixture
def run_cli(lab, tmp_path):
    (tmp_path / "job.py").write_text(TOOL_SOURCE)
    (tmp_path / "pids").touch()
    (tmp_path / "spec.json").write_text(json.dumps({"tools": [SPEC]}))

    def run_command(*argv):
        argv = [sys.executable, "-m", "reachlab", *argv, "--lab", "lab", "--tools", "spec.json", "--json"]
        process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return process.returncode, json.loads(process.stdout)

    yield run_command
    (tmp_path / "go").touch()


def wait_for_worker(directory, index):
    wait_until(lambda: (directory / "pids").read_text().split()[index:])
    return psutil.Process(int((directory / "pids").read_text().split()[index]))


def test_worker_runs_task_with_secret_off_command_line_and_exits_after_webhook(lab, run_cli, tmp_path):
    with WebhookReceiver() as receiver:
        lab.webhook("owner", receiver.url)
        status, task = run_cli("submit", "work", "password=hunter2!")
        process = wait_for_worker(tmp_path, 0)
        assert (status, task["status"], "hunter2" in " ".join(process.cmdline())) == (0, "PENDING", False)
        (tmp_path / "go").touch()
        assert wait_for_exit([process])
        assert task["id"] in receiver.wait_for_post().body
    assert run_cli("task", task["id"], "--wait")[1]["result"]["value"] == 8


def test_next_command_starts_new_worker_for_orphaned_task(lab, run_cli, tmp_path):
    task_id = run_cli("submit", "work")[1]["id"]
    first_worker = wait_for_worker(tmp_path, 0)
    first_worker.kill()
    assert wait_for_exit([first_worker])
    assert run_cli("task", task_id)[1]["status"] == "PENDING"
    second_worker = wait_for_worker(tmp_path, 1)
    assert lab.task(task_id).cancel().status == "CANCELLED"
    assert wait_for_exit([second_worker])
