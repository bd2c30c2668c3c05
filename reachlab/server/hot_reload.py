"""Reload the served spec file and the served variant when they change."""

import logging
from collections.abc import Callable
from pathlib import Path

from reachlab.core.errors import InputError
from reachlab.core.poller import Poller
from reachlab.core.unicode_escape import escape_invisible
from reachlab.server.tool_visibility import ToolVisibility

_POLL_SECONDS = 0.15
logger = logging.getLogger("reachlab.server")


class SpecFile:
    """Loads `path` now, and again after each change once the file is unchanged for one poll interval."""

    def __init__(self, path: Path, load: Callable[[Path], object]) -> None:
        self.path = path
        self._load = load
        self._loaded_signature = self._last_signature = self._read_signature()
        self._error: Exception | None = None
        load(path)

    def reload_if_changed(self) -> None:
        """Reload the file if it has changed. Raise on every call while its latest version fails to load."""
        previous_signature, self._last_signature = self._last_signature, self._read_signature()
        if previous_signature == self._last_signature != self._loaded_signature:
            self._loaded_signature, self._error = self._last_signature, None
            try:
                if not self.path.read_bytes().strip():
                    raise InputError(f"{self.path.name} is empty. To serve no tools, write `tools: []`.")
                logger.info("%s changed. %r", escape_invisible(self.path.name), self._load(self.path))
            except Exception as error:
                self._error = error
        if self._error:
            raise self._error.with_traceback(None)

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            file_stat = self.path.stat()
        except OSError:
            return None
        return file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_size, file_stat.st_ino


class Reloader:
    """Polls for changes on a separate thread, because loading may start workers and MCP servers."""

    def __init__(self, visibility: ToolVisibility, spec: SpecFile | None) -> None:
        self._sources: list[SpecFile | ToolVisibility] = [visibility] if spec is None else [spec, visibility]
        self._error_messages: dict[object, str] = {}
        self._poller = Poller(
            "reachlab hot reload",
            self._poll_sources,
            interval_seconds=_POLL_SECONDS,
            outlives_main_thread=True,
        )
        self._poller.request_poll()

    @property
    def error_message(self) -> str | None:
        """The reason that the latest edit failed to load, or `None`."""
        return " ".join(self._error_messages.copy().values()) or None

    def close(self) -> None:
        """Stop polling."""
        self._poller.close()

    def _poll_sources(self) -> bool:
        for source in self._sources:
            try:
                source.reload_if_changed()
            except Exception as error:
                if self._error_messages.get(source) != (message := escape_invisible(str(error))):
                    logger.warning("Reload failed; still serving the last valid version. %s", message)
                self._error_messages[source] = message
            else:
                self._error_messages.pop(source, None)
        return True
