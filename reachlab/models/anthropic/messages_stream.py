"""Build one message from the events of a Messages stream."""

from io import StringIO
from typing import Any

from reachlab.models.backend import TextCallback
from reachlab.models.encoding import coerce_dict
from reachlab.models.endpoint.response_reader import ResponseReader

_APPENDED_FIELDS = ("text", "thinking", "signature", "partial_json")


class MessagesReader(ResponseReader):
    """Reads a Messages response. A streamed call's input stays a string, under `partial_json`."""

    def __init__(self, on_text: TextCallback | None) -> None:
        super().__init__(on_text)
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[str, dict[str, Any]] = {}

    def _handle_event(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._message = coerce_dict(event.get("message"))
                self._update_usage(self._message)
            case "content_block_start":
                self._blocks[str(event.get("index"))] = coerce_dict(event.get("content_block"))
            case "content_block_delta":
                block = self._blocks.setdefault(str(event.get("index")), {"type": "text"})
                self._append_delta(block, coerce_dict(event.get("delta")))
            case "message_delta":
                self._message |= coerce_dict(event.get("delta"))
                self._update_usage(event)
            case "message_stop":
                self.is_done = True

    def _append_delta(self, block: dict[str, Any], delta: dict[str, Any]) -> None:
        self._emit_text(delta.get("text") or delta.get("thinking"))
        for field in _APPENDED_FIELDS:
            if isinstance(fragment := delta.get(field), str):
                if not isinstance(buffer := block.get(field), StringIO):
                    fragment = f"{buffer or ''}{fragment}"
                    buffer = block[field] = StringIO(newline="")
                buffer.write(fragment)

    def _update_usage(self, source: dict[str, Any]) -> None:
        """The counts are cumulative, and a null one is unchanged."""
        counts = coerce_dict(source.get("usage"))
        self._usage |= {name: count for name, count in counts.items() if count is not None}

    def _assemble_body(self) -> dict[str, Any] | None:
        if not self._message.get("stop_reason"):
            return None
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}
