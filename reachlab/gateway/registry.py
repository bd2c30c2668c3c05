"""The registry of a lab's tools and their versions."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path

from reachlab.core.background_loop import submit_coroutine
from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.gateway.registered_tool import RegisteredTool, ToolHealth

_CLOSE_TIMEOUT_SECONDS = 10


class ToolRegistry:
    """Stores every version of each tool. The one added last serves, unless a caller pins another."""

    def __init__(self) -> None:
        self.run_smoke_test: Callable[[RegisteredTool], str | None] = lambda _: (
            "There is no gateway to run it."
        )
        """Runs a tool's smoke test and returns its error message, or `None`. The gateway sets it."""
        self.on_added: list[Callable[[], None]] = []
        self.lab_directory: Path | None = None
        self._staged = threading.local()
        self._lock = threading.Lock()
        self._versions: dict[str, dict[str, RegisteredTool]] = {}
        self._serving: dict[str, RegisteredTool] = {}
        self._failed: dict[str, RegisteredTool] = {}
        self._retiring: dict[RegisteredTool, Future[None]] = {}

    def add_tool(self, tool: Tool) -> None:
        """Add a tool, or replace the one with its name and version."""
        with self.batch_changes():
            self._staged.changes.append(self._build_registered_tool(tool))

    def remove_tool(self, name: str, version: str | None = None) -> None:
        """Remove a tool, or one version of it. Calls in flight finish."""
        if name not in self._failed:
            if name not in self._versions:
                raise InputError(format_unknown_name("tool", name, self._serving))
            if not self.find_version(name, version):
                raise InputError(
                    f"tool {name!r}: {format_unknown_name('version', str(version), self._versions[name])}"
                )
        with self.batch_changes():
            self._staged.changes.append((name, version))

    @contextmanager
    def batch_changes(self) -> Iterator[None]:
        """Validate each `add_tool` and `remove_tool` immediately; apply them only if the block succeeds."""
        if hasattr(self._staged, "changes"):
            yield
            return
        changes: list[RegisteredTool | tuple[str, str | None]] = []
        self._staged.changes = changes
        try:
            yield
        finally:
            del self._staged.changes
        self._apply_changes(changes)

    def get_active_tools(self) -> dict[str, Tool]:
        """The serving version of each tool, in the order of registration."""
        with self._lock:
            return {name: registered_tool.tool for name, registered_tool in self._serving.items()}

    def find_version(self, name: str, version: str | None = None) -> RegisteredTool | None:
        """Return `version` of the tool, or the serving version if `version` is `None`."""
        return self._serving.get(name) if version is None else self._versions.get(name, {}).get(version)

    def list_versions(self) -> list[RegisteredTool]:
        """Every version of every tool."""
        with self._lock:
            return [
                registered_tool
                for versions in self._versions.values()
                for registered_tool in versions.values()
            ]

    def get_smoke_test_error(self, name: str) -> str | None:
        """Return the error message if the tool's latest version failed its smoke test."""
        registered_tool = self._failed.get(name)
        return registered_tool.smoke_test_error if registered_tool else None

    def get_health(self) -> list[ToolHealth]:
        """Return the health of every version, including those that failed their smoke test."""
        registered_tools = [*self.list_versions(), *self._failed.values()]
        return [
            registered_tool.get_health(self._serving.get(registered_tool.tool.name) is registered_tool)
            for registered_tool in registered_tools
        ]

    def close(self) -> None:
        """Close every executor, whether or not calls are in flight."""
        for registered_tool in [*self.list_versions(), *self._retiring]:
            registered_tool.active_calls.clear()
            self._retire_version(registered_tool)
        wait(list(self._retiring.values()), _CLOSE_TIMEOUT_SECONDS)

    def _apply_changes(self, changes: list[RegisteredTool | tuple[str, str | None]]) -> None:
        registered_tools = [change for change in changes if isinstance(change, RegisteredTool)]
        for registered_tool in registered_tools:
            if registered_tool.settings.smoke_test is not None and not self._is_registered(registered_tool):
                registered_tool.smoke_test_error = self.run_smoke_test(registered_tool)
        for change in changes:
            if isinstance(change, RegisteredTool):
                self._add_version(change)
            else:
                self._remove_versions(*change)
        for listener in self.on_added:
            listener()
        for registered_tool in registered_tools:
            if registered_tool.smoke_test_error:
                serving_tool = self._serving.get(registered_tool.tool.name)
                effect = (
                    f"version {serving_tool.tool.version} keeps serving"
                    if serving_tool
                    else "it is not active"
                )
                message = f"tool {registered_tool.tool.name!r} failed its smoke test, so {effect}"
                warn_caller(f"{message}: {registered_tool.smoke_test_error}")

    def _remove_versions(self, name: str, version: str | None) -> None:
        with self._lock:
            self._failed.pop(name, None)
            versions = self._versions.get(name, {})
            removed = [
                versions.pop(registered_version)
                for registered_version in list(versions)
                if version in (None, registered_version)
            ]
            if versions:
                self._serving[name] = next(reversed(versions.values()))
            else:
                self._serving.pop(name, None)
                self._versions.pop(name, None)
        for registered_tool in removed:
            self._retire_version(registered_tool)

    def _build_registered_tool(self, tool: Tool) -> RegisteredTool:
        candidate, existing = (
            RegisteredTool(tool, self.lab_directory),
            self.find_version(tool.name, tool.version),
        )
        # Reuse an unchanged tool's workers and connections. Not for a function, whose globals may differ.
        if (
            existing
            and existing.executor
            and tool.function is None
            and existing.tool == candidate.tool
            and existing.hash == candidate.hash
        ):
            return existing
        return candidate

    def _is_registered(self, registered_tool: RegisteredTool) -> bool:
        return self.find_version(registered_tool.tool.name, registered_tool.tool.version) is registered_tool

    def _add_version(self, registered_tool: RegisteredTool) -> None:
        name = registered_tool.tool.name
        removed: RegisteredTool | None
        with self._lock:
            if registered_tool.smoke_test_error:
                removed = self._failed[name] = registered_tool
            else:
                self._failed.pop(name, None)
                versions = dict(self._versions.get(name, {}))
                removed = versions.pop(registered_tool.tool.version, None)
                self._versions[name] = versions | {registered_tool.tool.version: registered_tool}
                self._serving[name] = registered_tool
        if removed and not self._is_registered(removed):
            self._retire_version(removed)

    def _retire_version(self, registered_tool: RegisteredTool) -> None:
        async def close_when_idle() -> None:
            # Poll, because calls run on any thread and signaling an event would slow each one.
            while registered_tool.active_calls:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            if registered_tool.executor:
                await registered_tool.executor.close()

        if registered_tool.executor and registered_tool not in self._retiring:
            close_future = self._retiring[registered_tool] = submit_coroutine(close_when_idle())
            close_future.add_done_callback(lambda _: self._retiring.pop(registered_tool, None))
