"""Estimate token counts without the model's tokenizer."""

from math import ceil


def estimate_tokens(text: bytes) -> int:
    """Estimate the tokens in UTF-8 `text` at four bytes a token, which fits both English and Chinese."""
    return ceil(len(text) / 4)
