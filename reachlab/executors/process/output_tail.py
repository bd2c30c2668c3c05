"""The end of a process's output, for error messages."""

_MAX_BYTES = 2000


class OutputTail:
    """Retains the last `_MAX_BYTES` of a stream."""

    def __init__(self, data: bytes | bytearray = b"") -> None:
        self._data = data[-_MAX_BYTES:]

    def append_bytes(self, data: bytes) -> None:
        """Append `data`, and discard the oldest bytes beyond the limit."""
        self._data = (self._data + data)[-_MAX_BYTES:]

    def decode_text(self) -> str:
        """Return the retained bytes as text, without leading or trailing whitespace."""
        return self._data.decode(errors="replace").strip()
