"""The options of a run: step limit, system prompt and few-shot examples."""

from os import PathLike
from typing import Any

import orjson
from pydantic import Field, PositiveInt, field_validator, model_validator

from reachlab.core.case import Message
from reachlab.core.record import Record
from reachlab.core.variant import Variant


class ExampleCall(Record):
    """A tool call in a few-shot example, with its result."""

    tool: str = Field(min_length=1)
    arguments: dict[str, Any] = Field(default_factory=dict)
    result: Any


class Example(Record):
    """A few-shot example, which is sent to the model as an earlier turn."""

    query: str
    calls: tuple[ExampleCall, ...] = ()
    answer: str

    @model_validator(mode="before")
    @classmethod
    def _convert_run(cls, value: Any) -> Any:
        """Convert a `Run` to example fields, omitting its failed calls."""
        if not hasattr(value, "steps"):
            return value
        successful_actions = (
            action for step in value.steps for action in step.actions if action.result and action.result.ok
        )
        calls = [
            {"tool": action.tool, "arguments": action.result.arguments, "result": action.observation}
            for action in successful_actions
        ]
        return {"query": value.query, "calls": calls, "answer": value.answer}


class RunOptions(Record):
    """The keyword options of `lab.run` that configure the loop."""

    max_steps: PositiveInt = 10
    """The maximum number of model replies."""
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    """The sampling temperature."""
    system: str | None = None
    """A system prompt. A variant's own system prompt replaces it."""
    examples: tuple[Example, ...] = ()
    """Few-shot examples: answered runs, mappings, or a file of them."""
    plan: bool = False
    """Have the model write a plan before its first step."""
    top_k: PositiveInt | None = None
    """Send only this many tools that best match the request, and those that earlier turns used."""

    @field_validator("examples", mode="before")
    @classmethod
    def _load_examples_file(cls, value: Any) -> Any:
        from reachlab.sources.formats.documents import load_document
        from reachlab.sources.formats.files import fetch_file

        return load_document(fetch_file(value)).value if isinstance(value, str | PathLike) else value

    def build_prefix_messages(self, variant: Variant) -> list[Message]:
        """Return the system prompt and the examples as messages, using `variant`'s tool names."""
        messages: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        for example in self.examples:
            messages.append({"role": "user", "content": example.query})
            for call in example.calls:
                override = variant.tools.get(call.tool)
                function = {
                    "name": (override and override.name) or call.tool,
                    "arguments": _encode_json(call.arguments),
                }
                tool_call = {"id": f"e{len(messages):08}", "type": "function", "function": function}
                result = call.result if isinstance(call.result, str) else _encode_json(call.result)
                messages += [
                    {"role": "assistant", "content": None, "tool_calls": [tool_call]},
                    {"role": "tool", "tool_call_id": tool_call["id"], "content": result},
                ]
            messages.append({"role": "assistant", "content": example.answer})
        return messages


def _encode_json(value: Any) -> str:
    return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
