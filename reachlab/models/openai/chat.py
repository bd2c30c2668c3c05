"""OpenAI's Chat Completions API, which most other servers also implement."""

from collections.abc import Set
from typing import Any

import orjson

from reachlab.core.case import Message
from reachlab.core.errors import ProviderError
from reachlab.models.backend import Request, TextCallback, ToolSet
from reachlab.models.encoding import build_tool_definitions, coerce_dict, encode_json
from reachlab.models.endpoint.history import NATIVE_OUTPUT_FIELD, encode_function
from reachlab.models.endpoint.usage import read_openai_usage
from reachlab.models.endpoint.wire_format import COMMON_FALLBACKS, Completion, Fallback, Fields, WireFormat
from reachlab.models.errors import RequestRejectedError
from reachlab.models.openai.chat_stream import ChatReader
from reachlab.models.openai.responses import ResponsesFormat
from reachlab.models.text_protocol.backend import STOP_SEQUENCES, build_text_messages

CHAT_ONLY_OPTIONS = frozenset(
    {"seed", "stop", "logit_bias", "logprobs", "frequency_penalty", "presence_penalty"}
    | {"audio", "modalities", "prediction", "web_search_options"}
)
"""The request fields that have no equivalent in the Responses API."""
_FALLBACKS = {
    "max_tokens": Fallback("max_tokens was sent as max_completion_tokens"),
    "stop": Fallback("stop was dropped"),
    "stream_options": Fallback(),
    **COMMON_FALLBACKS,
    "response_format": Fallback("the JSON schema was dropped"),
}


class ChatFormat(WireFormat):
    """The format of `POST /chat/completions`."""

    api, path = "chat", "/chat/completions"
    reserved_fields = ("model", "messages", "tools", "stream", "n")
    fallbacks = _FALLBACKS

    def _build_request_fields(self, request: Request, disabled: Set[str]) -> Fields:
        tool_set = request.tool_set
        fields: Fields = {
            "messages": build_text_messages(request)
            if self.use_text_protocol
            else [_encode_message(message, tool_set) for message in request.messages]
        }
        if tool_set.tools:
            fields |= (
                {"stop": STOP_SEQUENCES}
                if self.use_text_protocol
                else {"tools": tool_set.compute_cached(_encode_tools)}
            )
        elif request.json_schema is not None:
            named_schema = {"name": "answer", "schema": request.json_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named_schema}
        fields["temperature"] = request.temperature
        if request.max_tokens is not None:
            fields["max_completion_tokens" if "max_tokens" in disabled else "max_tokens"] = request.max_tokens
        return fields

    def _build_stream_fields(self) -> Fields:
        return {"stream": True, "stream_options": {"include_usage": True}}

    def find_replacement(self, error: RequestRejectedError) -> WireFormat | None:
        if "v1/responses" not in error.server_message:
            return None
        options = {name: value for name, value in self.options.items() if name not in CHAT_ONLY_OPTIONS}
        replacement = ResponsesFormat(self.model_name, self.use_text_protocol, options)
        replacement.initial_adjustments = (
            "the Responses API was used, because the server required it",
            *(
                f"{name} was dropped, because the Responses API has no such field"
                for name in self.options
                if name not in options
            ),
        )
        return replacement

    def create_reader(self, on_text: TextCallback | None) -> ChatReader:
        return ChatReader(on_text)

    def find_error(self, body: Fields) -> Any:
        return _get_choice(body).get("error") or body.get("error") or (body.get("object") == "error" and body)

    def read_completion(self, body: Fields, request_fields: Fields) -> Completion:
        if not (choice := _get_choice(body)):
            raise ProviderError("the reply contains no choices")
        return Completion(
            coerce_dict(choice.get("message") or choice.get("delta") or {"content": choice.get("text")}),
            choice.get("finish_reason"),
            read_openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
        )


def build_chat_tools(tool_set: ToolSet) -> list[Fields]:
    """Return the `tools` field of a request."""
    return [
        {"type": "function", "function": function | ({} if tool.strict is None else {"strict": tool.strict})}
        for function, tool in zip(
            build_tool_definitions(tool_set, "parameters"), tool_set.tools.values(), strict=True
        )
    ]


def _encode_tools(tool_set: ToolSet) -> orjson.Fragment:
    return orjson.Fragment(encode_json(build_chat_tools(tool_set)))


def _encode_message(message: Message, tool_set: ToolSet) -> Message:
    """Map the tool names in `message` to wire names, and remove the output items of another API."""
    if NATIVE_OUTPUT_FIELD in message:
        message = {key: value for key, value in message.items() if key != NATIVE_OUTPUT_FIELD}
    if not message.get("tool_calls"):
        return message
    calls = [
        {"type": "function", **call, "function": encode_function(call, tool_set)}
        for call in message["tool_calls"]
    ]
    return {**message, "tool_calls": calls}


def _get_choice(body: Fields) -> Fields:
    choices = body.get("choices")
    return coerce_dict(choices[0]) if isinstance(choices, list) and choices else {}
