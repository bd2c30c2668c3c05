"""Display a call's streamed output while the call runs."""

import contextvars
import threading
from collections import deque
from typing import Any

from reachlab.display.html import render_html
from reachlab.display.text import format_chunk_lines
from reachlab.notebook.live_output import LiveOutput, is_in_kernel

_MAX_LINES = 12


class _Lines(tuple[str, ...]):
    def __repr__(self) -> str:
        return "\n".join(self)

    def _repr_html_(self) -> str:
        return render_html("notebook/streamed_output.html", lines=self) if self else ""


class StreamedOutput:
    """Displays the last `_MAX_LINES` lines. A call that streams nothing creates no output."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_MAX_LINES)
        self._output: LiveOutput | None = None
        self._lock = threading.Lock()
        self._cell_context = contextvars.copy_context()  # Identifies the output's cell to the kernel.

    def append_chunk(self, chunk: Any) -> None:
        """Display one more chunk. Safe to call from any thread."""
        lines = format_chunk_lines(chunk)
        if not is_in_kernel():
            print(*lines, sep="\n")
            return
        with self._lock:
            self._lines.extend(lines)
            if self._output is None:
                self._output = self._cell_context.run(LiveOutput, _Lines(self._lines))
            else:
                self._output.set_content(_Lines(self._lines))

    def finalize_output(self, *, keep_lines: bool) -> None:
        """Clear the lines, unless `keep_lines` is set because the call failed and has no other output."""
        if self._output:
            self._output.finalize_output(_Lines(self._lines if keep_lines else ()))
