"""A test case: a request, and the tool calls that are expected for it."""

from collections.abc import Container
from typing import Any

from pydantic import Field, field_validator

from reachlab.core.argument_matchers import validate_matchers
from reachlab.core.record import REJECT_SURROGATES, Record
from reachlab.core.tool import Tool

Message = dict[str, Any]
"""A chat message in OpenAI's format."""
NO_CALL_LABEL = "none"


class Case(Record):
    """A labelled request. If `expected` is empty, the correct reply calls no tool.

    >>> Case(query="Will it rain?", expected=("get_weather",)).conversation
    [{'role': 'user', 'content': 'Will it rain?'}]
    """

    model_config = REJECT_SURROGATES

    query: str
    """The request text. If `messages` is set, the text of its last user message."""
    expected: tuple[str, ...]
    """One label for each expected call: a tool's name, or alternatives such as `a|b` or `a|none`."""
    messages: tuple[Message, ...] = Field(default=(), repr=False)
    """The full conversation, including the request. Empty if it consists of `query` alone."""
    arguments: tuple[dict[str, Any] | None, ...] = Field(default=(), repr=False)
    """The expected arguments of each call, in the order of `expected`.

    At any depth, `{"$any": [a, b]}` accepts either value, and `"$optional": true` allows omitting it.
    `{"$pattern": regex}` matches a string, and `{"$approx": 9.8, "$tolerance": 0.1}` a number.
    """
    group: str | None = None
    """Paraphrases share a group, and count as one sampling unit."""
    tools: tuple[Tool, ...] | None = Field(default=None, repr=False)
    """The tools available to the model for this case. `None` means the lab's tools."""
    ordered: bool = Field(default=False, repr=False)
    """Whether the expected calls must occur in order, in a multi-step run."""
    forbidden: tuple[str, ...] = Field(default=(), repr=False)
    """Tools that a multi-step run must not attempt to call."""
    canned: dict[str, Any] | list[dict[str, Any]] | None = Field(default=None, repr=False)
    """Mock tool results for a multi-step run."""
    must_pass: bool = Field(default=False, repr=False)
    """Whether one incorrect trial of this case fails the CI gate."""
    id: str | None = None
    place: str = Field(default="", repr=False)
    """The source location, for error messages: `cases.csv, row 14`."""

    @field_validator("expected")
    @classmethod
    def _check_alternatives(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(labels) > 1 and any("|" in label and NO_CALL_LABEL in label.split("|") for label in labels):
            raise ValueError("none can be an alternative only if one call is expected. Remove it")
        return labels

    @field_validator("arguments")
    @classmethod
    def _check_matchers(cls, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        validate_matchers(arguments)
        return arguments

    @property
    def conversation(self) -> list[Message]:
        """The messages that a model is sent."""
        return list(self.messages) or [{"role": "user", "content": self.query}]

    @property
    def allows_no_call(self) -> bool:
        """Whether a reply without a call is correct."""
        return all("|" in label and NO_CALL_LABEL in label.split("|") for label in self.expected)

    def list_expected_tools(self, tool_names: Container[str] = ()) -> list[str]:
        """Return every tool that `expected` names. `tool_names` is as for `split_label`."""
        return [name for label in self.expected for name in split_label(label, tool_names)]


def split_label(label: str, tool_names: Container[str] = ()) -> tuple[str, ...]:
    """Return the tools that `label` accepts. A label in `tool_names` is one tool, even if it contains `|`.

    >>> split_label("create_issue|issue_write|none")
    ('create_issue', 'issue_write')
    """
    if "|" not in label or label in tool_names:
        return (label,)
    return tuple(name for name in label.split("|") if name != NO_CALL_LABEL)
