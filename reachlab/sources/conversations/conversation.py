"""The format-independent content of a log: conversations, timed operations, and what was skipped."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from reachlab.core.case import Message
from reachlab.core.tool import Tool


class Omission(StrEnum):
    """A kind of content that is understood, but is not imported or not in the log."""

    OTHER_SPANS = "other_spans"
    WITHOUT_MESSAGES = "without_messages"
    WITHOUT_REPLY = "without_reply"
    EXTRA_CHOICES = "extra_choices"
    BUILT_IN_CALLS = "built_in_calls"
    BUILT_IN_TOOLS = "built_in_tools"
    WITHOUT_SCHEMA = "without_schema"


@dataclass(slots=True)
class Conversation:
    """The messages of one record of a log, or of one model call in a trace."""

    messages: list[Message]
    tools: tuple[Tool, ...] | None = None
    model: str | None = None
    timestamp: float | None = None
    thread_id: str | None = None
    response_key: str | None = None
    """A digest that identifies the response, if the last message is a response to the others."""
    is_batch: bool = False
    agent: str | None = None
    repeated_indexes: tuple[int, ...] = ()
    """The indexes in `messages` of the replies that another `Conversation` has as its response."""


@dataclass(slots=True)
class Operation:
    """One timed model call or tool execution in a trace."""

    key: str
    tool: str | None
    """`None` for a model call."""
    model: str | None
    agent: str | None
    start_time: float | None
    duration_ms: float | None
    status: Literal["ok", "error", "timeout"]
    error: str | None
    conversation: Conversation | None = None
    """The conversation whose last message has the tool call that this operation executed."""
    call_index: int = 0


@dataclass
class ConversationLog:
    """The content of one or more log files."""

    conversations: list[Conversation] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    failed_count: int = 0
    """The number of requests that returned an error or were content-filtered."""
    omissions: Counter[Omission] = field(default_factory=Counter)
