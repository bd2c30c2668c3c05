"""Read a response body, which is JSON or a stream of server-sent events."""

import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from io import StringIO
from typing import Any

from reachlab.core.errors import ProviderError
from reachlab.models.backend import TextCallback
from reachlab.models.errors import NonRetryableError, format_excerpt

MAX_RESPONSE_MB = 64
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class ResponseReader(ABC):
    """Parses a response incrementally. The body determines the format, as `Content-Type` is unreliable."""

    def __init__(self, on_text: TextCallback | None) -> None:
        self.is_done = False
        """Whether the stream has sent its last event, or an error."""
        self._on_text = on_text
        self._buffer = bytearray()
        self._byte_count = 0
        self._is_event_stream: bool | None = None
        self._event_lines: list[bytes] = []
        self._final_body: dict[str, Any] | None = None

    def feed_bytes(self, data: bytes) -> None:
        """Consume the next chunk of the response body."""
        self._byte_count += len(data)
        if self._byte_count > MAX_RESPONSE_MB << 20:
            raise NonRetryableError(f"the reply is longer than {MAX_RESPONSE_MB} MB")
        self._buffer += data
        if self._is_event_stream is None and len(stripped := self._buffer.lstrip(b"\xef\xbb\xbf \r\n")) >= 5:
            self._is_event_stream = stripped.startswith((b"data:", b"event", b":", b"id:", b"retry"))
            self._buffer = stripped
        if self._is_event_stream and b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._handle_line(bytes(line))

    def build_body(self) -> dict[str, Any]:
        """Return the body in the format of a response that is not streamed."""
        if not self._is_event_stream:
            whole_body = _parse_json_object(bytes(self._buffer))
            return finalize_value(whole_body) if _SURROGATE_ESCAPE.search(self._buffer) else whole_body
        self._handle_line(bytes(self._buffer))
        body = self._final_body or (None if self._event_lines else self._assemble_body())
        if body is None:
            raise ProviderError("the stream ended prematurely")
        finalized_body: dict[str, Any] = finalize_value(body)
        return finalized_body

    def _handle_line(self, line: bytes) -> None:
        field, _, value = line.strip().partition(b":")
        if field in (b"data", b"error") and not self.is_done:
            if value.strip() == b"[DONE]":
                self.is_done = True
            elif value:
                self._event_lines.append(value)
                # An event may span lines, and some servers leave out the blank line that ends one.
                if len(self._event_lines) == 1:
                    with suppress(ProviderError):
                        self._dispatch_event(is_error=field == b"error")
        elif not field and not value and self._event_lines:
            self._dispatch_event(is_error=False)
        elif field.startswith(b"{"):
            self._final_body = _parse_json_object(line)

    def _dispatch_event(self, is_error: bool) -> None:
        event = _parse_json_object(b"\n".join(self._event_lines))
        self._event_lines.clear()
        if is_error or event.get("error") or "error" in (event.get("object"), event.get("type")):
            self._final_body, self.is_done = {"error": event.get("error") or event}, True
        else:
            self._handle_event(event)

    def _emit_text(self, text: Any) -> None:
        if self._on_text and text and isinstance(text, str):
            self._on_text(text)

    @abstractmethod
    def _handle_event(self, event: dict[str, Any]) -> None:
        """Consume an event that is not an error."""

    @abstractmethod
    def _assemble_body(self) -> dict[str, Any] | None:
        """Return the body that the events describe, or `None` if they are incomplete."""


def finalize_value(value: Any) -> Any:
    """Return a copy of `value` in which each `StringIO` is a string, and every string is valid Unicode."""
    if isinstance(value, StringIO):
        return _repair_surrogates(value.getvalue())
    if isinstance(value, dict):
        return {key: finalize_value(item) for key, item in value.items()}
    if isinstance(value, str):
        return _repair_surrogates(value)
    return [finalize_value(item) for item in value] if isinstance(value, list) else value


def _repair_surrogates(text: str) -> str:
    """Join surrogate pairs split between deltas, and replace lone surrogates, which cannot be stored."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _parse_json_object(data: bytes) -> dict[str, Any]:
    text = data.decode(errors="replace")
    try:
        body = json.loads(text)
    except ValueError, RecursionError:
        body = None
    if isinstance(body, list) and len(body) == 1:
        body = body[0]
    if not isinstance(body, dict):
        raise ProviderError(f"the reply is not a JSON object: {format_excerpt(text)}")
    return body
