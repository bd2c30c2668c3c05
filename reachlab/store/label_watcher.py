"""Detect changes to the labels of tool selections, which any process may make."""

from collections.abc import Callable

from reachlab.core.poller import Poller
from reachlab.store.database import Database


class LabelWatcher:
    """Polls on one thread, from the first listener until `close`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._listeners: list[Callable[[], None]] = []
        self._fingerprint = self._read_fingerprint()
        self._poller = Poller("reachlab labels", self._poll_once, interval_seconds=0.5)

    def add_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener`, on the polling thread, after any label is set, changed or cleared."""
        self._listeners.append(listener)
        self._poller.request_poll()

    def close(self) -> None:
        """Stop polling."""
        self._poller.close()

    def _poll_once(self) -> bool:
        if (fingerprint := self._read_fingerprint()) != self._fingerprint:
            for listener in tuple(self._listeners):
                listener()
            self._fingerprint = fingerprint
        return True

    def _read_fingerprint(self) -> object:
        return self._db.query("SELECT count(*), max(marked_at) FROM marks")
