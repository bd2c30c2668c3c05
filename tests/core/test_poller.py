"""The background poller."""

import subprocess
import sys
import threading

import pytest

from reachlab.core.errors import StoreError
from reachlab.core.poller import Poller
from tests.support.waiting import wait_until

THREAD_NAME = "test poller"
MAIN_THREAD_EXIT_SCRIPT = """
import sys, threading
from reachlab.core.poller import Poller

polled_after_exit = threading.Event()

def poll():
    if not threading.main_thread().is_alive():
        polled_after_exit.set()
    return True

Poller("poller", poll, interval_seconds=0.01, outlives_main_thread=True).request_poll()
threading.Thread(target=lambda: print(polled_after_exit.wait(20))).start()
"""


def is_polling():
    return any(thread.name == THREAD_NAME for thread in threading.enumerate())


@pytest.mark.parametrize(("error", "expected_count"), [(StoreError("disk full"), 2), (KeyError("bug"), 1)])
def test_polling_continues_only_after_store_error(error, expected_count):
    polls = []

    def poll():
        polls.append(None)
        if len(polls) == 1:
            raise error
        return False

    Poller(THREAD_NAME, poll, interval_seconds=0.01).request_poll()
    wait_until(lambda: not is_polling())
    assert len(polls) == expected_count


def test_idle_poller_restarts_on_request_until_closed():
    polls = []
    poller = Poller(THREAD_NAME, lambda: bool(polls.append(None)), interval_seconds=0.01)
    for expected_count in (1, 2):
        poller.request_poll()
        wait_until(lambda: not is_polling())
        assert len(polls) == expected_count
    poller.close()
    poller.request_poll()
    assert not is_polling()


def test_poller_can_outlive_main_thread():
    assert subprocess.check_output([sys.executable, "-c", MAIN_THREAD_EXIT_SCRIPT], text=True) == "True\n"
