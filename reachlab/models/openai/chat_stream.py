"""Build one chat completion from the chunks of a Chat Completions stream."""

import json
from io import StringIO
from typing import Any

from reachlab.models.backend import TextCallback
from reachlab.models.encoding import coerce_dict
from reachlab.models.endpoint.response_reader import ResponseReader, finalize_value
from reachlab.models.parsing.reasoning import read_reasoning_and_content

# Servers repeat these fields in each delta, so their values are not concatenated.
_REPEATED_FIELDS = ("role", "type", "id", "format", "channel", "name")


class ChatReader(ResponseReader):
    """Reads a Chat Completions response."""

    def __init__(self, on_text: TextCallback | None) -> None:
        super().__init__(on_text)
        self._message: dict[str, Any] = {}
        self._thought_chunks: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._latest_call_by_index: dict[Any, dict[str, Any]] = {}
        self._finish_reason: Any = None
        self._usage: Any = None
        self._model: Any = None

    def _assemble_body(self) -> dict[str, Any] | None:
        if not (self.is_done or self._finish_reason):
            return None
        message = self._message | {"tool_calls": self._calls}
        if thought := "".join(self._thought_chunks):
            message["content"] = [{"thinking": thought}, {"text": message.get("content")}]
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage, "model": self._model}

    def _handle_event(self, event: dict[str, Any]) -> None:
        self._usage = event.get("usage") or coerce_dict(event.get("x_groq")).get("usage") or self._usage
        self._model = event.get("model") or self._model  # Azure's first chunk has an empty one.
        choices = event.get("choices")
        for choice in map(coerce_dict, choices if isinstance(choices, list) else ()):
            if choice.get("index"):
                continue
            if choice.get("error"):
                self._final_body = event
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            if isinstance(choice.get("message"), dict) and not choice.get("delta"):
                # A complete message replaces the accumulated deltas.
                self._message, self._calls, self._latest_call_by_index, self._thought_chunks = {}, [], {}, []
                self._handle_delta(choice["message"])
            else:
                self._handle_delta(coerce_dict(choice.get("delta")))

    def _handle_delta(self, delta: dict[str, Any]) -> None:
        self._emit_text("".join(read_reasoning_and_content(delta)))
        if isinstance(delta.get("content"), list):
            thought, text = read_reasoning_and_content(delta)
            delta["content"] = text
            self._thought_chunks.append(thought)
        calls = delta.pop("tool_calls", None) or []
        _merge_delta(self._message, delta)
        for call_delta in map(coerce_dict, calls if isinstance(calls, list) else [calls]):
            self._handle_call_delta(call_delta)

    def _handle_call_delta(self, call_delta: dict[str, Any]) -> None:
        index = call_delta.pop("index", None)
        index = index if isinstance(index, int) else None
        function = coerce_dict(call_delta.get("function"))
        call = self._latest_call_by_index.get(index)
        if index is None and call_delta.get("id"):
            call = next(
                (
                    candidate
                    for candidate in reversed(self._calls[-64:])
                    if candidate.get("id") == call_delta["id"]
                ),
                call,
            )
        if call is None and not function.get("name") and not call_delta.get("id"):
            call = self._latest_call_by_index.get(None)
        if call is None or _starts_new_call(call, call_delta.get("id"), function, index is not None):
            self._calls.append(call := {})
        name, previous_name = function.get("name"), coerce_dict(call.get("function")).get("name")
        if isinstance(name, str) and isinstance(previous_name, str):
            call["function"]["name"] = name if name.startswith(previous_name) else previous_name + name
        self._latest_call_by_index[index] = self._latest_call_by_index[None] = call
        _merge_delta(call, call_delta)


def _starts_new_call(call: dict[str, Any], call_id: Any, function: dict[str, Any], has_index: bool) -> bool:
    """Some servers give every call the same index, or none, and some repeat the name in each delta."""
    previous_function = coerce_dict(call.get("function"))
    if not function.get("name") or not previous_function.get("name"):
        return False
    has_new_name = function["name"] != previous_function["name"]
    has_new_id = bool(call_id and call.get("id") and call_id != call["id"])
    arguments = function.get("arguments")
    if not (
        has_new_name or has_new_id or (isinstance(arguments, str) and arguments.lstrip().startswith("{"))
    ):
        return isinstance(arguments, dict) and finalize_value(previous_function.get("arguments")) not in (
            None,
            "",
            {},
            arguments,
        )
    previous_arguments = finalize_value(previous_function.get("arguments"))
    if not previous_arguments:
        return (has_new_id and (has_new_name or not arguments)) or (has_new_name and not has_index)
    if has_new_name:
        return True
    if isinstance(previous_arguments, str):
        if not previous_arguments.rstrip().endswith("}"):
            return False
        try:
            json.loads(previous_arguments)
        except ValueError, RecursionError:
            return False
    return has_new_id or (bool(arguments) and arguments != previous_arguments and previous_arguments != "{}")


def _merge_delta(target: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        existing = target.get(key)
        if value is None:
            continue
        if key in _REPEATED_FIELDS:
            target[key] = existing or value
        elif isinstance(value, str):
            if not isinstance(existing, StringIO):
                if existing and not value:
                    continue
                prefix = json.dumps(existing) if existing and key == "arguments" else ""
                existing = target[key] = StringIO(newline="")
                existing.write(prefix)
            existing.write(value)
        elif isinstance(value, dict) and key in ("function", "function_call"):
            target[key] = coerce_dict(existing)
            _merge_delta(target[key], value)
        elif (
            key == "arguments"
            and existing
            and (previous_value := finalize_value(existing)) not in ("", value)
        ):
            # Concatenate, as for strings, so that the parser sees both values and can reject a conflict.
            del target[key]
            for fragment in (previous_value, value):
                _merge_delta(target, {key: fragment if isinstance(fragment, str) else json.dumps(fragment)})
        elif key == "reasoning_details" and isinstance(value, list):
            target[key] = existing if isinstance(existing, list) else []
            _merge_reasoning_details(target[key], value)
        elif isinstance(value, list) and isinstance(existing, list):
            existing += value
        else:
            target[key] = (
                existing | value if isinstance(existing, dict) and isinstance(value, dict) else value
            )


def _merge_reasoning_details(details: list[dict[str, Any]], deltas: list[Any]) -> None:
    """Merge reasoning deltas. OpenRouter streams a block in chunks, and requires it back complete."""
    for delta in map(coerce_dict, deltas):
        is_same_block = details and all(details[-1].get(key) == delta.get(key) for key in ("type", "index"))
        if not is_same_block or "data" in delta:
            details.append({})
        _merge_delta(details[-1], delta)
