"""The services that the method groups share, and their lifetime."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from reachlab.agent.ticket_decider import TicketDecider
from reachlab.core.boundary import defer_interrupts
from reachlab.core.lab_directory import DEFAULT_LAB_DIRECTORY
from reachlab.core.lazy_service import lazy_service
from reachlab.core.run_observers import run_observers
from reachlab.display.text import format_count
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registry import ToolRegistry
from reachlab.gateway.telemetry_settings import create_span_recorder, read_telemetry_mode
from reachlab.notifications.dispatcher import NotificationDispatcher
from reachlab.store.database import Database
from reachlab.store.tokens import TokenStore
from reachlab.tasks.service import TaskCoordinator

if TYPE_CHECKING:
    from reachlab.agent.run import Run
    from reachlab.agent.runner import Runner
    from reachlab.analysis.traffic.tool_selections import SelectionService
    from reachlab.experiments.comparison.service import ComparisonService
    from reachlab.experiments.optimization.service import OptimizationService
    from reachlab.experiments.variant_catalog import VariantCatalog
    from reachlab.gateway.tool_loader import ToolLoader
    from reachlab.models.model import ModelCache
    from reachlab.search.tool_search import ToolSearch
    from reachlab.server.launcher import ServerLauncher
    from reachlab.server.lifecycle import Server


class LabBase:
    """Builds and closes the services. Those that are slow to import are built on first use."""

    def __init__(self, folder: str | os.PathLike[str] = DEFAULT_LAB_DIRECTORY) -> None:
        telemetry_mode = read_telemetry_mode()
        self.server: Server | None = None
        """The server that this lab started most recently."""

        # Callbacks run in reverse order: each service closes before those that it uses.
        self._exit_stack = ExitStack()
        self._db = Database(Path(folder).expanduser().resolve())
        self._exit_stack.callback(self._db.close)
        self.folder = self._db.path.parent
        self._token_store = TokenStore(self._db)

        self._registry = ToolRegistry()
        self._gateway = Gateway(self._db, self._registry)
        self._approvals = self._gateway.approvals
        self._exit_stack.callback(self._gateway.close)
        self._exit_stack.callback(self._registry.close)
        self._exit_stack.callback(self._approvals.close)

        self._dispatcher = NotificationDispatcher(self._gateway)
        self._tasks = TaskCoordinator(
            self._db, self._gateway, self._registry, self._approvals, self._dispatcher
        )
        self._exit_stack.callback(self._dispatcher.close)
        self._exit_stack.callback(self._tasks.close)

        self._decider = TicketDecider(self._approvals, lambda: self._runner)
        self._gateway.span_recorder = create_span_recorder(
            self._gateway.secrets, telemetry_mode != "off", payloads=telemetry_mode == "payloads"
        )

    def close(self) -> None:
        """Stop the server and the lab's workers, and close the lab's files."""
        try:
            if self.server:
                self.server.stop()
        finally:
            self._exit_stack.close()

    def add_close_callback(self, callback: Callable[[], None]) -> None:
        """Register a callback to run when the lab closes, while the lab is still readable.

        Args:
            callback: A function without parameters.
        """
        self._exit_stack.callback(callback)

    def __repr__(self) -> str:
        return f"<Lab in {self.folder}, with {format_count(len(self._registry.get_active_tools()), 'tool')}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @lazy_service
    def _models(self) -> ModelCache:
        from reachlab.models.model import ModelCache

        return ModelCache()

    @lazy_service
    def _variants(self) -> VariantCatalog:
        from reachlab.experiments.variant_catalog import VariantCatalog

        return VariantCatalog(self._db, self._registry, self._gateway.secrets)

    @lazy_service
    def _tool_loader(self) -> ToolLoader:
        from reachlab.gateway.tool_loader import ToolLoader

        return ToolLoader(
            self._db, self._registry, self._gateway.policy, self._variants.save_variant, self._exit_stack
        )

    @lazy_service
    def _tool_search(self) -> ToolSearch:
        from reachlab.search.tool_search import ToolSearch

        return ToolSearch()

    @lazy_service
    def _runner(self) -> Runner:
        from reachlab.agent.runner import Runner

        runner = Runner(self._db, self._gateway, self._tasks, self._models, self._notify_run_observers)
        self._exit_stack.callback(runner.close)
        return runner

    @lazy_service
    def _tool_selections(self) -> SelectionService:
        from reachlab.analysis.traffic.tool_selections import SelectionService

        return SelectionService(
            self._db, defer_interrupts(lambda run: self._runner.get_run(run)), self._registry.get_active_tools
        )

    @lazy_service
    def _comparisons(self) -> ComparisonService:
        from reachlab.experiments.comparison.service import ComparisonService

        return ComparisonService(self._db, self._variants, self._models)

    @lazy_service
    def _optimizations(self) -> OptimizationService:
        from reachlab.experiments.optimization.service import OptimizationService

        return OptimizationService(self._db, self._variants, self._models)

    @lazy_service
    def _server_launcher(self) -> ServerLauncher:
        from reachlab.server.launcher import ServerLauncher

        return ServerLauncher(
            self._db,
            self._gateway,
            self._registry,
            self._tasks,
            self._token_store,
            self._tool_loader,
            self._variants,
        )

    def _notify_run_observers(self, run: Run) -> None:
        for observer in run_observers:
            observer(self, run)
