"""`Run`: the public handle to one ReAct loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from reachlab.agent import trace_report
from reachlab.agent.run_record import RunRecord, RunSetup, sum_token_counts
from reachlab.agent.run_state import RunState
from reachlab.core.background_loop import run_blocking
from reachlab.core.boundary import defer_interrupts
from reachlab.core.errors import InputError, ReachlabError
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.models.model import Model, ModelCache
from reachlab.models.settings import format_unstored_model

ShowOption = bool | Callable[["Run"], None]
"""Whether a notebook displays the live trace, or a callback that receives the run at each change."""


class UnansweredError(ReachlabError):
    """The run has no answer. The message gives the cause and the next step."""


class RunInterrupt(KeyboardInterrupt):
    """A `KeyboardInterrupt` whose `run` is the run that it cancelled. It still stops the cell or script."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"Run {run.id} was cancelled. lab.resume({run.id!r}) resumes it.")
        self.run = run

    def _render_traceback_(self) -> list[str]:
        return [f"KeyboardInterrupt: {self}"]


class RunExecutor(Protocol):
    """The methods of `Runner` that a `Run` calls."""

    models: ModelCache

    def create_run(self, query: str, model: Model, setup: RunSetup) -> Run: ...
    def execute_run(self, run: Run, show: ShowOption) -> Run: ...
    async def aexecute_run(self, run: Run, show: ShowOption) -> Run: ...
    def prepare_resume(self, run: Run, model: Model | str | None) -> Run: ...
    def resume_in_background(self, run: Run) -> None: ...
    async def cancel_run(self, run: Run) -> None: ...


class Run(RunState):
    """A query, its steps and its outcome. It is updated in place when an approval decision resumes it."""

    def __init__(
        self, runner: RunExecutor, approvals: ApprovalService, record: RunRecord, model: Model | None
    ) -> None:
        super().__init__(record, approvals)
        self.lock = asyncio.Lock()
        self.is_displayed: Callable[[], bool] = lambda: False
        """Returns whether the executing notebook cell already displays this run."""
        self._runner = runner
        self._model = model

    @property
    def answer(self) -> str:
        """The model's final answer. Raises `UnansweredError` unless `status` is `answered`."""
        if self.status != "answered":
            raise UnansweredError(
                f"Run {self.id} has no answer. {' '.join(trace_report.explain_status(self))}"
            )
        return self.record.steps[-1].text

    @defer_interrupts
    def reply(self, query: str, model: Model | str | None = None, *, show: ShowOption = True) -> Run:
        """Send `query` as the next turn of this conversation, with the same options. Return a new run."""
        return self._runner.execute_run(self._create_next_turn(query, model), show)

    @defer_interrupts
    async def areply(self, query: str, model: Model | str | None = None, *, show: ShowOption = True) -> Run:
        """Async version of `reply`."""
        return await self._runner.aexecute_run(self._create_next_turn(query, model), show)

    @defer_interrupts
    def wait(self, timeout: float | None = None) -> Run:
        """Block until the run has ended or `timeout` seconds have passed. Decisions resume it meanwhile.

        A widget click does not reach an executing cell, so decide from a terminal or another thread.
        """
        end_event = threading.Event()
        unsubscribe = self.add_watcher(lambda _: end_event.set() if self.has_ended else None, stream=False)
        try:
            if not self.has_ended:
                self.resume_in_background()
                end_event.wait(timeout)
        finally:
            unsubscribe()
        return self

    @defer_interrupts
    def resume_in_background(self, model: Model | str | None = None) -> None:
        """Resume an unfinished run in the background, now and after each approval decision."""
        self._runner.resume_in_background(self._runner.prepare_resume(self, model))

    @defer_interrupts
    def cancel(self) -> Run:
        """Cancel a `running` or `waiting` run, and reject its open tickets."""
        run_blocking(self._runner.cancel_run(self))
        return self

    def add_watcher(self, callback: Callable[[Run], None], *, stream: bool = True) -> Callable[[], None]:
        """Call `callback`, on any thread, at each change. Return a function that unsubscribes it."""

        def notify_watcher() -> None:
            callback(self)

        def unsubscribe() -> None:
            with suppress(ValueError):
                self.record.watchers.remove(notify_watcher)

        self.record.watchers.append(notify_watcher)
        self.record.is_streaming |= stream
        return unsubscribe

    def resolve_model(self, model: Model | str | None = None) -> Model:
        """Return `model` if given, else the run's current model, else one built from stored settings."""
        if model is not None:
            self._model = self._runner.models.resolve_model(model)
            self.record.model = self._model.dump_settings()
        if self._model is None and (model_call := format_unstored_model(self.record.model)):
            raise InputError(
                f"Run {self.id} needs a client or backend, which a lab does not store. "
                f"Pass it again, in Python: lab.resume({self.id!r}, model={model_call})."
            )
        self._model = self._model or self._runner.models.restore_model(self.record.model)
        return self._model

    def to_dict(self) -> dict[str, Any]:
        """Return the run as a JSON-serializable dict."""
        record, steps = self.record, self.steps
        return {
            "id": self.id,
            "status": self.status,
            "answer": self.answer if self.status == "answered" else None,
            "error": self.error,
            "tickets": self.tickets,
            "query": self.query,
            "conversation": self.conversation,
            "agent": record.setup.agent,
            "model": record.model["spec"],
            "variant": record.setup.variant.name,
            "input_tokens": sum_token_counts(step.input_tokens for step in steps),
            "output_tokens": sum_token_counts(step.output_tokens for step in steps),
            "cost": self.cost,
            "calls": [call.allow_redacted().to_dict() for call in self.calls],
            "steps": [trace_report.serialize_step(step) for step in steps],
        }

    def __repr__(self) -> str:
        return trace_report.format_trace(self)

    def _repr_html_(self) -> str:
        return trace_report.render_trace(self)

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        if not self.is_displayed():
            bundle = {"text/plain": repr(self), "text/html": self._repr_html_()}
            publish_display_data(bundle)  # type: ignore[no-untyped-call]

    def _create_next_turn(self, query: str, model: Model | str | None) -> Run:
        if not self.has_ended:
            raise InputError(f"Run {self.id} is still {self.status}. Call wait() or cancel() before reply().")
        setup = replace(self.record.setup, conversation=self.conversation, parent=self.record)
        return self._runner.create_run(
            query, self.resolve_model() if model is None else self._runner.models.resolve_model(model), setup
        )
