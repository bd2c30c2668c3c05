"""OpenAI's Responses API, as a translation to and from the Chat Completions bodies that tests script."""

from itertools import count

from tests.support.fake_api import (
    InvalidRequestError,
    build_chat_call,
    check_sdk_type,
    join_text,
    sign_text,
    split_text,
)

_response_numbers = count()


def check_request(body, is_reasoning_model):
    """Apply the SDK's types, and the rules in the API reference."""
    from openai.types.responses import response_create_params as types

    is_streamed = body.get("stream")
    check_sdk_type(
        body, types.ResponseCreateParamsStreaming if is_streamed else types.ResponseCreateParamsNonStreaming
    )
    if is_reasoning_model and "temperature" in body:
        raise InvalidRequestError("Unsupported parameter: 'temperature' is not supported with this model.")
    items = body["input"]
    call_ids, output_ids = (
        sorted(item["call_id"] for item in items if item.get("type") == item_type)
        for item_type in ("function_call", "function_call_output")
    )
    if call_ids != output_ids:
        raise InvalidRequestError("No tool output found for function call.")
    has_reasoning = False
    for item in items:
        if item.get("type") == "reasoning":
            has_reasoning = True
            if item.get("encrypted_content") != sign_text(item["id"]):
                raise InvalidRequestError(
                    f"The encrypted content for item {item['id']} could not be verified."
                )
        elif (
            item.get("type") == "function_call" and "id" in item and is_reasoning_model and not has_reasoning
        ):
            raise InvalidRequestError(
                f"Item {item['id']!r} was provided without its required 'reasoning' item."
            )


def find_cache_prefix(body):
    """Return the tools if their prefix can be cached. From GPT-5.6 that takes an explicit breakpoint."""
    needs_breakpoint = body["model"].startswith(("gpt-5.6", "gpt-6"))
    return (
        None
        if needs_breakpoint and "prompt_cache_breakpoint" not in str(body["input"])
        else body.get("tools")
    )


def decode_request(body):
    messages = []
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": join_text(item["content"])})
            case "function_call":
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = build_chat_call(item["call_id"], item["name"], item["arguments"])
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
    tools = [{"type": "function", "function": tool} for tool in body.get("tools", ())]
    return {"model": body["model"], "messages": messages} | ({"tools": tools} if tools else {})


def encode_response(completion, counts, thought):
    """`counts` has the inclusive input, output, cache-read, cache-write and reasoning token counts."""
    choice, output = completion["choices"][0], []
    message, is_truncated = choice["message"], choice["finish_reason"] == "length"
    status = "incomplete" if is_truncated else "completed"
    if thought:
        item_id, summary = f"rs_{sign_text(thought)[:8]}", [{"type": "summary_text", "text": thought}]
        output.append(
            {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": sign_text(item_id)}
        )
    if message.get("content"):
        content = [{"type": "output_text", "text": message["content"], "annotations": []}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": content}
        )
    output += [
        {"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], "status": status}
        | call["function"]
        for call in message.get("tool_calls") or ()
    ]
    input_count, output_count, read_count, write_count, reasoning_count = counts
    return {
        "id": f"resp_{next(_response_numbers)}",
        "object": "response",
        "created_at": 0,
        "model": completion["model"],
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if is_truncated else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": input_count,
            "input_tokens_details": {"cached_tokens": read_count, "cache_write_tokens": write_count},
            "output_tokens": output_count,
            "output_tokens_details": {"reasoning_tokens": reasoning_count},
            "total_tokens": input_count + output_count,
        },
    }


def encode_events(response):
    initial_response = response | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": initial_response}]
    for index, item in enumerate(response["output"]):
        if item["type"] == "reasoning":
            name, text, fields = "reasoning_summary_text", item["summary"][0]["text"], {"summary_index": 0}
            empty_fields = {"summary": [], "encrypted_content": "incomplete"}
        elif item["type"] == "message":
            name, text, fields = (
                "output_text",
                item["content"][0]["text"],
                {"content_index": 0, "logprobs": []},
            )
            empty_fields = {"content": []}
        else:
            name, text, fields, empty_fields = (
                "function_call_arguments",
                item["arguments"],
                {},
                {"arguments": ""},
            )
        delta = {"type": f"response.{name}.delta", "item_id": item["id"], "output_index": index, **fields}
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | empty_fields},
            *(delta | {"delta": fragment} for fragment in split_text(text)),
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
    events.append({"type": f"response.{response['status']}", "response": response})
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def encode_error(message):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
