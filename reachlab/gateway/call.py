"""A request to the gateway, and the error that ends it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.result import Status

OWNER = "owner"
"""The agent name of the notebook's user, who needs no grant."""
_MAX_NAME_CHARACTERS = 256


@dataclass(slots=True)
class Call:
    """A request to call a tool: the caller, the arguments and the metadata for the log."""

    tool: str
    arguments: Any
    agent: str = OWNER
    request_id: str | None = None
    version: str | None = None
    conversation: str | None = None
    emit: Callable[[Any], None] | None = None
    """Callback for each chunk of streamed output. It may be called on any thread."""
    by_model: bool = False
    """A model's call needs approval even when it acts as the owner."""
    model: str | None = None
    run: str | None = None
    step: int | None = None
    tool_call_id: str | None = None
    """The id that the model gave the call."""
    variant: str | None = None
    request: str | None = None
    reasoning: str | None = None
    model_ms: float | None = None
    load_test: str | None = None
    """The load test's id. It excludes the call from traffic analysis and disables the fallback."""
    saw_redaction: bool = False
    """Whether the caller's prompt had text redacted, so that a marker in the arguments may stand for it."""

    @property
    def is_by_owner(self) -> bool:
        """Whether the caller is the user's own code, as opposed to an agent or a model."""
        return self.agent == OWNER and not self.by_model


class CallError(Exception):
    """Ends a call with a `status` other than `ok`. `cause` is a short identifier that the log stores."""

    def __init__(
        self,
        status: Status,
        cause: str,
        message: str,
        *,
        field: str | None = None,
        retry_after: float | None = None,
        limit_rate: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause
        self.field = field
        self.retry_after = retry_after
        self.limit_rate = limit_rate


def validate_name(parameter: str, name: object) -> None:
    """Raise `InputError` if `name`, the value of `parameter`, cannot be logged."""
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARACTERS and name.isprintable()):
        raise InputError(
            f"{parameter} must be a string of 1 to {_MAX_NAME_CHARACTERS} printable characters, "
            f"not {ascii(name)[:80]}."
        )


def validate_call_names(call: Call) -> None:
    """Raise `InputError` if `tool`, `agent`, `request_id` or `conversation` cannot be logged."""
    if not isinstance(call.tool, str):
        raise InputError(f"The tool name must be a string, not {type(call.tool).__name__}.")
    validate_name("agent", call.agent)
    if call.request_id is not None:
        validate_name("request_id", call.request_id)
    if call.conversation is not None:
        validate_name("conversation", call.conversation)
