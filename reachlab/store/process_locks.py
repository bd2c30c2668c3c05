"""Detect whether the process that started a call or task is still alive."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reachlab.core.errors import StoreError

if TYPE_CHECKING:
    from filelock import BaseFileLock


class ProcessLocks:
    """Each open lab holds a file lock, which the OS releases however the process exits.

    Unlike a process id, a lock is never reused by an unrelated process, and it works across containers.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory / "runners"
        self._held_locks: dict[str, BaseFileLock] = {}

    @cached_property
    def runner_id(self) -> str:
        """This lab instance's runner id. The first access acquires its lock."""
        runner_id = os.urandom(8).hex()
        try:
            self._directory.mkdir(exist_ok=True)
            lock = self._create_lock(runner_id)
            lock.acquire()
        except OSError as error:
            raise StoreError(f"{error.strerror}.", self._directory) from error
        self._held_locks[runner_id] = lock
        return runner_id

    def is_alive(self, runner_id: str) -> bool:
        """Return whether the lab instance with `runner_id` is still open."""
        if runner_id in self._held_locks:
            return True
        if not (self._directory / runner_id).exists():
            return False
        try:
            with self._create_lock(runner_id).acquire(blocking=False):
                pass
        except TimeoutError:
            return True
        self._remove_lock_file(runner_id)
        return False

    def close(self) -> None:
        """Release the lock and delete its file."""
        while self._held_locks:
            runner_id, lock = self._held_locks.popitem()
            lock.release()
            self._remove_lock_file(runner_id)

    def _remove_lock_file(self, runner_id: str) -> None:
        with suppress(OSError):
            (self._directory / runner_id).unlink()

    def _create_lock(self, runner_id: str) -> BaseFileLock:
        from filelock import FileLock

        return FileLock(self._directory / runner_id, thread_local=False)
