"""Decode a local model's reply in stages: a tool name, its arguments, then optionally another name.

Fixed text is prefilled, since a prompt token costs less than a generated one.
A `name_only` trial sends the same payloads as a run, and stops when one candidate name remains.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from reachlab.core.case import Message
from reachlab.core.digest import compute_digest
from reachlab.core.errors import RequestError
from reachlab.models.backend import Reply, Request, TextCallback, ToolSet
from reachlab.models.local import grammar
from reachlab.models.local.prompt import (
    build_answer_prefill,
    build_arguments_prefill,
    build_name_prefill,
    build_prompt,
    get_answer_action_name,
)
from reachlab.models.local.runtime import CompletionOutput
from reachlab.models.parsing.response import parse_message
from reachlab.models.text_protocol.history import Call, format_json

Payload = dict[str, Any]
CompletionFunction = Callable[[Payload, TextCallback], CompletionOutput]

_DEFAULT_MAX_TOKENS = 1024
_ANSWER_BIAS = 2.0
_STRING = re.compile(grammar.STRING)
_NAME_SEGMENT = re.compile(r"[^_.-]*[_.-]")


class ConstrainedDecoder:
    """Decodes one reply. `is_guided` biases the model toward answering, and drops repeated calls."""

    def __init__(self, request: Request, seed: int | None, *, is_guided: bool) -> None:
        self._request, self._tool_set, self._is_guided = request, request.tool_set, is_guided
        self._previous_calls = _collect_turn_calls(request.messages) if is_guided else set()
        # Detecting a repeated call requires its arguments.
        self._name_only = request.name_only and not self._previous_calls
        self._max_tokens = request.max_tokens or _DEFAULT_MAX_TOKENS
        self._outputs: list[CompletionOutput] = []
        self._base_payload: Payload = {
            "messages": build_prompt(request),
            "temperature": request.temperature,
            "chat_template_kwargs": {"enable_thinking": False},
            **({} if seed is None else {"seed": seed}),
        }

    def build_cache_payload(self) -> Payload:
        """Return the first payload, plus the other inputs that determine the reply, for the cache key."""
        if not self._tool_set.tools:
            return self._build_chat_payload()
        first_payload = self._build_name_payload(
            [], "", self._tool_set.compute_cached(_build_name_candidates)
        )
        if self._name_only:
            return first_payload
        return first_payload | {
            "then": {
                "max_tokens": self._max_tokens,
                "grammars": self._tool_set.compute_cached(_hash_grammars),
            }
        }

    def decode_reply(self, run_completion: CompletionFunction, on_text: TextCallback) -> Reply:
        """Generate the reply with the blocking `run_completion`, streaming an answer's text to `on_text`."""
        self._run_completion = run_completion
        if not self._tool_set.tools:
            reply = self._parse_reply({"content": self._generate_text(self._build_chat_payload(), on_text)})
        elif call_reply := self._decode_calls():
            reply = call_reply
        elif self._name_only:
            reply = Reply("answer", {"role": "assistant", "content": ""})
        else:
            reply = self._decode_answer(on_text)
        return replace(
            reply,
            input_tokens=self._outputs[0]["input_tokens"],
            output_tokens=self._count_output_tokens(),
            seconds=sum(output["seconds"] for output in self._outputs),
        )

    def _build_chat_payload(self) -> Payload:
        schema = self._request.json_schema
        constraint = {"grammar": grammar.build_json_grammar(schema)} if schema else {}
        return self._base_payload | constraint | {"max_tokens": self._max_tokens}

    def _decode_name(self, calls: list[Call]) -> str:
        """Generate one token at a time, until only one candidate name has the generated prefix."""
        candidates, prefix = self._tool_set.compute_cached(_build_name_candidates), ""
        while len(candidates) > 1:
            token = self._generate_text(self._build_name_payload(calls, prefix, candidates))
            prefix += token
            candidates = {text: name for text, name in candidates.items() if text.startswith(prefix)}
            if not candidates or not token:
                raise RequestError(
                    f"The runtime did not enforce the tool name grammar: the model generated {prefix!r}."
                )
            # Prefill the candidates' common prefix up to a separator, which is a token boundary.
            while (common_segment := _NAME_SEGMENT.match(next(iter(candidates)), len(prefix))) and all(
                text.startswith(prefix + common_segment[0]) for text in candidates
            ):
                prefix += common_segment[0]
        return next(iter(candidates.values()))

    def _build_name_payload(self, calls: list[Call], prefix: str, candidates: dict[str, str]) -> Payload:
        suffixes = [text[len(prefix) :] for text in candidates]
        name_grammar = (
            grammar.build_choice_grammar(suffixes)
            if prefix
            else self._tool_set.compute_cached(_build_name_grammar)
        )
        # Outside ASCII, one token may be only part of a character.
        max_tokens = 1 if name_grammar.isascii() else max(len(suffix.encode()) for suffix in suffixes) + 1
        payload = self._build_prefill_payload(build_name_prefill(calls) + prefix, name_grammar, max_tokens)
        if self._is_guided and not prefix:
            payload["logit_bias"] = [[get_answer_action_name(self._tool_set).partition("_")[0], _ANSWER_BIAS]]
        return payload

    def _decode_calls(self) -> Reply | None:
        """Decode the tool calls. Return `None` if the model chooses to answer, or only repeats calls."""
        name = self._decode_name([])
        if self._name_only and name in self._tool_set.tools:
            reply = self._parse_reply(
                {"tool_calls": [{"function": {"name": name, "arguments": "{}"}}]}, "stop"
            )
            return replace(reply, calls=(replace(reply.calls[0], arguments=None),))
        calls: list[Call] = []
        while name in self._tool_set.tools:
            grammar_text = grammar.build_arguments_grammar(self._tool_set.tools[name].input_schema)
            text = self._generate_text(
                self._build_prefill_payload(
                    build_arguments_prefill(calls, name), grammar_text, self._count_remaining_tokens()
                )
            )
            is_complete = self._outputs[-1]["finish_reason"] == "stop"
            call = name, (text[: -len(grammar.LAST_CALL_SUFFIX)] if is_complete else text).strip()
            if call in calls:
                break  # A small model that has begun to repeat itself does not stop.
            if calls and name != calls[0][0] and self._has_ungrounded_arguments(call):
                break  # It needs an earlier call's result, so it belongs to the next step.
            calls.append(call)
            if not (is_complete and text.endswith(grammar.MORE_CALLS_SUFFIX)):
                break
            name = self._decode_name(calls)
        new_calls = [
            {"function": {"name": n, "arguments": a}}
            for n, a in calls
            if _normalize_call(n, a) not in self._previous_calls
        ]
        return self._parse_reply({"tool_calls": new_calls}) if new_calls else None

    def _has_ungrounded_arguments(self, call: Call) -> bool:
        """Whether the arguments contain a word that is in neither the conversation nor the tool's schema."""
        name, arguments = call
        context_text = format_json(
            [*self._request.messages, self._tool_set.tools[name].input_schema, True, False, None]
        )
        return not _extract_words(arguments) <= _extract_words(context_text)

    def _decode_answer(self, on_text: TextCallback) -> Reply:
        chunks, pending = [], ""

        def unescape_chunk(text: str) -> None:
            nonlocal pending
            pending += text
            if match := _STRING.match(pending):
                chunks.append(json.loads(f'"{match[0]}"', strict=False))
                pending = pending[match.end() :]
                on_text(chunks[-1])

        self._generate_text(
            self._build_prefill_payload(
                build_answer_prefill(self._tool_set), grammar.ANSWER, self._count_remaining_tokens()
            ),
            unescape_chunk,
        )
        # The model selected the answer action. An empty tool set stops the parser from extracting calls.
        finish_reason = self._outputs[-1]["finish_reason"]
        return parse_message({"content": "".join(chunks)}, finish_reason, ToolSet([]))

    def _build_prefill_payload(self, prefill: str, grammar_text: str, max_tokens: int) -> Payload:
        messages = [*self._base_payload["messages"], {"role": "assistant", "content": prefill}]
        return self._base_payload | {"messages": messages, "grammar": grammar_text, "max_tokens": max_tokens}

    def _generate_text(self, payload: Payload, on_chunk: TextCallback = lambda text: None) -> str:
        self._outputs.append(self._run_completion(payload, on_chunk))
        return self._outputs[-1]["text"]

    def _count_output_tokens(self) -> int:
        return sum(output["output_tokens"] for output in self._outputs)

    def _count_remaining_tokens(self) -> int:
        return max(1, self._max_tokens - self._count_output_tokens())

    def _parse_reply(self, message: Message, finish_reason: str | None = None) -> Reply:
        finish_reason = finish_reason or self._outputs[-1]["finish_reason"]
        return parse_message(message, finish_reason, self._tool_set, self._request.messages)


def _collect_turn_calls(messages: Sequence[Message]) -> set[Call]:
    turn = takewhile(lambda message: message["role"] != "user", reversed(messages))
    functions = (call["function"] for message in turn for call in message.get("tool_calls") or ())
    return {_normalize_call(function["name"], function.get("arguments")) for function in functions}


def _normalize_call(name: str, arguments: Any) -> Call:
    """Normalize a call's letter case, whitespace and argument order, for comparison."""
    with suppress(ValueError):
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return name, json.dumps(arguments, sort_keys=True, ensure_ascii=False).casefold()


def _extract_words(json_text: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[^\W\d_]|\d+", re.sub(r"\\.|(?<=\d)\.0\b", " ", json_text.lower())))


def _build_name_candidates(tool_set: ToolSet) -> dict[str, str]:
    """Map each name's generated text to the name. The closing quote keeps the texts prefix-free."""
    return {f"{format_json(name)[1:]},": name for name in (get_answer_action_name(tool_set), *tool_set.tools)}


def _build_name_grammar(tool_set: ToolSet) -> str:
    return grammar.build_choice_grammar(tool_set.compute_cached(_build_name_candidates))


def _hash_grammars(tool_set: ToolSet) -> str:
    return compute_digest(
        [
            grammar.ANSWER,
            *(grammar.build_arguments_grammar(tool.input_schema) for tool in tool_set.tools.values()),
        ]
    )
