"""Redact known secrets and credential fields in imported messages."""

import json
from typing import Any

from reachlab.core.case import Message
from reachlab.core.credentials import MIN_INFERRED_SECRET_LENGTH, is_ordinary_word
from reachlab.core.jsonable import dump_json
from reachlab.gateway.redaction.credential_fields import NAME_BASED_FINDER
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.sources.conversations.conversation import Conversation


class MessageRedactor:
    """Scans each message object once. The cache key is its `id`, so the caller must keep it alive."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._scanned_messages: dict[int, tuple[Message, tuple[str, ...]]] = {}

    def list_secrets(self, conversation: Conversation) -> tuple[str, ...]:
        """Return the credentials in tool calls and results, which other messages often repeat."""
        return tuple({value for message in conversation.messages for value in self._scan_message(message)[1]})

    def redact_message(self, message: Message, secret_values: tuple[str, ...]) -> Message:
        """Return `message` without its credential fields, known secrets and `secret_values`."""
        message, _ = self._scan_message(message)
        content = message["content"]
        text = content if isinstance(content, str) else None
        redacted = message | {"content": content and self._secrets.redact_value(content, secret_values, text)}
        if "tool_calls" in message:
            redacted["tool_calls"] = [
                _replace_arguments(
                    call, self._secrets.redact_text(call["function"]["arguments"], secret_values)
                )
                for call in message["tool_calls"]
            ]
        return redacted

    def redact_text(self, text: str, secret_values: tuple[str, ...]) -> str:
        """Like `redact_message`, for text that may be JSON."""
        return self._secrets.redact_text(_redact_json(text)[0], secret_values)

    def _scan_message(self, message: Message) -> tuple[Message, tuple[str, ...]]:
        """Return `message` with its credential fields redacted, and their values."""
        if message["role"] != "tool" and "tool_calls" not in message:
            return message, ()
        if id(message) not in self._scanned_messages:
            self._scanned_messages[id(message)] = _redact_fields(message)
        return self._scanned_messages[id(message)]


def _redact_fields(message: Message) -> tuple[Message, tuple[str, ...]]:
    if calls := message.get("tool_calls"):
        texts, value_lists = zip(
            *(_redact_json(call["function"]["arguments"]) for call in calls), strict=True
        )
        if values := tuple(value for value_list in value_lists for value in value_list):
            return message | {"tool_calls": list(map(_replace_arguments, calls, texts, strict=True))}, values
    elif isinstance(message["content"], str):
        text, values = _redact_json(message["content"])
        if values:
            return message | {"content": text}, tuple(filter(_is_distinctive, values))
    return message, ()


def _is_distinctive(value: str) -> bool:
    return len(value) >= MIN_INFERRED_SECRET_LENGTH and not is_ordinary_word(value)


def _replace_arguments(call: Message, arguments: str) -> Message:
    return call | {"function": call["function"] | {"arguments": arguments}}


def _redact_json(text: str) -> tuple[str, tuple[str, ...]]:
    """Return `text` with credentials redacted, and the credential values. `text` may be invalid JSON."""
    redacted: Any
    try:
        redacted, values = NAME_BASED_FINDER.extract_secrets(json.loads(text), text)
        redacted = dump_json(redacted) if values else text
    except ValueError, RecursionError:
        redacted, values = NAME_BASED_FINDER.extract_secrets(text, text)
    return (redacted, values) if values else (text, ())
