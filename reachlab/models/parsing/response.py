"""The reply parser for all backends. It repairs unambiguous deviations, and records each repair."""

from collections.abc import Collection, Sequence
from typing import Any

from reachlab.core.case import Message
from reachlab.core.errors import ProviderError
from reachlab.models.backend import Reply, ToolCall, ToolSet
from reachlab.models.errors import NonRetryableError
from reachlab.models.parsing.inline_tool_calls import extract_calls, parse_call_object
from reachlab.models.parsing.lenient_json import ParseError, parse_arguments
from reachlab.models.parsing.reasoning import split_reasoning
from reachlab.models.tool_names import resolve_tool_name

_TRUNCATION_REASONS = ("length", "max_tokens", "model_length")
_TOOL_CALL_REASONS = ("tool_calls", "function_call", "tool_use")
_FAILURE_REASONS = ("error", "abort", "insufficient_system_resource", "network_error")
_FILTER_REASONS = ("content_filter", "safety", "recitation", "prohibited_content", "sensitive")
_PARALLEL_WRAPPER = "multi_tool_use.parallel"
# These are rewritten, or are for replies only; servers require all other fields to be echoed.
_UNECHOED_FIELDS = ("role", "content", "tool_calls", "function_call", "refusal", "annotations", "index")
_CALL_FIELDS = ("id", "type", "index", "function", "name", "arguments", "parameters", "input")

CallEntry = dict[str, Any]
"""An item of `tool_calls`."""


def parse_message(
    message: Message, finish_reason: str | None, tool_set: ToolSet, history: Sequence[Message] = ()
) -> Reply:
    """Parse an assistant message. Raises `ProviderError` if the provider, not the model, failed.

    A call whose id is missing, repeated or used in `history` gets one built from its position.

    >>> text = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>'
    >>> reply = parse_message({"content": text}, "stop", ToolSet([rl.Tool(name="ping")]))
    >>> reply.kind, reply.calls[0].name, reply.repairs
    ('calls', 'ping', ('call written in the text',))
    """
    reason = str(finish_reason or "").lower()
    problem = "The tool call could not be read. Make it again." if "malformed" in reason else ""
    if reason in _FAILURE_REASONS:
        raise ProviderError(f"the provider aborted the reply (finish_reason {reason!r})")
    if reason.partition(":")[0] in _FILTER_REASONS:
        raise NonRetryableError(
            f"the provider's content filter withheld the reply (finish_reason {reason!r})"
        )

    repairs: list[str] = []
    thought, text = split_reasoning(message)
    content = message.get("content")
    entries = _extract_call_entries(message, repairs)
    if not entries and text and tool_set.tools:
        inline_repairs: list[str] = []
        try:
            inline_calls, text = extract_calls(text, tool_set, inline_repairs)
        except ParseError as error:
            inline_calls, problem = [], f"The tool call in the text could not be read: {error}."
        if inline_calls:
            repairs += ["call written in the text", *inline_repairs]
            entries = [
                {"function": {"name": name, "arguments": raw_arguments}}
                for name, raw_arguments in inline_calls
            ]
            content = text or None
    elif entries and not all(isinstance(_get_function(entry).get("arguments"), str) for entry in entries):
        repairs.append("arguments not a string")

    calls, history_calls = [], []
    seen_ids = {call.get("id") for previous in history for call in previous.get("tool_calls") or ()}
    for position, entry in enumerate(_expand_parallel_calls(entries, tool_set, repairs)):
        call_id = _assign_call_id(entry, f"c{len(history):04}{position:04}", seen_ids, repairs)
        name, arguments, arguments_json, call_problem = _parse_call(
            _get_function(entry), tool_set, reason in _TRUNCATION_REASONS, repairs
        )
        problem = problem or call_problem
        calls.append(ToolCall(call_id, name, arguments))
        function = {"name": name, "arguments": arguments_json}
        history_calls.append(
            {
                "id": call_id,
                "type": "function",
                "function": function,
                **_select_extra_fields(entry, _CALL_FIELDS),
            }
        )

    if not calls and not problem:
        if not text and isinstance(refusal := message.get("refusal"), str):
            content = text = refusal
        problem = _find_answer_problem(text, reason)
    if not isinstance(content, str):
        content = text or (None if calls else "")
    history_message = {
        "role": "assistant",
        "content": content,
        **_select_extra_fields(message, _UNECHOED_FIELDS),
    }
    if calls:
        history_message["tool_calls"] = history_calls
    kind: Any = "malformed" if problem else "calls" if calls else "answer"
    return Reply(kind, history_message, tuple(calls), text, thought, problem, tuple(dict.fromkeys(repairs)))


def _find_answer_problem(text: str, reason: str) -> str:
    if reason in _TRUNCATION_REASONS:
        return "The reply was cut off at the token limit. Reply more briefly."
    if text:
        return ""
    if reason in _TOOL_CALL_REASONS:
        raise ProviderError("the provider announced tool calls and sent none")
    return "The reply held neither a tool call nor an answer. Give one, outside your reasoning."


def _select_extra_fields(fields: dict[str, Any], known_keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in known_keys and value is not None}


def _extract_call_entries(message: Message, repairs: list[str]) -> list[CallEntry]:
    entries = message.get("tool_calls")
    if (
        not entries
        and isinstance(legacy_call := message.get("function_call"), dict)
        and any(legacy_call.values())
    ):
        repairs.append("legacy function_call")
        return [{"function": legacy_call}]
    if not entries and isinstance(parts := message.get("content"), list):
        entries = [part for part in parts if isinstance(part, dict) and part.get("type") == "tool_use"]
    if not entries:
        return []
    if not isinstance(entries, list):
        repairs.append("tool_calls not a list")
        entries = [entries]
    return [entry if isinstance(entry, dict) else {} for entry in entries if entry is not None]


def _get_function(entry: CallEntry) -> dict[str, Any]:
    function = entry.get("function")
    return function if isinstance(function, dict) else entry


def _expand_parallel_calls(
    entries: list[CallEntry], tool_set: ToolSet, repairs: list[str]
) -> list[CallEntry]:
    """Expand `multi_tool_use.parallel`, the wrapper that OpenAI's models use for parallel calls."""
    expanded: list[CallEntry] = []
    for entry in entries:
        function, inner_calls = _get_function(entry), []
        if function.get("name") == _PARALLEL_WRAPPER and _PARALLEL_WRAPPER not in tool_set.tools:
            try:
                uses = parse_arguments(function.get("arguments"), True, repairs)[0].get("tool_uses")
                inner_calls = [parse_call_object(use) for use in uses] if isinstance(uses, list) else []
            except ParseError:
                inner_calls = []
        if inner_calls:
            repairs.append("calls bundled in multi_tool_use.parallel")
        expanded += [
            {"function": {"name": name, "arguments": raw_arguments}} for name, raw_arguments in inner_calls
        ] or [entry]
    return expanded


def _assign_call_id(entry: CallEntry, fallback_id: str, seen_ids: set[str], repairs: list[str]) -> str:
    call_id = entry.get("id")
    if not isinstance(call_id, str) or not call_id.strip() or call_id in seen_ids:
        if "id" in entry or "type" in entry:
            repairs.append("call id blank or repeated")
        call_id = fallback_id  # Nine letters and digits, which is all that Mistral accepts.
        while call_id in seen_ids:
            call_id += "x"
    seen_ids.add(call_id)
    return call_id


def _parse_call(
    function: dict[str, Any], tool_set: ToolSet, is_truncated: bool, repairs: list[str]
) -> tuple[str, dict[str, Any] | None, str, str]:
    """Return the name, the arguments, their JSON for the history, and an error message or "" if valid."""
    raw_name = function.get("name")
    if not isinstance(raw_name, str) or not raw_name.strip():
        return "unnamed", None, "{}", "A tool call has no name."
    name = resolve_tool_name(raw_name, tool_set, repairs)
    tool = tool_set.tools.get(name)
    raw_arguments = next(
        (function[key] for key in ("arguments", "parameters", "input") if key in function), None
    )
    try:
        if is_truncated and not raw_arguments and raw_arguments != {}:
            raise ParseError("the reply was cut off before them")
        has_required_parameters = bool(tool and tool.input_schema.get("required"))
        return name, *parse_arguments(raw_arguments, has_required_parameters, repairs), ""
    except ParseError as error:
        # Servers parse the history's arguments, and reject the request if any are invalid JSON.
        return name, None, "{}", f"The arguments for {name!r} could not be read: {error}."
