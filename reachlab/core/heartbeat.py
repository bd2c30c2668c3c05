"""A timer on the main thread's event loop, without which an interrupt may never cancel a task.

ipykernel's SIGINT handler schedules the cancellation without waking an idle loop. And no cancellation reaches
a task whose calls never suspend.
"""

import sys
import time
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_INTERVAL_SECONDS = 0.1


class Heartbeat:
    """Wakes a loop regularly while `call_count`, the number of calls in progress, is not 0."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.call_count = 0
        self._schedule_beat(loop)

    def is_overdue(self) -> bool:
        """Whether the loop has been kept from running its timers."""
        return time.monotonic() > self._due_at

    def _schedule_beat(self, loop: AbstractEventLoop) -> None:
        self._due_at = time.monotonic() + _INTERVAL_SECONDS
        loop.call_later(_INTERVAL_SECONDS, self._run_beat, loop)

    def _run_beat(self, loop: AbstractEventLoop) -> None:
        if self.call_count:
            self._schedule_beat(loop)
        else:
            del _heartbeats[loop]


_heartbeats: WeakKeyDictionary[AbstractEventLoop, Heartbeat] = WeakKeyDictionary()


def get_heartbeat() -> Heartbeat:
    """The running loop's heartbeat, started if it has none."""
    loop = sys.modules["asyncio"].get_running_loop()
    return _heartbeats.get(loop) or _heartbeats.setdefault(loop, Heartbeat(loop))
