"""Run a model's ReAct loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Unpack

from reachlab.core.lazy_service import lazy_service
from reachlab.core.variant import Variant
from reachlab.gateway.call import OWNER
from reachlab.lab.base import LabBase
from reachlab.lab.keywords import RunKeywords
from reachlab.store.label_watcher import LabelWatcher

if TYPE_CHECKING:
    from reachlab.agent.run import Run, ShowOption
    from reachlab.models.model import Model


class RunMethods(LabBase):
    """Methods that start and resume runs. Each step is stored, so a run survives a kernel restart."""

    def run(
        self,
        query: str,
        model: Model | str | None = None,
        variant: str | Variant = "base",
        agent: str = OWNER,
        *,
        conversation: str | None = None,
        show: ShowOption = True,
        **options: Unpack[RunKeywords],
    ) -> Run:
        """Run the ReAct loop, in which a model answers a request by calling tools.

        The returned `Run` has the status `waiting` if a call needs approval.

        Args:
            query: The user's request.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            variant: The variant whose tool definitions the model receives.
            agent: The agent whose grants determine the available tools.
            conversation: A conversation id whose grants also apply. Default: a new conversation.
            show: `False` hides the live trace in a notebook. A function is called with the run after each
                change.
        """
        run = self._runner.create_first_turn(
            query, model, self._variants.resolve_runnable_variant(variant), agent, conversation, options
        )
        return self._runner.execute_run(run, show)

    async def arun(
        self,
        query: str,
        model: Model | str | None = None,
        variant: str | Variant = "base",
        agent: str = OWNER,
        *,
        conversation: str | None = None,
        show: ShowOption = True,
        **options: Unpack[RunKeywords],
    ) -> Run:
        """Async version of `run`, with the same parameters."""
        run = self._runner.create_first_turn(
            query, model, self._variants.resolve_runnable_variant(variant), agent, conversation, options
        )
        return await self._runner.aexecute_run(run, show)

    def trace(self, run: Run | str | None = None) -> Run:
        """Return a stored run, without calling a model or a tool.

        Args:
            run: A `Run` or its id. Default: the latest run.
        """
        return self._runner.get_run(run)

    def resume(
        self,
        run: Run | str,
        model: Model | str | None = None,
        *,
        max_steps: int | None = None,
        show: ShowOption = True,
    ) -> Run:
        """Continue a stopped run. Calls that it has already made are not executed again.

        Args:
            run: A `Run` or its id.
            model: Replaces the run's model. API keys are never stored, so pass the model again if its key did
                not come from the environment.
            max_steps: A new limit on the number of steps.
            show: `False` hides the live trace in a notebook. A function is called with the run after each
                change.
        """
        return self._runner.execute_run(self._runner.prepare_resume(self.trace(run), model, max_steps), show)

    async def aresume(
        self,
        run: Run | str,
        model: Model | str | None = None,
        *,
        max_steps: int | None = None,
        show: ShowOption = True,
    ) -> Run:
        """Async version of `resume`, with the same parameters."""
        return await self._runner.aexecute_run(
            self._runner.prepare_resume(self.trace(run), model, max_steps), show
        )

    def add_label_callback(self, callback: Callable[[], None]) -> None:
        """Register a callback to run after any process sets, changes or clears a label.

        Args:
            callback: A function without parameters. It is called on a background thread.
        """
        self._label_watcher.add_listener(callback)

    @lazy_service
    def _label_watcher(self) -> LabelWatcher:
        watcher = LabelWatcher(self._db)
        self._exit_stack.callback(watcher.close)
        return watcher
