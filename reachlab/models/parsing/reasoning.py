"""Separate a model's reasoning from its answer text."""

import re
from typing import Any

from reachlab.core.case import Message

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_THOUGHT = re.compile(
    r"\s*+(?:<(think|thinking|thought|reasoning)>(?P<tagged>.*?)(?:</\1>|\Z)"
    r"|\[THINK\](?P<bracketed>.*?)(?:\[/THINK\]|\Z)"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>(?P<channel>.*?)(?:<\|end\|>|\Z))",
    re.DOTALL,
)
# Some templates write the opening tag into the prompt, so that only the closing one comes back.
_UNOPENED_THINK_END = re.compile(r"(?<![`\"' ])</think>|</think>(?=\n|\Z)")
_FRAMING_TOKEN = re.compile(
    r"\A(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>"
    r"|<\|(?:return|end|im_end|eot_id|endoftext)\|>\Z|<end_of_turn>\Z"
)


def read_reasoning_and_content(message: Message) -> tuple[str, str]:
    """Return the reasoning and the content of a message or stream delta, each as one string."""
    thought = next((message[key] for key in _REASONING_FIELDS if _is_nonempty_string(message.get(key))), "")
    content = message.get("content")
    if content is None or isinstance(content, str):
        return thought, content or ""
    parts = content if isinstance(content, list) else [content]
    return thought + _join_content_parts(parts, "thinking", "reasoning"), _join_content_parts(
        parts, "text", "refusal"
    )


def _is_nonempty_string(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _join_content_parts(parts: Any, *keys: str) -> str:
    texts: list[Any] = []
    for part in parts:
        if isinstance(part, str):
            part = {"text": part}
        if not isinstance(part, dict):
            continue
        if part.get("type") in ("thinking", "reasoning") and "text" in part:
            part = {"thinking": part["text"]}
        for value in map(part.get, keys):
            texts.append(_join_content_parts(value, "text") if isinstance(value, list) else value)
    return "".join(filter(_is_nonempty_string, texts))


def split_reasoning(message: Message) -> tuple[str, str]:
    """Return the reasoning, from a field or from tags in the content, and the remaining text.

    >>> split_reasoning({"content": "<think>Easy.</think> Four."})
    ('Easy.', 'Four.')
    """
    thought, text = read_reasoning_and_content(message)
    thoughts, position = [thought], 0
    while match := _THOUGHT.match(text, position):
        thoughts.append(match["tagged"] or match["bracketed"] or match["channel"] or "")
        position = match.end()
    if not position and (match := _UNOPENED_THINK_END.search(text)):
        prefix = text[: match.start()]
        is_inside_call = prefix.lstrip().startswith("{") or prefix.count("<tool_call>") > prefix.count(
            "</tool_call>"
        )
        if "<think>" not in prefix and prefix.count("```") % 2 == 0 and not is_inside_call:
            thoughts.append(prefix)
            position = match.end()
    answer_text = _FRAMING_TOKEN.sub("", text[position:].strip()).strip()
    return "\n".join(filter(None, map(str.strip, thoughts))), answer_text
