"""Start runs, and resume them after an approval decision, a failure or a restart."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from reachlab.agent.cancellation import mark_cancelled
from reachlab.agent.gateway_toolset import GatewayToolProvider
from reachlab.agent.loop import ReactLoop
from reachlab.agent.options import RunOptions
from reachlab.agent.record_factory import check_tools_loaded, create_record, load_record
from reachlab.agent.run import Run, RunInterrupt, ShowOption
from reachlab.agent.run_record import RunRecord, RunSetup
from reachlab.agent.ticket_subscriptions import TicketSubscriptions
from reachlab.agent.tool_selection import ToolSelectionCache
from reachlab.core.background_loop import (
    is_on_background_loop,
    run_blocking,
    run_in_background,
    submit_coroutine,
)
from reachlab.core.errors import InputError, StoreError, format_unknown_name
from reachlab.core.notebook_cell import CellExecution
from reachlab.core.variant import Variant
from reachlab.core.weak_values import WeakValues
from reachlab.gateway.call import validate_name
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.redaction.prompts import ToolRedactor
from reachlab.models.model import Model, ModelCache
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.runs import Row, RunStore
from reachlab.tasks.service import TaskCoordinator

_POLL_SECONDS = 0.1
_CLOSE_TIMEOUT_SECONDS = 2


class Runner:
    """Executes runs. One process executes a run at a time; another waits, then reloads the run's state.

    `display_run` is called with each run that is executed with `show=True`.
    """

    def __init__(
        self,
        db: Database,
        gateway: Gateway,
        tasks: TaskCoordinator,
        models: ModelCache,
        display_run: Callable[[Run], None],
    ) -> None:
        self.store, self.models, self._approvals, self._tasks = RunStore(db), models, gateway.approvals, tasks
        self._gateway, self._calls, self._display_run = gateway, CallStore(db), display_run
        self._selection_cache = ToolSelectionCache()
        self._tool_redactor = ToolRedactor(gateway.secrets)
        self._runs: WeakValues[str, Run] = WeakValues()
        self._active_tasks: dict[str, asyncio.Task[None]] = {}
        self._ticket_subscriptions = TicketSubscriptions(gateway.approvals)
        self._is_closed = False

    def create_first_turn(
        self,
        query: str,
        model: Model | str | None,
        variant: Variant,
        agent: str,
        conversation: str | None,
        options: Mapping[str, Any],
    ) -> Run:
        """Create a run from the arguments of `lab.run`."""
        setup = RunSetup(agent, variant, RunOptions.parse_fields(options, "run"), conversation)
        return self.create_run(query, self.models.resolve_model(model), setup)

    def create_run(self, query: str, model: Model, setup: RunSetup) -> Run:
        """Validate the arguments and create a run that has not started."""
        if not isinstance(query, str) or not query.strip():
            raise InputError("query must be a non-empty string, such as 'What is 100 USD in yuan?'.")
        validate_name("agent", setup.agent)
        if setup.conversation is not None:
            validate_name("conversation", setup.conversation)
        record = create_record(self._gateway, self.store, query, model, setup)
        return self._register_run(record, model)

    def get_run(self, reference: Run | str | None) -> Run:
        """Load a stored run and its earlier turns, without calling a model or a tool. `None`: the latest."""
        if reference is None and (reference := next(iter(self.store.list_recent_ids(1)), None)) is None:
            raise InputError("There are no runs yet.")
        rows: list[Row] = []
        next_id, run = getattr(reference, "id", str(reference)), None
        while next_id is not None and (run := self._runs.get(next_id)) is None:
            if (row := self.store.get_run(str(next_id))) is None:
                raise InputError(format_unknown_name("run", str(next_id), self.store.list_recent_ids(50)))
            rows.append(row)
            next_id = row["parent"]
        for row in reversed(rows):
            run = self._restore_run(row, run)
        if run is None:
            raise InputError("run must be a Run or a run id, not None.")
        if not rows and run.id not in self._ticket_subscriptions and not is_on_background_loop():
            run_blocking(self._refresh_run(run))
        return run

    async def _refresh_run(self, run: Run) -> None:
        """Reload a cached run, which another process may have advanced."""
        row = None if run.lock.locked() else self.store.get_run(run.id)
        if row and (row["revision"] != run.record.revision or row["status"] == "running"):
            run.record.load_row(row)

    def find_waiting_run(self, run_id: str) -> Run | None:
        """Return the run `run_id` if it is waiting in this process, which will therefore resume it."""
        run = self._runs.get(run_id) if run_id in self._ticket_subscriptions else None
        return run if run and run.status == "waiting" else None

    def execute_run(self, run: Run, show: ShowOption, *, retry_failed: bool = True) -> Run:
        """Execute `run` until it ends or needs approval."""
        self._attach_display(run, show)
        try:
            run_blocking(self._advance_run(run, retry_failed))
        except KeyboardInterrupt:
            raise RunInterrupt(run) from None
        return run

    async def aexecute_run(self, run: Run, show: ShowOption, *, retry_failed: bool = True) -> Run:
        """Async `execute_run`. With `retry_failed=False`, a failed or cancelled run is not resumed."""
        self._attach_display(run, show)
        await run_in_background(self._advance_run(run, retry_failed))
        return run

    def resume_in_background(self, run: Run) -> None:
        """Resume an unfinished run in the background."""
        submit_coroutine(self._resume_run(run))

    def prepare_resume(self, run: Run, model: Model | str | None = None, max_steps: int | None = None) -> Run:
        """Apply `model` and `max_steps` to `run`. Raise `InputError` if none of its tools is loaded."""
        check_tools_loaded(self._gateway, run.record)
        if max_steps is not None:
            setup = run.record.setup
            options = RunOptions.parse_fields({**dict(setup.options), "max_steps": max_steps}, "resume")
            run.record.setup = replace(setup, options=options)
        if model is not None or run.status != "answered":
            run.resolve_model(model)
        return run

    async def cancel_run(self, run: Run) -> None:
        """Cancel a `running` or `waiting` run."""
        if task := self._active_tasks.get(run.id):
            task.cancel()
        async with self._lock_run(run):
            if not run.has_ended:
                await self._mark_cancelled(run, "It was cancelled.")

    def close(self) -> None:
        """Stop executing runs. Unfinished runs can be resumed later."""
        self._is_closed = True
        self._ticket_subscriptions.close()
        if self._active_tasks and not is_on_background_loop():
            with suppress(TimeoutError):
                submit_coroutine(self._cancel_active_tasks()).result(_CLOSE_TIMEOUT_SECONDS)

    async def _cancel_active_tasks(self) -> None:
        tasks = list(self._active_tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _attach_display(self, run: Run, show: ShowOption) -> None:
        if callable(show):
            run.add_watcher(show)
        elif show:
            self._display_run(run)

    async def _advance_run(self, run: Run, retry_failed: bool) -> None:
        try:
            if run.record.setup.cell and not run.record.revision:
                await self._cancel_superseded_runs(run, run.record.setup.cell)
            async with self._lock_run(run):
                if not run.has_ended or (retry_failed and run.status != "answered"):
                    await self._run_loop(run)
        except asyncio.CancelledError:
            # The caller may have been waiting for the lock while a decision's task executed the run.
            if task := self._active_tasks.get(run.id):
                task.cancel()
            raise

    async def _cancel_superseded_runs(self, run: Run, cell: CellExecution) -> None:
        """Withdraw the tickets of earlier executions of `cell`, so that a call cannot be approved twice."""
        for old_run in map(self.get_run, self.store.list_superseded_ids(*cell)):
            async with self._lock_run(old_run):
                if not old_run.has_ended:
                    reason = f"Its cell was executed again, which started run {run.id}."
                    await self._mark_cancelled(old_run, reason, withdraw=True)
                    tickets = old_run.load_tickets()
                    run.record.withdrawn_tickets += [item.id for item in tickets if item.state == "withdrawn"]

    @asynccontextmanager
    async def _lock_run(self, run: Run) -> AsyncIterator[None]:
        """Lock `run` across tasks and processes, and reload it if stale. Notify watchers after saving."""
        record, process_locks = run.record, self._gateway.process_locks
        async with run.lock:
            if self._is_closed:
                raise InputError(f"The lab is closed. Open it again, and resume run {run.id} there.")
            stored_revision = record.revision and await self._claim_stored_run(run.id)
            try:
                if stored_revision != record.revision:
                    record.load_row(self.store.get_run(run.id) or {})
                yield
            finally:
                if not self._is_closed:
                    self._ticket_subscriptions.subscribe_run(run, lambda: self.resume_in_background(run))
                    run.load_tickets()
                    record.notify_watchers()
                with suppress(StoreError):
                    self.store.release_run(run.id, process_locks.runner_id)

    async def _claim_stored_run(self, run_id: str) -> int:
        process_locks = self._gateway.process_locks
        while True:
            if revision := self.store.claim_run(run_id, process_locks.runner_id, process_locks.is_alive):
                return revision
            await asyncio.sleep(_POLL_SECONDS)

    async def _run_loop(self, run: Run) -> None:
        record, transcript, setup = run.record, run.record.transcript, run.record.setup
        tool_provider = GatewayToolProvider(
            self._gateway, self._approvals, self._tasks, self._calls, record, self._tool_redactor
        )
        previous_tools = (
            action.tool for turn in record.list_turns()[:-1] for action in turn.transcript.actions
        )
        loop = ReactLoop(
            transcript,
            run.resolve_model(),
            tool_provider,
            setup.variant,
            setup.options,
            record,
            self._selection_cache,
            (*previous_tools, self._gateway.read_result_tool.name) if setup.options.top_k else (),
        )
        try:
            transcript.status, transcript.error = "running", None
            record.save_row(self._gateway.process_locks.runner_id)
            self._active_tasks[run.id] = asyncio.ensure_future(self._create_loop_coroutine(loop, record))
            await self._active_tasks[run.id]
            record.save_row(None)
        except asyncio.CancelledError:
            if not self._is_closed:
                await self._mark_cancelled(run, "It was interrupted.")
            if (current_task := asyncio.current_task()) and current_task.cancelling():
                raise
        except Exception as error:
            transcript.status, transcript.error = "cancelled", str(error) or type(error).__name__
            with suppress(StoreError):
                record.save_row(None)
            # Force a reload on resume: the calls of a step that was not saved must not execute.
            record.revision = -1 if self.store.get_run(run.id) else 0
            raise
        finally:
            self._active_tasks.pop(run.id, None)

    def _create_loop_coroutine(self, loop: ReactLoop, record: RunRecord) -> Coroutine[Any, Any, None]:
        if self._gateway.span_recorder is None:
            return loop.run_steps()
        from reachlab.agent.telemetry import run_with_tracing

        return run_with_tracing(self._gateway.span_recorder, loop, record)

    async def _mark_cancelled(self, run: Run, reason: str, *, withdraw: bool = False) -> None:
        self._ticket_subscriptions.unsubscribe_run(run.id)
        await mark_cancelled(run.record, reason, self._gateway, self._tasks, withdraw=withdraw)

    async def _resume_run(self, run: Run) -> None:
        try:
            await self._advance_run(run, retry_failed=False)
        except Exception as error:
            if not self._is_closed:
                logging.getLogger("reachlab").error("Run %s could not be resumed: %s", run.id, error)

    def _restore_run(self, row: Row, parent: Run | None) -> Run:
        record = load_record(self._gateway, self.store, row, parent.record if parent else None)
        run = self._register_run(record, None)
        run.load_tickets()
        return run

    def _register_run(self, record: RunRecord, model: Model | None) -> Run:
        return self._runs.setdefault(record.id, Run(self, self._approvals, record, model))
