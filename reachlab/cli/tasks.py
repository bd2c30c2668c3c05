"""`reachlab submit`: run tasks in a detached worker process, so that they outlive the command."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from reachlab.cli.context import TerminalContext
from reachlab.commands.tasks import SUBMIT, add_wait_options
from reachlab.commands.tool_arguments import add_tool_arguments
from reachlab.core.errors import InputError, ReachlabError

if TYPE_CHECKING:
    from reachlab.lab import Lab

_REPLY_PREFIX = "reachlab worker: "


def adopt_orphaned_tasks(context: TerminalContext) -> None:
    """Start a worker if there are pending tasks whose process has exited and whose tools are loaded."""
    from reachlab.lab.task_worker import has_adoptable_tasks

    if has_adoptable_tasks(context.lab):
        _start_worker(context, None)


def _submit_in_worker(context: TerminalContext, **options: Any) -> object:
    return context.lab.task(_start_worker(context, options))


def _handle_submit(context: TerminalContext, worker: bool = False, **options: Any) -> object:
    # `worker` has no description, so the help omits it.
    if worker:
        _run_worker(context.lab)
        return None
    return _SUBMIT_IN_WORKER.execute(context, **options)


def _start_worker(context: TerminalContext, submit_options: dict[str, Any] | None) -> str:
    """Start a detached worker, and return the id of the task that it submitted.

    `submit_options` is sent through a pipe, so that the tool's arguments do not appear in `ps`.
    """
    source_options = [f"--tools={source}" for source in context.tool_sources]
    worker = subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "reachlab",
            "submit",
            "",
            "--worker",
            f"--lab={context.lab.folder}",
            *source_options,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    assert worker.stdin and worker.stdout
    with worker.stdin as pipe:
        pipe.write(json.dumps(submit_options).encode())
    worker.returncode = 0  # Suppress Popen's ResourceWarning: the worker outlives this process by design.
    with worker.stdout as lines:
        for line in lines:
            if reply := line.decode(errors="replace").partition(_REPLY_PREFIX)[2]:
                task_id, error = json.loads(reply)
                if error:
                    raise InputError(error)
                return str(task_id)
    raise ReachlabError("The task's worker process exited without a reply. See `reachlab tasks`.")


def _run_worker(lab: Lab) -> None:
    from reachlab.lab.task_worker import wait_until_idle, watch_tasks

    task, error_message = None, None
    with watch_tasks(lab):
        try:
            if submit_options := json.loads(sys.stdin.read()):
                task = lab.submit(**submit_options)
        except ReachlabError as error:
            error_message = str(error)
        with suppress(OSError):  # If the command was interrupted, the pipe is closed, but the task continues.
            os.write(1, f"{_REPLY_PREFIX}{json.dumps([task and task.id, error_message])}\n".encode())
        # The pipe has no reader after this, so redirect stdout: a tool that prints must not get EPIPE.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        wait_until_idle(lab, task)


_SUBMIT_IN_WORKER = add_wait_options(add_tool_arguments(SUBMIT.wrap(_submit_in_worker)))
COMMANDS = [_SUBMIT_IN_WORKER.wrap(_handle_submit)]
