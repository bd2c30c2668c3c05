"""Protocol-independent request and reply types, and the `Driver` interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from reachlab.core.case import Message
from reachlab.core.tool import Tool


class ToolSet:
    """The ordered tool definitions that a model receives, with overrides applied.

    Many requests share one tool set, so values derived from it are cached.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = {tool.name: _fill_description(tool) for tool in tools}
        self._cache: dict[Callable[[ToolSet], Any], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle only the definitions, never a tool's code or credentials.
        definitions = [
            Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.input_schema,
                strict=tool.strict,
            )
            for tool in self.tools.values()
        ]
        return ToolSet, (definitions,)

    def compute_cached[T](self, function: Callable[[ToolSet], T]) -> T:
        """Return `function(self)`, computed once for each `function`."""
        if function not in self._cache:
            self._cache[function] = function(self)
        value: T = self._cache[function]
        return value


def _fill_description(tool: Tool) -> Tool:
    description = tool.model_description
    return tool if description == tool.description else tool.model_copy(update={"description": description})


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a model."""

    messages: Sequence[Message]
    """The history in OpenAI's native format. The text protocol translates it."""
    tool_set: ToolSet
    name_only: bool = False
    """Whether only the first tool's name is needed, so that the backend may stop generating after it."""
    temperature: float = 0.0
    max_tokens: int | None = None
    json_schema: dict[str, Any] | None = None
    """The JSON Schema that the answer should match. It applies only if `tool_set` is empty."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call that a model requested."""

    id: str
    """Unique in the conversation, and the same as in the reply's `message`."""
    name: str
    """The name in the tool set, or the model's raw text if no tool matches."""
    arguments: dict[str, Any] | None
    """`None` if they could not be parsed, or the request was `name_only`."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A parsed model reply. No call in a `malformed` reply may be executed."""

    kind: Literal["calls", "answer", "malformed"]
    message: Message
    """The assistant's message for the history, in native format, with unknown fields kept."""
    calls: tuple[ToolCall, ...] = ()
    """Every call in `message`. Each needs a tool result message, even in a malformed reply."""
    text: str = ""
    thought: str = ""
    problem: str = ""
    """Why the reply is malformed. This text is sent back to the model."""
    repairs: tuple[str, ...] = field(default=())
    """The deviations from the wire format that the parser repaired."""
    input_tokens: int | None = None
    """All input tokens, including `cached_tokens` and `cache_write_tokens`."""
    output_tokens: int | None = None
    """All output tokens, including `reasoning_tokens`."""
    seconds: float = 0.0
    """The duration of the successful attempt, excluding queueing and backoff."""
    model: str | None = None
    """The model that the server reported, which for an alias is its snapshot."""
    cached_tokens: int | None = None
    """The input tokens read from the provider's prompt cache. A count is `None` if it was not reported."""
    cache_write_tokens: int | None = None
    """The input tokens written to the provider's prompt cache."""
    reasoning_tokens: int | None = None
    """The output tokens spent on reasoning."""
    adjustments: tuple[str, ...] = ()
    """The settings that were dropped or switched because the server rejected them."""
    cost: float | None = None
    """In US dollars, or `None` if unknown. `Model` sets it."""


TextCallback = Callable[[str], None]


class Driver(Protocol):
    """Generates a `Model`'s replies. Its coroutines run on the background loop."""

    concurrency: int
    """The maximum useful number of concurrent requests."""

    async def get_identity(self) -> str:
        """Return the endpoint and model name, or the model file's hash. It is part of the trial cache key."""

    def build_body(self, request: Request, as_sent: bool = False) -> bytes:
        """Serialize `request` as JSON. Only `as_sent` applies the adjustments made so far."""

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        """Send `request`, streaming its text to `on_text`. Raises `ModelError` or `ProviderError`."""
