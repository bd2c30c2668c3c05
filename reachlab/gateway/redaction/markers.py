"""Refuse a call in which `[secret]` may stand for text that was redacted."""

import re
from collections.abc import Iterator
from typing import Any

from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import SECRET_MARKER
from reachlab.gateway.call import OWNER, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.store.redactions import RedactionStore

_CONTEXT_LENGTH = 8
_MAX_FRAGMENTS = 64


def check_markers(context: CallContext, store: RedactionStore, secrets: Secrets) -> None:
    """Raise `CallError` unless every `[secret]` in the original arguments is the caller's own text.

    An agent that was sent redacted text may have moved the marker anywhere. The owner has exact values,
    so its marker is refused only if the adjacent characters match those of a redaction in the log.
    """
    call = context.call
    is_owner = call.is_by_owner
    saw_redaction = call.saw_redaction or (
        not is_owner and store.has_redacted_output(call.agent, call.conversation)
    )
    for name, value in (
        context.original_arguments.items() if isinstance(context.original_arguments, dict) else ()
    ):
        texts = [text for text in _iterate_strings([name, value]) if SECRET_MARKER in text]
        if is_owner:  # Text that contains a plaintext secret has not been redacted.
            texts = [text for text in texts if not secrets.contains_known(text)]
        fragments = {fragment for text in texts for fragment in _extract_fragments(text)}
        if fragments and (
            saw_redaction
            or len(fragments) > _MAX_FRAGMENTS
            or store.contains_any(fragments, None if call.agent == OWNER else call.agent)
        ):
            advice = (
                "Use `result.value`, which is exact, or write the real text."
                if is_owner
                else "Leave the redacted part out of the call, or ask the user to make this change."
            )
            message = f"{name}: {SECRET_MARKER} stands for text that was redacted, so the call did not run."
            raise CallError("invalid", "redacted", f"{message} {advice}", field=name)


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _extract_fragments(text: str) -> Iterator[str]:
    """Yield each marker with its preceding text, and with its following text, JSON-escaped as in the log."""
    for match in re.finditer(re.escape(SECRET_MARKER), text):
        before = text[max(0, match.start() - _CONTEXT_LENGTH) : match.start()].rpartition("\n")[2].lstrip()
        after = text[match.end() : match.end() + _CONTEXT_LENGTH].partition("\n")[0].rstrip()
        is_bare = not re.search(r"\w", before + after) or before.lower() in ("bearer ", "basic ", "token ")
        if is_bare:
            yield SECRET_MARKER
        for adjacent_text in (before, after):
            if re.search(r"\w", adjacent_text):
                yield dump_json(before + SECRET_MARKER if adjacent_text is before else SECRET_MARKER + after)[
                    1:-1
                ]
