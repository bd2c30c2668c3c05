"""A mapping to weak references that runs no code when a value is freed.

`WeakValueDictionary` runs a Python callback in whichever code drops the last reference, often the user's.
CPython discards an interrupt that is raised in such a callback.
"""

import threading
from weakref import ref

_MIN_PRUNE_SIZE = 64


class WeakValues[K, V]:
    """Dead references are removed whenever their number may have doubled.

    >>> values, value = WeakValues(), {1}
    >>> values.setdefault("key", value) is value is values.setdefault("key", {2})
    True
    >>> del value
    >>> values.get("key") is None
    True
    """

    def __init__(self) -> None:
        self._references: dict[K, ref[V]] = {}
        self._prune_size = _MIN_PRUNE_SIZE
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        """The value for `key`, if it is alive."""
        reference = self._references.get(key)
        return None if reference is None else reference()

    def setdefault(self, key: K, default: V) -> V:
        """The live value for `key`, which becomes `default` if there is none."""
        with self._lock:
            if (value := self.get(key)) is not None:
                return value
            if len(self._references) >= self._prune_size:
                self._references = {
                    live_key: reference
                    for live_key, reference in self._references.items()
                    if reference() is not None
                }
                self._prune_size = max(_MIN_PRUNE_SIZE, 2 * len(self._references))
            self._references[key] = ref(default)
            return default
