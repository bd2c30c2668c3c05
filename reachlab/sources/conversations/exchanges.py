"""Find the messages, tools and reply in the request and response bodies of each provider and framework."""

import re
from collections import Counter
from typing import Any

from reachlab.core.case import Message
from reachlab.core.errors import InputError
from reachlab.sources.conversations.conversation import Omission
from reachlab.sources.conversations.messages import is_message, normalize_messages
from reachlab.sources.conversations.parts import is_known_part
from reachlab.sources.conversations.values import (
    Fields,
    decode_complete_json,
    decode_json_text,
    find_first_value,
    format_keys,
    parse_object,
)

MESSAGE_LIST_KEYS = ("messages", "contents", "input", "prompt")
_SYSTEM_KEYS = ("instructions", "system", "system_instruction", "systemInstruction")
_FINISH_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason")
_CALL_REASONS = {"tool_calls", "tool_call", "tool_use", "function_call"}
_FILTER_REASONS = {"content_filter", "content_filtered", "safety", "prohibited_content", "blocklist"}
_CALL_IN_REPR = re.compile(r"""(tool_calls|function_call)['"]?[=:] ?[\[{A-Z]|type['"]?[=:] ?['"]tool_use""")


def read_request(value: Any) -> dict[str, Any]:
    """Return a logged model input as a request body. It may be a body, a list of messages or a prompt."""
    match value := decode_complete_json(value, "the request"):
        case None:
            return {}
        case {"args": list(arguments), "kwargs": dict(keywords)}:  # The input of a decorated function.
            if arguments and keywords.keys().isdisjoint(MESSAGE_LIST_KEYS):
                return read_request(arguments[0]) | keywords
            return read_request(keywords)
        case dict() if not value.keys().isdisjoint(MESSAGE_LIST_KEYS):
            return value
    return {"input": value}


def read_history(request: Fields, omissions: Counter[Omission] | None = None) -> tuple[list[Message], Any]:
    """Return the messages of `request`, including its system prompt, and its unparsed tool definitions."""
    config = parse_object(find_first_value(("config", "toolConfig"), request))
    tools = find_first_value(("tools", "functions"), request, config)
    entries = _get_message_entries(request)
    if definitions := [entry["content"] for entry in entries if _is_definition_message(entry)]:
        entries, tools = [entry for entry in entries if not _is_definition_message(entry)], definitions
    messages = normalize_messages(entries, omissions)
    system = find_first_value(_SYSTEM_KEYS, request, config)
    if system and not (isinstance(system, str) and messages[:1] == [{"role": "system", "content": system}]):
        content = system["parts"] if isinstance(system, dict) and "parts" in system else system
        messages = normalize_messages([{"role": "system", "content": content}]) + messages
    return messages, tools


def read_reply(response: Any, omissions: Counter[Omission]) -> list[Message]:
    """Return the messages in a decoded `response`. Raise `InputError` if its format is unknown."""
    messages = normalize_messages(_get_reply_entries(response, omissions), omissions)
    check_finish_reason(get_finish_reason(response), messages)
    return messages


def get_finish_reason(response: Any) -> Any:
    """Return the reason that the reply in `response` ended, or `None`."""
    match response:
        case {"incomplete_details": {"reason": reason}}:
            return reason
        case {"promptFeedback": {"blockReason": str()}} | {"prompt_feedback": {"block_reason": str()}}:
            return "content_filter"
        case {"choices": [dict(fields), *_]} | {"candidates": [dict(fields), *_]} | [*_, dict(fields)]:
            return find_first_value(_FINISH_REASON_KEYS, fields)
        case dict():
            return find_first_value(_FINISH_REASON_KEYS, response)
    return None


def is_content_filtered(finish_reason: Any) -> bool:
    """Return whether a content filter ended the reply, which then shows no tool selection."""
    return _normalize_reason(finish_reason) in _FILTER_REASONS


def check_finish_reason(finish_reason: Any, reply: list[Message]) -> None:
    """Raise `InputError` if `finish_reason` reports a tool call that `reply` lacks."""
    if _normalize_reason(finish_reason) in _CALL_REASONS and not any("tool_calls" in m for m in reply):
        raise InputError(
            f"the reply's finish reason is {finish_reason!r}, but it has no tool call in a known format. "
            "Log the complete reply."
        )


def join_exchange(history: list[Message], reply: list[Message]) -> list[Message]:
    """Append `reply` to `history`. An agent's output may repeat its input, as LangGraph's state does."""
    if reply and reply[0]["role"] in ("system", "developer"):
        return reply
    if reply and reply[0]["role"] == "user":
        return [message for message in history if message["role"] in ("system", "developer")] + reply
    return history + reply


def _normalize_reason(finish_reason: Any) -> str:
    return str(finish_reason).lower().replace("-", "_")


def _get_message_entries(request: Fields) -> list[Any]:
    value = find_first_value(MESSAGE_LIST_KEYS, request)
    match decoded := decode_complete_json(value, "the message list"):
        case None:
            return []
        case [[dict(), *_] as batch]:  # LangChain passes a batch of one conversation.
            return list(batch)
        case [_, *_] if "messages" not in request and all(map(_is_bare_part, decoded)):
            return [{"role": "user", "content": decoded}]
        case list():
            return decoded
        case dict() if is_message(decoded) or "parts" in decoded:
            return [decoded]
    if request.get("messages"):
        raise InputError(f"the messages should be a list, not {decoded!r:.60}.")
    return [{"role": "user", "content": decoded}]


def _is_bare_part(value: Any) -> bool:
    if isinstance(value, str):
        return isinstance(decode_json_text(value), str)
    # A Responses API item has a `call_id`, or the type `reasoning`.
    return (
        isinstance(value, dict)
        and value.keys().isdisjoint(("role", "call_id"))
        and value.get("type") != "reasoning"
        and is_known_part(value)
    )


def _is_definition_message(entry: Any) -> bool:
    """Return whether `entry` is a tool definition, which Langfuse's LangChain handler logs as a message."""
    match entry:
        case {"role": "tool", "content": dict(content)} if len(entry) == 2:
            return "function" in content or "name" in content or "type" in content
    return False


def _get_reply_entries(response: Any, omissions: Counter[Omission]) -> list[Any]:
    match response:
        case {"choices": [{"message": dict(message)}, *extra_choices]} | {
            "candidates": [{"content": dict(message)}, *extra_choices]
        }:
            omissions[Omission.EXTRA_CHOICES] += len(extra_choices)
            return [{"content": None, **message, "role": "assistant"}]
        case {"generations": [[dict(generation), *extra_choices]]}:
            omissions[Omission.EXTRA_CHOICES] += len(extra_choices)
            return [generation.get("message") or {"role": "assistant", "content": generation.get("text")}]
        case {"message": dict(message)} | {"output": {"message": dict(message)}}:
            return [message if is_message(message) else {**message, "role": "assistant"}]
        case {"output": [_, *_] as entries} | {"messages": [_, *_] as entries}:
            return _get_reply_entries(entries, omissions)
        case dict() if is_message(response) or "call_id" in response:
            return [response]
        case dict() if not response.keys().isdisjoint(("tool_calls", "toolCalls", "function_call", "parts")):
            return [{**response, "role": "assistant"}]
        case dict() if is_known_part(response):
            return [{"role": "assistant", "content": [response]}]
        case dict() if "content" in response:
            return [{**response, "role": "assistant"}]
        case [_, *_] if all(map(_is_bare_part, response)) or _has_only_parts(response):
            return [{"role": "assistant", "content": response}]
        case [_, *_]:
            return list(response)
        case str() if not _CALL_IN_REPR.search(response):
            return [{"role": "assistant", "content": response}]
    found = format_keys(response) if isinstance(response, dict) else f"{response!r:.60}"
    raise InputError(
        f"the response has no 'choices' with a 'message', and no other known form of reply, but {found}. "
        "Log the complete reply as JSON, not chunks."
    )


def _has_only_parts(entries: list[Any]) -> bool:
    """Return whether `entries` are content parts that include reasoning, and not Responses API items."""
    return any(map(_is_bare_part, entries)) and all(
        is_known_part(entry) and "role" not in entry and "call_id" not in entry for entry in entries
    )
