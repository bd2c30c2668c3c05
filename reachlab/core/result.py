"""The result of a gateway call."""

import json
from dataclasses import dataclass, fields, replace
from html import escape
from typing import Any, Literal

from reachlab.core.content_blocks import format_blocks
from reachlab.core.unicode_escape import escape_invisible

Status = Literal[
    "ok", "invalid", "denied", "limited", "pending", "rejected", "timeout", "unavailable", "error"
]

_VALUE_NOT_STORED = (
    "The call succeeded, but its result contained a secret, which the log does not store. "
    "`encoded` has the redacted result. Make a new call only if it is safe to run the tool again."
)
_MAX_DISPLAY_LENGTH = 2000
_STATUS_COLORS = {"ok": "var(--jp-success-color1, #2e7d32)", "pending": "var(--jp-warn-color0, #e65100)"}


@dataclass(slots=True, repr=False)
class Result:
    """The outcome of one call.

    >>> Result("ok", "add", {"a": 1, "b": 2}, value=3, encoded="3")
    ok: add(a=1, b=2) -> 3
    """

    status: Status
    tool: str
    arguments: Any
    """As JSON values, with secrets redacted."""
    value: Any = None
    """Exactly what the tool returned, JSON or not. Secrets in it are not redacted."""
    error: str | None = None
    """Why the status is not `ok`."""
    ticket: str | None = None
    id: int | None = None
    """The call's row in the log."""
    version: str | None = None
    encoded: str | None = None
    """The value as JSON text, with secrets redacted. The log and the model receive this."""
    handle: str | None = None
    """A reference to the value, which the same agent can pass as an argument in later calls."""
    field: str | None = None
    """The argument that made the call invalid."""
    retry_after: float | None = None
    """Seconds to wait before retrying a `limited` or `unavailable` call."""
    fallback: str | None = None
    """Which fallback supplied the value and why, if one did."""
    replayed: bool = False
    """Whether this is the outcome of an earlier call, and nothing ran."""
    note: str | None = None
    attempts: int = 0
    gateway_ms: float = 0.0
    queue_ms: float = 0.0
    approval_ms: float = 0.0
    execution_ms: float = 0.0
    redacted: bool = False
    """Whether secrets were redacted in `encoded`, so that it differs from `value`."""
    content: list[dict[str, Any]] | None = None
    """The text and media blocks that an MCP tool sent with its structured `value`, with secrets redacted."""

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.status == "ok"

    def require_value(self) -> Result:
        """This result, or an `error` if it was read from the log, which lacks the redacted part of it."""
        if self.ok and self.redacted and self.value is None:
            return replace(self, status="error", error=_VALUE_NOT_STORED)
        return self

    def allow_redacted(self) -> Result:
        """The inverse of `require_value`, for output that shows only the redacted text."""
        return replace(self, status="ok", error=None) if self.error == _VALUE_NOT_STORED else self

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values, with secrets redacted."""
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "encoded"}
        return values if self.encoded is None else values | {"value": json.loads(self.encoded)}

    def __repr__(self) -> str:
        outcome = f" -> {self._format_outcome()}" if self.ok else f"\n{self._format_outcome()}"
        return "\n".join([f"{self.status}: {self._format_call()}{outcome}", *self._format_notes()])

    def _repr_html_(self) -> str:
        color = _STATUS_COLORS.get(self.status, "var(--jp-error-color1, #d32f2f)")
        notes_html = "".join(
            f'<div style="opacity: 0.7">{escape(line)}</div>' for line in self._format_notes()
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="border-left: 3px solid {color}; '
            f'padding-left: 0.7em; overflow-wrap: anywhere"><b style="color: {color}">{self.status}</b> '
            f'<code>{escape(self._format_call())}</code><pre style="white-space: pre-wrap; margin: 0.2em 0">'
            f"{escape(self._format_outcome())}</pre>{notes_html}</div>"
        )

    def _format_call(self) -> str:
        if not isinstance(self.arguments, dict):
            return _truncate_and_escape(f"{self.tool}({self.arguments!r})")
        return _truncate_and_escape(
            f"{self.tool}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"
        )

    def _format_outcome(self) -> str:
        return _truncate_and_escape((self.encoded or repr(self.value)) if self.ok else self.error or "")

    def _format_notes(self) -> list[str]:
        replay_note = self.replayed and "Replayed: this is the first call's outcome, and nothing ran again."
        notes = (self.content and format_blocks(self.content), self.fallback, replay_note, self.note)
        return [_truncate_and_escape(line) for line in notes if line]


def _truncate_and_escape(text: str) -> str:
    """Truncate `text` to `_MAX_DISPLAY_LENGTH` characters, and escape terminal control characters."""
    prefix = escape_invisible(text[:_MAX_DISPLAY_LENGTH])
    return prefix if len(text) <= _MAX_DISPLAY_LENGTH else f"{prefix}… ({len(text):,} characters)"
