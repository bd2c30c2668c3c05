"""Run a multi-step trial on written or recorded mock results, so that no tool executes."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reachlab.agent.loop import ReactLoop
from reachlab.agent.options import ExampleCall, RunOptions
from reachlab.agent.transcript import Step, Transcript
from reachlab.core.argument_matchers import validate_matchers
from reachlab.core.content_blocks import format_model_text
from reachlab.core.errors import InputError
from reachlab.core.jsonable import to_json
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.argument_matching import matches_expected
from reachlab.experiments.comparison.dispatch import summarize_usage
from reachlab.gateway.checks.schema import SchemaValidator
from reachlab.models.backend import Reply, Request, TextCallback, ToolSet
from reachlab.models.model import Model
from reachlab.store.trials import SNAPSHOT_SEPARATOR, TrialReply

MockResults = dict[str, list[tuple[dict[str, Any], Any]]]
"""For each tool, `(arguments, result)` pairs. The first pair whose arguments match is used."""


def parse_mock_results(results: Any, location: str) -> MockResults:
    """Parse a mapping from tool name to result, or a list of `{tool, arguments, result}`."""
    if isinstance(results, Mapping):
        results = [{"tool": tool, "result": result} for tool, result in results.items()]
    if not isinstance(results, Sequence) or isinstance(results, str):
        raise InputError(
            f"{location}: expected a mapping from tool name to result,"
            f" or a list of {{tool, arguments, result}}."
        )
    mock_results = defaultdict(list)
    for entry in results:
        call = ExampleCall.parse_fields(entry, location)
        try:
            validate_matchers(call.arguments)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        mock_results[call.tool].append((call.arguments, to_json(call.result)[0]))
    return dict(mock_results)


class _ReplyRecorder:
    """Forwards a run's requests to `model`, and collects the replies."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.replies: list[Reply] = []

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        reply = await self._model.generate_reply(request, on_text)
        self.replies.append(reply)
        return reply


@dataclass(frozen=True)
class MultiStepJob:
    """A trial that runs until the model's final answer. Tool names are those sent to the model."""

    request: Request
    mock_results: MockResults
    max_steps: int

    async def fetch_reply(self, model: Model) -> TrialReply:
        """Run the loop, and return all its calls. A call that failed validation has `None` arguments."""
        *history, last_message = self.request.messages
        transcript = Transcript(last_message["content"], history)
        recorder = _ReplyRecorder(model)
        loop = ReactLoop(transcript, recorder, self, options=RunOptions(max_steps=self.max_steps))
        await loop.run_steps()
        if loop.model_error:
            raise loop.model_error
        return TrialReply(
            time.time(),
            "answer" if transcript.status == "answered" else "unfinished",
            [
                (
                    action.name,
                    action.arguments if action.result and action.result.status != "invalid" else None,
                )
                for action in transcript.actions
            ],
            transcript.error or transcript.steps[-1].text,
            ", ".join(repair for step in transcript.steps for repair in step.repairs),
            sum(step.input_tokens or 0 for step in transcript.steps) or None,
            sum(step.output_tokens or 0 for step in transcript.steps) or None,
            sum(step.model_ms for step in transcript.steps) / 1000,
            SNAPSHOT_SEPARATOR.join(sorted({reply.model for reply in recorder.replies if reply.model}))
            or None,
            **summarize_usage(recorder.replies),
        )

    def get_tools(self) -> Mapping[str, Tool]:
        """Return the tools that the model may call."""
        return self.request.tool_set.tools

    async def execute_call(self, step: Step, index: int) -> tuple[Result, str]:
        """Validate the arguments as the gateway would, and look up the mock result."""
        name, arguments = step.actions[index].name, step.actions[index].arguments
        if name not in self.get_tools():
            return Result("invalid", name, arguments), "Error: no such tool."
        schema = self.request.tool_set.compute_cached(_compile_schemas)[name]
        if not schema.is_valid(arguments):
            return Result("invalid", name, arguments), f"Error: {schema.build_error(arguments, arguments)}"
        for expected, value in self.mock_results.get(name, []):
            if matches_expected(expected, arguments, self.get_tools()[name].input_schema):
                text = to_json(value)[1]
                return Result("ok", name, arguments, value, encoded=text), format_model_text(text)
        return Result("error", name, arguments), "Error: nothing was found for these arguments."


def _compile_schemas(tool_set: ToolSet) -> dict[str, SchemaValidator]:
    return {name: SchemaValidator(tool) for name, tool in tool_set.tools.items()}
