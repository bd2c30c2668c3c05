"""The picklable function that creates a `Guest` in a worker."""

from reachlab.executors.process.worker_main import Runner
from reachlab.executors.wasm.messages import GuestConfig


def load_guest(config: GuestConfig) -> Runner:
    """Return the runner for a module. Only a worker calls this, so the kernel never imports wasmtime."""
    from reachlab.executors.wasm.guest import Guest

    return Guest(config)
