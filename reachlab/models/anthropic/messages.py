"""Anthropic's Messages API."""

import json
from collections.abc import Set

import orjson

from reachlab.core.errors import ProviderError
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import Schema
from reachlab.models.anthropic.messages_input import build_turns, remove_blank_text
from reachlab.models.anthropic.messages_stream import MessagesReader
from reachlab.models.backend import Request, TextCallback, ToolSet
from reachlab.models.encoding import (
    build_tool_definitions,
    coerce_dict,
    encode_json,
    filter_dicts,
    join_strings,
)
from reachlab.models.endpoint.history import Item, build_assistant_message, strip_call_fields
from reachlab.models.endpoint.usage import read_anthropic_usage
from reachlab.models.endpoint.wire_format import COMMON_FALLBACKS, Completion, Fallback, Fields, WireFormat
from reachlab.models.text_protocol.backend import STOP_SEQUENCES

_DEFAULT_MAX_TOKENS = 8192  # The API requires a limit.
_FALLBACKS = {
    **COMMON_FALLBACKS,
    "cache_control": Fallback("cache_control was dropped", "prompt caching"),
    "json_schema": Fallback("the JSON schema was moved to the prompt", r"output_config|output.format"),
    "earlier_reasoning": Fallback(
        "earlier reasoning was dropped", r"\bsignature\b|thinking\W* block", is_permanent=False
    ),
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
    "schema_enforcement_failed": "malformed",
}


class MessagesFormat(WireFormat):
    """The format of `POST /v1/messages`. The option `strict` applies to each tool."""

    api, path = "messages", "/v1/messages"
    reserved_fields = ("model", "messages", "system", "tools", "stream")
    fallbacks = _FALLBACKS

    def __init__(self, model_name: str, use_text_protocol: bool, options: Fields) -> None:
        super().__init__(model_name, use_text_protocol, dict(options))
        self._encode_tools = _encode_strict_tools if self.options.pop("strict", False) else _encode_tools
        # A breakpoint must not have a shorter `ttl` than a later one, such as the user's.
        self._breakpoint = {"cache_control": options.get("cache_control") or {"type": "ephemeral"}}
        thinking_budget = coerce_dict(options.get("thinking")).get("budget_tokens")
        self._max_tokens = _DEFAULT_MAX_TOKENS + (thinking_budget if isinstance(thinking_budget, int) else 0)

    def _build_request_fields(self, request: Request, disabled: Set[str]) -> Fields:
        tool_set = request.tool_set
        messages = self._select_messages(request, disabled)
        system_blocks, turns = build_turns(messages, tool_set, "earlier_reasoning" not in disabled)
        cache_fields = self._breakpoint if tool_set.tools and "cache_control" not in disabled else {}
        fields: Fields = {"max_tokens": request.max_tokens or self._max_tokens, "messages": turns}
        if system_blocks:
            fields["system"] = [*system_blocks[:-1], system_blocks[-1] | cache_fields]
        if not tool_set.tools:
            if request.json_schema is not None and "json_schema" not in disabled:
                fields["output_config"] = {
                    "format": {"type": "json_schema", "schema": _describe_bounds(request.json_schema)}
                }
        elif self.use_text_protocol:
            fields["stop_sequences"] = STOP_SEQUENCES
        else:
            leading_tools, last_tool = tool_set.compute_cached(self._encode_tools)
            fields["tools"] = [*leading_tools, last_tool | cache_fields]
        return fields | {"temperature": request.temperature}

    def create_reader(self, on_text: TextCallback | None) -> MessagesReader:
        return MessagesReader(on_text)

    def read_completion(self, body: Fields, request_fields: Fields) -> Completion:
        if not isinstance(body.get("content"), list):
            raise ProviderError("the reply contains no content")
        blocks, stop_reason = filter_dicts(body["content"]), str(body.get("stop_reason") or "")
        finish_reason = _FINISH_REASONS.get(stop_reason, stop_reason)
        # The API closes the JSON of a truncated call, which then looks complete.
        truncated_block = blocks[-1] if blocks and finish_reason == "length" else None
        calls = [
            {"id": block.get("id"), "function": _read_function(block, block is truncated_block)}
            for block in blocks
            if block.get("type") == "tool_use"
        ]
        text = join_strings(blocks, "text")
        has_reasoning = any(block.get("type") not in ("text", "tool_use") for block in blocks)
        if (stop_reason == "refusal" and text and not calls) or (finish_reason == "stop" and has_reasoning):
            # A written refusal is an answer, and a reply with only redacted reasoning is not an empty one.
            finish_reason = "completed"
        return Completion(
            build_assistant_message(join_strings(blocks, "thinking", "\n"), text, calls),
            finish_reason,
            read_anthropic_usage(body.get("usage")),
            strip_call_fields(remove_blank_text(blocks), "tool_use", ("id", "name", "input", "partial_json"))
            if has_reasoning
            else None,
        )


def _describe_bounds(schema: Schema) -> Schema:
    """Move the keywords that structured outputs reject into each description."""
    schema = map_children(schema, _describe_bounds)
    if not (bounds := {key: value for key, value in schema.items() if key.startswith(("min", "max"))}):
        return schema
    description = f"{schema.get('description', '')} {json.dumps(bounds)}".lstrip()
    return {key: value for key, value in schema.items() if key not in bounds} | {"description": description}


def _read_function(block: Item, is_truncated: bool) -> Fields:
    arguments = block.get("partial_json") or json.dumps(block.get("input", {}), ensure_ascii=False)
    return {"name": block.get("name"), "arguments": "" if is_truncated else arguments}


def build_messages_tools(tool_set: ToolSet) -> list[Fields]:
    """Return the `tools` field of a request, without a cache breakpoint."""
    return build_tool_definitions(tool_set, "input_schema")


def _encode_tools(tool_set: ToolSet, **extra_fields: bool) -> tuple[list[orjson.Fragment], Fields]:
    """Return all tools but the last as at most one fragment, and the last, which takes the breakpoint."""
    *leading_tools, last_tool = (tool | extra_fields for tool in build_messages_tools(tool_set))
    return [orjson.Fragment(encode_json(leading_tools)[1:-1])] if leading_tools else [], last_tool


def _encode_strict_tools(tool_set: ToolSet) -> tuple[list[orjson.Fragment], Fields]:
    return _encode_tools(tool_set, strict=True)
