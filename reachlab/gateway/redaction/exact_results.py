"""An in-memory cache of the exact text of results that the log stores redacted."""

from collections import OrderedDict

_MAX_CHARACTERS = 32 << 20
_ENTRY_OVERHEAD = 256


class ExactResultCache:
    """The exact JSON text of the latest redacted results, by call id."""

    def __init__(self) -> None:
        self._texts: OrderedDict[int, str] = OrderedDict()
        self._size = 0

    def add_text(self, call_id: int, text: str) -> None:
        """Cache a result, and evict the oldest ones beyond the size limit."""
        self._texts[call_id] = text
        self._size += len(text) + _ENTRY_OVERHEAD
        while self._size > _MAX_CHARACTERS and len(self._texts) > 1:
            self._size -= len(self._texts.popitem(last=False)[1]) + _ENTRY_OVERHEAD

    def get_text(self, call_id: int) -> str | None:
        """The text, or `None` if it was evicted or another process made the call."""
        return self._texts.get(call_id)
