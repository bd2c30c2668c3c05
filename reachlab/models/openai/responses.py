"""OpenAI's Responses API, used without server-side state."""

import re
from collections.abc import Set
from hashlib import sha256
from typing import Any

import orjson

from reachlab.core.errors import ProviderError
from reachlab.models.backend import Request, TextCallback, ToolSet
from reachlab.models.encoding import (
    build_tool_definitions,
    coerce_dict,
    encode_json,
    filter_dicts,
    join_strings,
)
from reachlab.models.endpoint.history import Item, build_assistant_message, strip_call_fields
from reachlab.models.endpoint.response_reader import ResponseReader
from reachlab.models.endpoint.usage import read_openai_usage
from reachlab.models.endpoint.wire_format import COMMON_FALLBACKS, Completion, Fallback, Fields, WireFormat
from reachlab.models.openai.responses_input import add_cache_breakpoint, build_input_items, translate_options

_FALLBACKS = {
    **COMMON_FALLBACKS,
    "include": Fallback(pattern="encrypted content is not supported"),
    "prompt_cache_key": Fallback(),
    "prompt_cache_breakpoint": Fallback(
        "the prompt cache breakpoint was dropped", r"breakpoint|input\[0\]\.content\[0\]"
    ),
    "json_schema": Fallback("the JSON schema was moved to the prompt", r"text\.format|response_format"),
    "earlier_reasoning": Fallback(
        "earlier reasoning was dropped", r"encrypted.content|\brs_\w|'reasoning' item", is_permanent=False
    ),
}
# From GPT-5.6, the prompt cache matches only at a breakpoint, and the implicit one follows the last message.
_BREAKPOINT_MODEL = re.compile(r"\bgpt-(5\.([6-9]|\d\d)|[6-9])(?!\d)")
_TEXT_DELTA_EVENTS = tuple(
    f"response.{name}.delta"
    for name in ("output_text", "refusal", "reasoning_text", "reasoning_summary_text")
)
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesFormat(WireFormat):
    """The format of `POST /responses`. The option `strict` applies to each tool."""

    api, path = "responses", "/responses"
    reserved_fields = ("model", "input", "messages", "tools", "stream", "n", "background")
    fallbacks = _FALLBACKS

    def __init__(self, model_name: str, use_text_protocol: bool, options: Fields) -> None:
        super().__init__(model_name, use_text_protocol, translate_options(options))
        self._encode_tools = _encode_strict_tools if self.options.pop("strict", False) else _encode_tools
        self._needs_breakpoint = bool(_BREAKPOINT_MODEL.search(model_name))

    def _build_request_fields(self, request: Request, disabled: Set[str]) -> Fields:
        tool_set = request.tool_set
        messages = self._select_messages(request, disabled)
        items = build_input_items(messages, tool_set, "earlier_reasoning" not in disabled)
        fields: Fields = {"input": items}
        if tool_set.tools:
            tools, cache_key = tool_set.compute_cached(self._encode_tools)
            if not self.use_text_protocol:
                fields["tools"] = tools
            fields["prompt_cache_key"] = cache_key
            if self._needs_breakpoint and "prompt_cache_breakpoint" not in disabled:
                fields["input"] = add_cache_breakpoint(items)
        elif request.json_schema is not None and "json_schema" not in disabled:
            schema_format = {"type": "json_schema", "name": "answer", "schema": request.json_schema}
            fields["text"] = {"format": schema_format | {"strict": False}}
        if request.max_tokens is not None:
            fields["max_output_tokens"] = request.max_tokens
        return fields | {
            "temperature": request.temperature,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def create_reader(self, on_text: TextCallback | None) -> ResponsesReader:
        return ResponsesReader(on_text)

    def read_completion(self, body: Fields, request_fields: Fields) -> Completion:
        if not isinstance(body.get("output"), list):
            raise ProviderError("the reply contains no output")
        items = filter_dicts(body["output"])
        thoughts, texts, calls, needs_native_items = [], [], [], False
        for item in items:
            item_type, parts = item.get("type"), filter_dicts(item.get("content"))
            if item_type == "function_call":
                function = {"name": item.get("name"), "arguments": item.get("arguments")}
                calls.append({"id": item.get("call_id"), "function": function})
            elif item_type == "message":
                texts.append(join_strings(parts, "text") or join_strings(parts, "refusal"))
                needs_native_items |= bool(item.get("phase"))
            else:
                thoughts.append(join_strings(parts or filter_dicts(item.get("summary")), "text", "\n"))
                needs_native_items = True
        usage = read_openai_usage(body.get("usage"), "input_tokens", "output_tokens")
        # llama.cpp reports every response as `completed`, and has no `incomplete_details` field.
        max_tokens = None if "incomplete_details" in body else request_fields.get("max_output_tokens")
        is_at_limit = isinstance(max_tokens, int) and (usage.output_tokens or 0) >= max_tokens > 0
        return Completion(
            build_assistant_message("\n".join(filter(None, thoughts)), "\n".join(filter(None, texts)), calls),
            _read_finish_reason(body, needs_native_items, is_at_limit),
            usage,
            strip_call_fields(items, "function_call", ("call_id", "name", "arguments"))
            if needs_native_items
            else None,
        )


class ResponsesReader(ResponseReader):
    """Reads a Responses response. Its last event holds the whole body."""

    def __init__(self, on_text: TextCallback | None) -> None:
        super().__init__(on_text)
        self._items: list[Item] = []
        self._response: Fields | None = None

    def _handle_event(self, event: Fields) -> None:
        event_type = event.get("type")
        if event_type in _TEXT_DELTA_EVENTS:
            self._emit_text(event.get("delta"))
        elif event_type == "response.output_item.done":
            self._items.append(coerce_dict(event.get("item")))
        elif event_type in _FINAL_EVENTS:
            status = event_type.removeprefix("response.")
            self._response, self.is_done = {"status": status} | coerce_dict(event.get("response")), True

    def _assemble_body(self) -> Fields | None:
        if self._response is None:
            return None
        # Some servers leave `output` empty in the last event.
        return self._response | {"output": self._response.get("output") or self._items}


def _read_finish_reason(body: Fields, has_reasoning: bool, is_at_token_limit: bool) -> str:
    status = body.get("status")
    if status == "incomplete":
        is_filtered = coerce_dict(body.get("incomplete_details")).get("reason") == "content_filter"
        return "content_filter" if is_filtered else "length"
    if status not in (None, "completed"):
        return "error"
    if is_at_token_limit:
        return "length"
    # Encrypted reasoning has no text, but a reply that holds only reasoning is not an empty one.
    return "completed" if has_reasoning else "stop"


def build_responses_tools(tool_set: ToolSet, is_strict: bool = False) -> list[Fields]:
    """Return the `tools` field of a request. Without `"strict": false`, the API rewrites each schema."""
    return [
        {"type": "function", **function, "strict": is_strict or bool(tool.strict)}
        for function, tool in zip(
            build_tool_definitions(tool_set, "parameters"), tool_set.tools.values(), strict=True
        )
    ]


def _encode_tools(tool_set: ToolSet, is_strict: bool = False) -> tuple[Any, str]:
    """Return the `tools` field, and the `prompt_cache_key` that routes its requests to one cache."""
    data = encode_json(build_responses_tools(tool_set, is_strict))
    return orjson.Fragment(data), sha256(data).hexdigest()[:32]


def _encode_strict_tools(tool_set: ToolSet) -> tuple[Any, str]:
    return _encode_tools(tool_set, is_strict=True)
