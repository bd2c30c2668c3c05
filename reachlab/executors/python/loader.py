"""The picklable functions that create a Python tool's `Runner` in a worker."""

import pickle
from pathlib import Path
from typing import Any

from reachlab.executors.process.worker_main import Runner
from reachlab.executors.python.invocation import EmitCallback, Invocation, import_function


def load_reference(reference: str, directory: Path) -> Runner:
    """Return the runner for `reference`, which has the form `module:name`."""
    return _FunctionRunner(Invocation(import_function(reference, directory)))


def load_pickled(invocation: bytes) -> Runner:
    """Return the runner for a pickled `Invocation` of a function defined in the kernel."""
    return _FunctionRunner(pickle.loads(invocation))


class _FunctionRunner(Runner):
    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        if invocation.is_async:
            import asyncio

            # All calls share one loop, so that a tool can reuse its connections.
            self._loop = asyncio.new_event_loop()

    def run_call(self, request: dict[str, Any], emit: EmitCallback) -> Any:
        if self._invocation.is_async:
            return self._loop.run_until_complete(self._invocation.acall_function(request, emit))
        return self._invocation.call_function(request, emit)
