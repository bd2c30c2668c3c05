"""Polling for a condition that another thread or process makes true."""

import time

POLL_SECONDS = 0.02


def wait_until(condition, timeout=30):
    """Poll `condition()` and return its first truthy value. Raise `TimeoutError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"condition() still returned {value!r} after timeout={timeout} seconds.")
        time.sleep(POLL_SECONDS)
    return value
