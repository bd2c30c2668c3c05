"""Poll on a background thread that runs only while there is work."""

import logging
import threading
from collections.abc import Callable

from reachlab.core.errors import StoreError


class Poller:
    """Calls `poll` every `interval_seconds` until it returns `False`.

    Polling also stops when the main thread ends, unless `outlives_main_thread` is set. `at_exit` is then
    called, and the process waits for it to return.
    """

    def __init__(
        self,
        name: str,
        poll: Callable[[], bool],
        at_exit: Callable[[], None] | None = None,
        *,
        interval_seconds: float = 0.2,
        outlives_main_thread: bool = False,
    ) -> None:
        self._name, self._poll, self._at_exit = name, poll, at_exit
        self._interval_seconds, self._outlives_main_thread = interval_seconds, outlives_main_thread
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_wake_requested = False
        self._keep_alive_tokens: set[object] = set()

    def request_poll(self) -> None:
        """Poll at least once more, and start the thread if it is not running."""
        with self._lock:
            self._is_wake_requested = True
            if self._thread is None and not self._closed.is_set():
                self._thread = threading.Thread(
                    target=self._run_loop, name=self._name, daemon=not self._at_exit
                )
                self._thread.start()

    def keep_alive(self) -> Callable[[], None]:
        """Keep polling even if `poll` returns `False`, until the returned callback is called."""
        self._keep_alive_tokens.add(token := object())
        self.request_poll()
        return lambda: self._keep_alive_tokens.discard(token)

    def close(self) -> None:
        """Stop polling permanently, and join the thread."""
        with self._lock:
            self._closed.set()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _run_loop(self) -> None:
        while not self._closed.wait(self._interval_seconds):
            self._is_wake_requested, is_busy = False, True
            is_exiting = not (self._outlives_main_thread or threading.main_thread().is_alive())
            try:
                if not is_exiting:
                    is_busy = self._poll()
                elif self._at_exit:
                    self._at_exit()
            except StoreError:
                pass  # The error may be transient, such as a full disk. The next poll reads the same state.
            except Exception:
                logging.getLogger("reachlab").exception("The poller thread %r failed.", self._name)
                is_busy = False
            with self._lock:
                if is_exiting or not (is_busy or self._is_wake_requested or self._keep_alive_tokens):
                    self._thread = None
                    return
