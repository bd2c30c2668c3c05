"""Add the instructions of MCP servers to a conversation's system prompt, as MCP clients do."""

from collections.abc import Sequence

from reachlab.core.case import Message


def add_instructions(messages: list[Message], instructions: Sequence[str]) -> list[Message]:
    """Return `messages` with each of `instructions` appended to the system prompt, unless that contains it.

    >>> add_instructions([{"role": "system", "content": "Be brief."}], ["Prices are in cents.", "Be brief."])
    [{'role': 'system', 'content': 'Be brief.\\n\\nPrices are in cents.'}]
    """
    if not instructions:
        return messages
    has_system_prompt = bool(messages) and messages[0]["role"] in ("system", "developer")
    system_message: Message = messages[0] if has_system_prompt else {"role": "system"}
    content = system_message.get("content") or ""
    prompt = content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
    # A system prompt from a trace already has the instructions that its client added.
    if not (new_text := "\n\n".join(text for text in instructions if text not in prompt)):
        return messages
    if isinstance(content, str):
        content = f"{content}\n\n{new_text}" if content else new_text
    else:
        content = [*content, {"type": "text", "text": new_text}]
    return [{**system_message, "content": content}, *messages[has_system_prompt:]]
