"""A Python function in the kernel, in a worker and in the sandbox."""

import os
import time

from tests.executors.subjects import FAILURE_MESSAGE, FLOOD_BYTES, SLEEP_SECONDS, Subject


def probe(action: str, text: str) -> str:
    """Simulate the requested action."""
    if action == "fail":
        raise ValueError(FAILURE_MESSAGE)
    if action == "crash":
        os.abort()
    time.sleep({"sleep": SLEEP_SECONDS, "hang": 600}.get(action, 0))
    return "x" * FLOOD_BYTES if action == "flood" else text


class KernelSubject(Subject):
    name = "kernel"
    isolation = "none"
    skip_reasons = {"crash": "the function shares the kernel's process"}  # noqa: RUF012

    def register_tool(self, lab, **settings):
        lab.tool(probe, isolation=self.isolation, **settings)


class WorkerSubject(KernelSubject):
    name = "worker"
    isolation = "process"
    skip_reasons = {}  # noqa: RUF012


class SandboxSubject(WorkerSubject):
    name = "sandbox"
    isolation = "sandbox"

    def set_up(self):
        self.request.getfixturevalue("program")("bwrap")
