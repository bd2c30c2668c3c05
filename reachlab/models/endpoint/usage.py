"""Read each API's token counts as inclusive totals."""

from typing import Any, NamedTuple

from reachlab.models.encoding import coerce_dict


class Usage(NamedTuple):
    """The token counts of `Reply`. A count is `None` if the server did not report it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


def read_openai_usage(value: Any, input_field: str, output_field: str) -> Usage:
    """Read the `usage` of Chat Completions or Responses, which differ in the names of two fields.

    Gemini and xAI count reasoning only in `total_tokens`:

    >>> usage = {"prompt_tokens": 300, "completion_tokens": 15, "total_tokens": 915}
    >>> read_openai_usage(usage, "prompt_tokens", "completion_tokens").output_tokens
    615
    """
    usage = coerce_dict(value)
    input_count, output_count = _read_count(usage, input_field), _read_count(usage, output_field)
    # DeepSeek, and proxies to Anthropic, report cache counts at the top level.
    input_details = usage | coerce_dict(usage.get(f"{input_field}_details"))
    cached_count = _read_count(
        input_details, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"
    )
    write_count = _read_count(input_details, "cache_write_tokens", "cache_creation_input_tokens")
    reasoning_count = _read_count(coerce_dict(usage.get(f"{output_field}_details")), "reasoning_tokens")
    if input_count is not None:
        if (cache_count := (cached_count or 0) + (write_count or 0)) > input_count:
            input_count += cache_count  # The server's input count excludes them.
        unlisted_count = (_read_count(usage, "total_tokens") or 0) - input_count - (output_count or 0)
        if unlisted_count > 0:
            if output_count is not None:
                reasoning_count = max(reasoning_count or 0, unlisted_count)
            output_count = (output_count or 0) + unlisted_count
    return Usage(input_count, output_count, cached_count, write_count, reasoning_count)


def read_anthropic_usage(value: Any) -> Usage:
    """Read the `usage` of Messages, whose `input_tokens` excludes the tokens of the prompt cache."""
    usage = coerce_dict(value)
    uncached_count = _read_count(usage, "input_tokens")
    cached_count = _read_count(usage, "cache_read_input_tokens")
    write_count = _read_count(usage, "cache_creation_input_tokens")
    return Usage(
        None if uncached_count is None else uncached_count + (cached_count or 0) + (write_count or 0),
        _read_count(usage, "output_tokens"),
        cached_count,
        write_count,
        _read_count(coerce_dict(usage.get("output_tokens_details")), "thinking_tokens"),
    )


def _read_count(usage: dict[str, Any], *keys: str) -> int | None:
    """Return the first valid count under `keys`."""
    for key in keys:
        if type(count := usage.get(key)) is int and 0 <= count < 1 << 40:
            return count
    return None
