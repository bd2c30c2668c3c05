"""Anthropic's Messages API, as a translation to and from the Chat Completions bodies that tests script."""

import json
import re
from itertools import count

from tests.support.fake_api import (
    InvalidRequestError,
    build_chat_call,
    check_sdk_type,
    join_text,
    sign_text,
    split_text,
)

_message_numbers = count()
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def check_request(body, is_reasoning_model):
    """Apply the SDK's types, and the rules in the API reference."""
    from anthropic.types import message_create_params as types

    if is_reasoning_model and "temperature" in body:
        raise InvalidRequestError("`temperature` is deprecated for this model.")
    # The SDK has removed `temperature`, which older models accept. The cloud clients add the version.
    check_sdk_type(
        {name: value for name, value in body.items() if name not in ("temperature", "anthropic_version")},
        types.MessageCreateParamsStreaming if body.get("stream") else types.MessageCreateParamsNonStreaming,
    )
    if keyword := re.search("minItems|maxItems", str(_list_keys(body.get("output_config")))):
        raise InvalidRequestError(f"output_config.format.schema: property {keyword[0]!r} is not supported")
    open_ids = []
    for index, turn in enumerate(body["messages"]):
        blocks = _list_blocks(turn)
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            raise InvalidRequestError(f"messages.{index}: text content blocks must be non-empty")
        if [block.get("tool_use_id") for block in blocks[: len(open_ids)]] != open_ids:
            raise InvalidRequestError(
                "`tool_use` ids were found without `tool_result` blocks immediately after"
            )
        open_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) for call_id in open_ids):
            raise InvalidRequestError(f"messages.{index}.content: tool_use.id: String should match pattern")
        for block in blocks:
            if block["type"] == "thinking" and block["signature"] != sign_text(block["thinking"]):
                raise InvalidRequestError(
                    f"messages.{index}.content.0: Invalid `signature` in `thinking` block"
                )


def find_cache_prefix(body):
    """Return the tools if the last one is marked. The API caches nothing unmarked."""
    return body["tools"] if body.get("tools") and "cache_control" in body["tools"][-1] else None


def _list_keys(value):
    return [[key, _list_keys(item)] for key, item in value.items()] if isinstance(value, dict) else []


def _list_blocks(turn):
    return (
        [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]
    )


def decode_request(body):
    messages = [{"role": "system", "content": join_text(body["system"])}] if body.get("system") else []
    for turn in body["messages"]:
        blocks = _list_blocks(turn)
        messages += [
            {"role": "tool", "tool_call_id": block["tool_use_id"], "content": join_text(block["content"])}
            for block in blocks
            if block["type"] == "tool_result"
        ]
        calls = [
            build_chat_call(block["id"], block["name"], json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        if (text := join_text(blocks)) or calls:
            messages.append(
                {"role": turn["role"], "content": text} | ({"tool_calls": calls} if calls else {})
            )
    tools = [{"type": "function", "function": tool} for tool in body.get("tools", ())]
    return {"model": body["model"], "messages": messages} | ({"tools": tools} if tools else {})


def encode_response(completion, counts, thought):
    """`counts` has the inclusive input, output, cache-read, cache-write and reasoning token counts."""
    choice = completion["choices"][0]
    blocks = [{"type": "thinking", "thinking": thought, "signature": sign_text(thought)}] if thought else []
    blocks += [{"type": "text", "text": text}] if (text := choice["message"].get("content")) else []
    for call in choice["message"].get("tool_calls") or ():
        # The input of a truncated call is still an object.
        arguments = {} if choice["finish_reason"] == "length" else json.loads(call["function"]["arguments"])
        blocks.append(
            {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments}
        )
    input_count, output_count, read_count, write_count, reasoning_count = counts
    return {
        "id": f"msg_{next(_message_numbers)}",
        "type": "message",
        "role": "assistant",
        "model": completion["model"],
        "content": blocks,
        "stop_reason": _STOP_REASONS[choice["finish_reason"]],
        "stop_sequence": None,
        "usage": {
            "input_tokens": input_count - read_count - write_count,
            "cache_read_input_tokens": read_count,
            "cache_creation_input_tokens": write_count,
            "output_tokens": output_count,
            "output_tokens_details": {"thinking_tokens": reasoning_count},
        },
    }


def encode_events(message):
    usage = message["usage"]
    initial_usage = usage | {"output_tokens": 1, "output_tokens_details": None}
    initial_message = message | {"content": [], "stop_reason": None, "usage": initial_usage}
    events = [{"type": "message_start", "message": initial_message}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty_fields = {"input": {}}
            fragments = ["", *(split_text(json.dumps(block["input"])) if block["input"] else ())]
            deltas = [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
        else:
            field = block["type"]
            empty_fields = dict.fromkeys(block.keys() - {"type"}, "")
            deltas = [{"type": f"{field}_delta", field: fragment} for fragment in split_text(block[field])]
            if field == "thinking":
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty_fields},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    final_usage = {"input_tokens": None} | {name: usage[name] for name in usage if name.startswith("output")}
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    return [
        *events,
        {"type": "message_delta", "delta": delta, "usage": final_usage},
        {"type": "message_stop"},
    ]


def encode_error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
