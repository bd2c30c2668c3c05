"""Reference-counted connections that tools share. A connection closes when its last owner releases it."""

import asyncio
import atexit
from collections.abc import Callable, Hashable
from concurrent.futures import wait
from typing import Protocol

from reachlab.core.background_loop import submit_coroutine

_EXIT_TIMEOUT_SECONDS = 5


class _Closable(Protocol):
    async def close(self) -> None: ...


class ConnectionCache[T: _Closable]:
    """Holds one connection per key. Use it only on the background loop."""

    def __init__(self) -> None:
        self._connections: dict[Hashable, T] = {}
        self._owners_by_key: dict[Hashable, set[object]] = {}
        self._keys_by_owner: dict[object, set[Hashable]] = {}
        atexit.register(self._close_all)

    def acquire_connection(self, key: Hashable, owner: object, factory: Callable[[], T]) -> T:
        """Return the connection for `key`, created by `factory` if absent, and register `owner`."""
        if key not in self._connections:
            self._connections[key] = factory()
        if key not in self._keys_by_owner.get(owner, ()):
            self._owners_by_key.setdefault(key, set()).add(owner)
            self._keys_by_owner.setdefault(owner, set()).add(key)
        return self._connections[key]

    def replace_connection(self, key: Hashable, owner: object, connection: T) -> T | None:
        """Replace the connection for `key` for all its owners, and return the previous one."""
        previous = self._connections.pop(key, None)
        self.acquire_connection(key, owner, lambda: connection)
        return previous

    async def release_connections(self, owner: object) -> None:
        """Release the connections of `owner`, and close those that have no other owner."""
        unused_connections = []
        for key in self._keys_by_owner.pop(owner, ()):
            self._owners_by_key[key].discard(owner)
            if not self._owners_by_key[key]:
                del self._owners_by_key[key]
                unused_connections.append(self._connections.pop(key))
        await asyncio.gather(*(connection.close() for connection in unused_connections))

    def _close_all(self) -> None:
        # A notebook never closes its lab, and client libraries warn about each unclosed connection.
        wait(
            [submit_coroutine(self.release_connections(owner)) for owner in list(self._keys_by_owner)],
            _EXIT_TIMEOUT_SECONDS,
        )
