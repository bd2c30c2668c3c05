"""The ReAct loop: request a model reply, execute its tool calls, and send the results back.

It depends only on a `ToolProvider` and a `LoopObserver`, not on the gateway or the log.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from reachlab.agent import loop_detection
from reachlab.agent.options import RunOptions
from reachlab.agent.tool_selection import ToolSelection, ToolSelectionCache
from reachlab.agent.transcript import Action, RunStatus, Step, Transcript
from reachlab.core.errors import ModelError, ProviderError, format_unknown_name
from reachlab.core.instructions import add_instructions
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.core.variant import BASE, Variant, replace_tool_name
from reachlab.display.text import format_count
from reachlab.models.backend import Reply, Request, TextCallback, ToolSet

_PLAN_PROMPT = (
    "{query}\n\nDo not answer yet. First write a short numbered plan, one line a step, "
    "that names the tool for each step. The tools are:\n{tools}"
)


class ReplyGenerator(Protocol):
    """The part of `Model` that the loop uses."""

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        """Send `request`, and stream the reply's text to `on_text`."""


class ToolProvider(Protocol):
    """Lists and executes tools. All names are registered names, not a variant's."""

    def get_tools(self) -> Mapping[str, Tool]:
        """Return the tools that the model may call now. Called before every step."""

    async def execute_call(self, step: Step, index: int) -> tuple[Result, str]:
        """Execute `step.actions[index]`, and return its result and the observation text for the model.

        A step's calls execute concurrently. A `pending` result suspends the run,
        and this method is called again for the same action when the run resumes.
        """


class LoopObserver:
    """Callbacks for the loop's events. This base class ignores them."""

    def on_request(self, selection: ToolSelection) -> TextCallback | None:
        """Called before each model request. Return a callback to receive the reply as a stream."""
        return None

    def on_reply(self, step: Step) -> None:
        """Called after the model replies and before any of the step's calls starts."""

    def on_call_result(self, step: Step, index: int) -> None:
        """Called when `step.actions[index]` has a result."""

    def on_step_end(self, step: Step) -> None:
        """Called when every call in `step` has finished or is pending approval."""


@dataclass
class ReactLoop:
    """Appends steps to `transcript` until the run ends or needs approval."""

    transcript: Transcript
    model: ReplyGenerator
    tool_provider: ToolProvider
    variant: Variant = field(default_factory=lambda: BASE)
    options: RunOptions = field(default_factory=RunOptions)
    observer: LoopObserver = field(default_factory=LoopObserver)
    selection_cache: ToolSelectionCache = field(default_factory=ToolSelectionCache)
    pinned_tools: tuple[str, ...] = ()
    """Names of tools that are sent to the model even if the `top_k` search omits them."""
    model_error: ModelError | ProviderError | None = field(default=None, init=False)
    """The exception that ended the run, if a model request failed."""
    _top_k_cache: tuple[ToolSelection, ToolSelection] | None = field(default=None, init=False)

    async def run_steps(self) -> None:
        """Continue from the last step until the run ends or needs approval. Set `transcript.status`."""
        transcript = self.transcript
        transcript.status, transcript.error = "running", None
        try:
            while (final_state := await self._finish_step()) is None:
                await self._request_step()
        except (ModelError, ProviderError) as error:
            self.model_error, transcript.status, transcript.error = error, "provider_error", str(error)
        else:
            transcript.status, transcript.error = final_state

    async def _finish_step(self) -> tuple[RunStatus, str | None] | None:
        """Execute the last step's open calls. Return `(status, error)` if the run stops, else `None`."""
        if not self.transcript.steps:
            return None
        step = self.transcript.steps[-1]
        await self._execute_open_calls(step)
        if step.kind == "answer":
            return "answered", None
        if any(action.observation is None for action in step.actions):
            return "waiting", None
        if loop_detection.is_stuck(step):
            return "max_steps", f"The model kept repeating its call to {step.actions[0].name}."
        if step.number >= self.options.max_steps:
            return "max_steps", f"There was no answer after {format_count(step.number, 'step')} (max_steps)."
        return None

    async def _request_step(self) -> None:
        steps, tools = self.transcript.steps, self.tool_provider.get_tools()
        selection = await self._select_tools(tools)
        messages = self.variant.apply_system_prompt(self.transcript.build_messages())
        messages, tool_set = add_instructions(messages, selection.instructions), selection.tool_set
        if is_planning := self.options.plan and not steps:
            tool_listing = "\n".join(f"{tool.name}: {tool.description}" for tool in tool_set.tools.values())
            messages[-1] = {
                "role": "user",
                "content": _PLAN_PROMPT.format(query=self.transcript.query, tools=tool_listing),
            }
            tool_set = ToolSet(())

        on_text, started_at = self.observer.on_request(selection), time.time()
        reply = await self.model.generate_reply(
            Request(messages, tool_set, temperature=self.options.temperature), on_text
        )
        step = Step(
            number=steps[-1].number + 1 if steps else int(not is_planning),
            kind="plan" if is_planning else reply.kind,
            message=reply.message,
            offer=selection.hash,
            offered=len(selection.registered_names),
            started_at=started_at,
            model_ms=reply.seconds * 1000,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_tokens=reply.cached_tokens,
            cache_write_tokens=reply.cache_write_tokens,
            reasoning_tokens=reply.reasoning_tokens,
            cost=reply.cost,
            adjustments=reply.adjustments,
            thought=reply.thought,
            text=reply.text,
            problem="" if is_planning else reply.problem,
            repairs=reply.repairs,
        )
        steps.append(step)
        for call in () if is_planning else reply.calls:
            action = Action(
                call.id, call.name, selection.registered_names.get(call.name, call.name), call.arguments
            )
            step.actions.append(action)
            self._block_unsafe_call(action, step, tools.get(action.tool))
        self.observer.on_reply(step)

    async def _select_tools(self, tools: Mapping[str, Tool]) -> ToolSelection:
        selection, top_k = (
            self.selection_cache.get_selection(tools.values(), self.variant),
            self.options.top_k,
        )
        if top_k is None or len(tools) <= top_k:
            return selection
        if self._top_k_cache is None or self._top_k_cache[0] is not selection:
            self._top_k_cache = (
                selection,
                selection.select_subset(
                    [*await selection.search_tools(self.transcript.query, top_k), *self.pinned_tools]
                ),
            )
        return self._top_k_cache[1]

    def _block_unsafe_call(self, action: Action, step: Step, tool: Tool | None) -> None:
        """Set `action.observation` to skip a call in a malformed reply, or an unsafe repeated call."""
        previous = loop_detection.find_previous_call(action, self.transcript.steps)
        if step.problem:
            action.observation = f"No call in this reply was run. {step.problem}"
        elif previous and loop_detection.must_skip_repeat(
            previous, is_read_only=tool is None or tool.settings.read_only
        ):
            action.observation, action.repeats = loop_detection.REPEAT_SKIPPED_NOTICE, previous.repeats + 1

    async def _execute_open_calls(self, step: Step) -> None:
        open_indexes = [index for index, action in enumerate(step.actions) if action.observation is None]
        if not open_indexes:
            return
        if len(open_indexes) == 1:
            await self._execute_action(step, open_indexes[0])
        else:
            # An exception in one call must not cancel another whose side effect is incomplete.
            coroutines = (self._execute_action(step, index) for index in open_indexes)
            for error in filter(None, await asyncio.gather(*coroutines, return_exceptions=True)):
                raise error
        self.observer.on_step_end(step)

    async def _execute_action(self, step: Step, index: int) -> None:
        action = step.actions[index]
        action.result, text = await self.tool_provider.execute_call(step, index)
        if action.result.status != "pending":
            action.observation = (
                (text or '""') if action.result.ok else await self._format_error(action, text)
            )
            previous = loop_detection.find_previous_call(action, self.transcript.steps)
            if previous and loop_detection.has_same_outcome(previous, action):
                action.observation += f"\n{loop_detection.SAME_OUTCOME_NOTICE}"
                action.repeats = previous.repeats + 1
        self.observer.on_call_result(step, index)

    async def _format_error(self, action: Action, text: str) -> str:
        """Return the error `text` with the variant's tool name in place of the registered name."""
        tools = self.tool_provider.get_tools()
        if action.tool not in tools and action.result and action.result.status == "invalid":
            selection = await self._select_tools(tools)
            return f"Error: {format_unknown_name('tool', action.name, selection.tool_set.tools)}"
        if action.name == action.tool:
            return text
        return replace_tool_name(text, action.tool, action.name)
