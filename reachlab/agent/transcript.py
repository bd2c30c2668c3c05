"""The steps of a run so far: all the state that the loop needs to resume.

`Step` and `Action` are stored as JSON by field name, so renaming a field needs a migration.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from reachlab.core.case import Message
from reachlab.core.result import Result

RunStatus = Literal["running", "answered", "waiting", "max_steps", "provider_error", "cancelled"]

_INTERRUPTED_OBSERVATION = "The run was stopped before this call ended. It may or may not have taken effect."


@dataclass(slots=True)
class Action:
    """One tool call that the model requested."""

    id: str
    name: str
    """The tool name that the model used, which a variant may have changed."""
    tool: str
    """The tool's registered name."""
    arguments: dict[str, Any] | None
    result: Result | None = None
    """`None` until the call is executed, and permanently if the loop skipped it."""
    observation: str | None = None
    """The text that is sent back to the model. `None` while the call is unfinished."""
    repeats: int = 0
    """The number of consecutive earlier steps that made the same call with no new outcome."""
    large: bool = False
    """Whether the model received only a preview of the result."""
    concealed: bool = False
    """Whether secrets were redacted from `arguments`, which therefore must not be executed."""
    progress: str = ""
    """The last chunk that the tool streamed."""


@dataclass(slots=True)
class Step:
    """One model reply and the outcomes of its calls. A plan has `number` 0."""

    number: int
    kind: Literal["plan", "calls", "answer", "malformed"]
    message: Message
    offer: str
    """The content hash of the tool list that was sent to the model."""
    offered: int
    """The number of tools in that list."""
    started_at: float
    model_ms: float
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    """In US dollars, or `None` if the price or the token counts are unknown."""
    adjustments: tuple[str, ...] = ()
    """The settings that were dropped or switched because the server rejected them."""
    thought: str = ""
    text: str = ""
    problem: str = ""
    repairs: tuple[str, ...] = ()
    actions: list[Action] = field(default_factory=list)

    def build_messages(self) -> list[Message]:
        """Return the assistant message, followed by one tool message for each of its calls."""
        if self.kind == "plan":
            return []
        if self.problem and not self.actions:
            # Some servers reject a message with empty content.
            assistant_message = {**self.message, "content": self.message.get("content") or "…"}
            return [assistant_message, {"role": "user", "content": self.problem}]
        tool_messages = (
            {
                "role": "tool",
                "tool_call_id": action.id,
                "content": action.observation or _INTERRUPTED_OBSERVATION,
            }
            for action in self.actions
        )
        return [self.message, *tool_messages]


@dataclass(slots=True)
class Transcript:
    """One query and its steps."""

    query: str
    prefix_messages: list[Message] = field(default_factory=list)
    """The messages before the query: the system prompt, examples and earlier turns."""
    steps: list[Step] = field(default_factory=list)
    status: RunStatus = "running"
    error: str | None = None
    """The reason that the run ended without an answer."""

    @property
    def actions(self) -> list[Action]:
        """Every tool call that the model requested, in order."""
        return [action for step in self.steps for action in step.actions]

    def build_messages(self, before: int | None = None) -> list[Message]:
        """Return the conversation in OpenAI's format, up to step number `before` if given."""
        steps = [step for step in self.steps if before is None or step.number < before]
        request = self.query
        if steps and steps[0].kind == "plan" and steps[0].text:
            # Append the plan to the query: as an assistant message it would read as the final answer.
            request += f"\n\nCarry out this plan, and change it if a result calls for that:\n{steps[0].text}"
        step_messages = (message for step in steps for message in step.build_messages())
        return [*self.prefix_messages, {"role": "user", "content": request}, *step_messages]
