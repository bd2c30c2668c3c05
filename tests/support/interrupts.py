"""Send the test process a real SIGINT that cannot reach pytest itself."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest


@contextmanager
def install_sigint_handler(handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def send_sigint_when(condition, handler, timeout=20):
    """Run the block under `handler`, and send one SIGINT once `condition()` is true.

    After `timeout` seconds the signal is sent anyway, to end the block, and the test fails.
    """
    block_ended, outcomes = threading.Event(), []

    def handle_in_block(number, frame):
        if not block_ended.is_set():
            handler(number, frame)

    def send_signal():
        deadline = time.monotonic() + timeout
        while not block_ended.wait(0.05):
            is_ready = False
            try:
                is_ready = bool(condition())
            except Exception as error:
                outcomes.append(error)
            if is_ready or outcomes or time.monotonic() > deadline:
                outcomes.append(is_ready)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return

    sender = threading.Thread(target=send_signal)
    with install_sigint_handler(handle_in_block):
        sender.start()
        try:
            yield
        finally:
            block_ended.set()
            sender.join()
    assert outcomes == [True], f"the condition for the SIGINT never held: {outcomes}"


@contextmanager
def expect_interrupt(condition=lambda: True, timeout=20):
    """Expect a SIGINT, sent once `condition()` is true, to end the block. Yield pytest's exception info."""
    with (
        send_sigint_when(condition, signal.default_int_handler, timeout),
        pytest.raises(KeyboardInterrupt) as info,
    ):
        yield info
