"""Defer the exception of a SIGINT until it cannot leave a lock held or a record half written.

While a public method runs on the main thread, an `InterruptScope` is the SIGINT handler. It calls the host's
handler at once, and stores what that raises. The exception is raised at the first of:

- a safe point: `raise_pending_interrupt`, `wait_for_future` or `sleep_interruptibly`;
- the method's return;
- about 0.2 s of other work, outside imports and critical sections (`stack_safety.py`).
"""

import _signal  # type: ignore[import-not-found]  # `signal` converts each value to an enum, at 10 times the cost.
import _thread
import signal
import sys
import time
from threading import Lock, get_ident, main_thread
from types import FrameType
from typing import TYPE_CHECKING, Any

from reachlab.core.stack_safety import is_importing_library, is_in_critical_section, mark_uninterruptible

if TYPE_CHECKING:
    from concurrent.futures import Future

POLL_SECONDS = 0.02
_RESEND_SECONDS = 0.01
_MAX_DEFERRED_SECONDS = 0.2
"""Counted in CPU time, or one interval for each resend, so that a descheduled thread does not use it up."""
_FORCE_AFTER_SECONDS = 5
"""A repeated SIGINT this long after the first is raised anywhere, so that a hung import can be ended."""
_CANCELLING_HANDLER_MODULES = ("asyncio.runners", "ipykernel.ipkernel")
"""Their handlers raise nothing. They cancel a task, which has no effect while the event loop is blocked."""
_SIGINT = int(signal.SIGINT)


class InterruptScope:
    """The SIGINT handler during one call from the host. `host_handler` is the one that it replaces."""

    error: BaseException | None = None
    """The exception of the latest SIGINT."""
    is_pending = False
    """Whether `error` has yet to be raised."""
    is_cancellation = False
    """Whether `error` stands for a cancellation that the event loop will also deliver."""
    is_closed = False
    _deferred_seconds = 0.0
    _cpu_time = 0.0
    _is_resend_in_flight = False
    _has_resender = False
    _received_at = 0.0

    def __init__(self, host_handler: Any) -> None:
        self.host_handler = host_handler

    @mark_uninterruptible
    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if self._is_resend_in_flight:
            self._is_resend_in_flight = False
            if self.is_pending and not self.is_closed and self._is_overdue(frame):
                self.raise_pending()
        elif self.is_closed:  # A handler that was installed meanwhile may chain to this one.
            self.host_handler(signal_number, frame)
        else:
            self._call_host_handler(signal_number, frame)

    def install(self) -> None:
        """Become the SIGINT handler."""
        _signal.signal(_SIGINT, self)

    @mark_uninterruptible
    def close(self) -> None:
        """Restore the host's handler, unless another was installed meanwhile."""
        if self._has_resender:
            self.is_closed = True
            while self._is_resend_in_flight and _signal.getsignal(_SIGINT) is self:
                time.sleep(0.001)
        try:
            if _signal.getsignal(_SIGINT) is self:
                _signal.signal(_SIGINT, self.host_handler)
        finally:
            self.is_closed = True

    def raise_pending(self) -> None:
        """Raise `error` if it is pending. Cleanup code may then wait without receiving it again."""
        if self.is_pending and self.error:
            self.is_pending = False
            raise self.error from None

    def raise_unless_propagating(self, propagating_type: type) -> None:
        """Raise `error`, pending or swallowed, unless an exception of its type is propagating."""
        if self.error and not issubclass(propagating_type, type(self.error)):
            raise self.error from None

    def _call_host_handler(self, signal_number: int, frame: FrameType | None) -> None:
        try:
            self.host_handler(signal_number, frame)
        except BaseException as error:
            self.error, self.is_cancellation = error, False
        else:
            function = getattr(self.host_handler, "func", self.host_handler)
            if getattr(function, "__module__", None) not in _CANCELLING_HANDLER_MODULES:
                return
            self.error, self.is_cancellation = sys.modules["asyncio"].CancelledError(), True
        if not self.is_pending:
            self.is_pending, self._received_at = True, time.monotonic()
            self._deferred_seconds, self._cpu_time = 0.0, time.thread_time()
        elif time.monotonic() - self._received_at > _FORCE_AFTER_SECONDS:
            self.raise_pending()
        if not self._has_resender:
            self._has_resender = True
            _thread.start_new_thread(self._resend_signal, ())  # `threading` takes locks that may be held.

    def _is_overdue(self, frame: FrameType | None) -> bool:
        frames = []
        while frame and frame.f_globals.get("__name__") != "reachlab.core.boundary":
            frames.append(frame)
            frame = frame.f_back
        previous_cpu_time, self._cpu_time = self._cpu_time, time.thread_time()
        if not frames or is_importing_library(frames):
            return False
        self._deferred_seconds += max(self._cpu_time - previous_cpu_time, _RESEND_SECONDS)
        return self._deferred_seconds > _MAX_DEFERRED_SECONDS and not is_in_critical_section(frames)

    def _resend_signal(self) -> None:
        """Run the handler again while `error` is pending, also if the main thread is in a system call."""
        while not self.is_closed:
            time.sleep(_RESEND_SECONDS)
            if self.is_pending and not self._is_resend_in_flight:
                # `close` sets its flag and reads this one, so one of the two threads sees the other's.
                self._is_resend_in_flight = True
                if self.is_closed or _signal.getsignal(_SIGINT) is not self:
                    self._is_resend_in_flight = False
                elif sys.platform == "win32":
                    _thread.interrupt_main()
                else:
                    signal.pthread_kill(main_thread().ident or 0, _SIGINT)


def create_scope() -> InterruptScope | None:
    """A scope to install, or `None` if one is active or SIGINT cannot raise on this thread."""
    if get_ident() != main_thread().ident:
        return None
    handler = _signal.getsignal(_SIGINT)
    if not callable(handler) or (type(handler) is InterruptScope and not handler.is_closed):
        return None
    return InterruptScope(handler)


def _get_interrupted_scope() -> InterruptScope | None:
    handler = _signal.getsignal(_SIGINT)
    if type(handler) is InterruptScope and handler.error and not handler.is_closed:
        return handler if get_ident() == main_thread().ident else None
    return None


def is_interrupted() -> bool:
    """Whether this thread's call from the host was interrupted, and so should abandon any long wait."""
    return _get_interrupted_scope() is not None


def raise_pending_interrupt() -> None:
    """A safe point: raise the deferred exception, if this thread has one."""
    if scope := _get_interrupted_scope():
        scope.raise_pending()


@mark_uninterruptible
def _acquire_lock(lock: Lock, timeout: float) -> bool:
    """`lock.acquire(timeout=timeout)`, with a safe point every `POLL_SECONDS`."""
    if get_ident() != main_thread().ident:
        return lock.acquire(timeout=timeout if timeout < _thread.TIMEOUT_MAX else -1)
    deadline = time.monotonic() + timeout
    while not lock.acquire(timeout=min(timeout, POLL_SECONDS)):
        raise_pending_interrupt()
        if (timeout := deadline - time.monotonic()) <= 0:
            return False
    return True


def wait_for_future(future: Future[Any], timeout: float = float("inf")) -> bool:
    """Return whether `future` is done within `timeout` seconds. It has safe points, and cancels nothing."""
    # A bare lock wakes sooner than the future's own condition.
    lock = Lock()
    lock.acquire()
    future.add_done_callback(lambda _: lock.release())
    return _acquire_lock(lock, timeout)


def sleep_interruptibly(seconds: float) -> None:
    """`time.sleep`, with safe points."""
    lock = Lock()
    lock.acquire()
    _acquire_lock(lock, seconds)
