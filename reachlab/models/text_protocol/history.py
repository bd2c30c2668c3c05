"""Convert a conversation in native format to plain text turns, which any chat template supports."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reachlab.core.case import Message
from reachlab.core.errors import RequestError
from reachlab.models.backend import Request, ToolSet

Call = tuple[str, str]
"""A tool's name, and its arguments as JSON."""

_SPECIAL_TOKEN = re.compile(
    r"<(?=[|｜]|\w+\|>|/?s>|(?:start|end)_of_turn>|[be]os>|</?SYS>>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\])"
)


@dataclass(frozen=True, eq=False)
class Dialect:
    """The functions that format tools, calls and results as text."""

    format_instructions: Callable[[ToolSet], str]
    format_assistant_turn: Callable[[str, list[Call], ToolSet], str]
    format_user_turn: Callable[[str], str]
    format_result: Callable[[str], str]

    def build_system_prompt(self, tool_set: ToolSet) -> str:
        return escape_special_tokens(self.format_instructions(tool_set))


def flatten_messages(request: Request, dialect: Dialect) -> list[Message]:
    """Return the messages with at most one system prompt and alternating roles, as chat templates require."""
    tool_set = request.tool_set
    system_texts: list[str] = []
    turns: list[Message] = []
    for message in request.messages:
        role, text = message["role"], _extract_text(message.get("content"))
        if role in ("system", "developer"):
            system_texts.append(escape_special_tokens(text))
            continue
        if role == "assistant":
            text = dialect.format_assistant_turn(
                text, [_serialize_call(call) for call in message.get("tool_calls") or ()], tool_set
            )
        elif role != "user":
            role, text = "user", dialect.format_result(text)
        elif tool_set.tools:
            text = dialect.format_user_turn(text)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n{escape_special_tokens(text)}"
        else:
            turns.append({"role": role, "content": escape_special_tokens(text)})
    if tool_set.tools:
        # The tools come first, so that they stay in the model's cache when only the user's prompt differs.
        system_texts.insert(0, tool_set.compute_cached(dialect.build_system_prompt))
    elif request.json_schema:
        system_texts.append(
            escape_special_tokens(
                f"Reply with JSON that fits this schema: {format_json(request.json_schema)}"
            )
        )
    return [{"role": "system", "content": "\n\n".join(system_texts)}, *turns] if system_texts else turns


def escape_special_tokens(text: str, pattern: re.Pattern[str] = _SPECIAL_TOKEN) -> str:
    """Insert a zero-width space after each match of `pattern`, by default the start of a special token."""
    return pattern.sub("\\g<0>\u200b", text)


def format_json(value: Any) -> str:
    """Serialize `value` as is usual in training data: with spaces, and with non-ASCII text unescaped."""
    return json.dumps(value, ensure_ascii=False)


def _serialize_call(call: Message) -> Call:
    arguments = call["function"].get("arguments") or "{}"
    return call["function"]["name"], arguments if isinstance(arguments, str) else format_json(arguments)


def _extract_text(content: Any) -> str:
    if not isinstance(content, list):
        return content or ""
    for part in content:
        if "text" not in part:
            raise RequestError(
                f"A message has a part of type {part.get('type')!r}, but this model accepts only text."
            )
    return "\n".join(part["text"] for part in content)
