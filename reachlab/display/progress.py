"""Progress bars."""

import sys
from typing import Any

from markupsafe import Markup


def create_progress_bar(total: int, description: str, unit: str, *, enabled: bool = True) -> Any:
    """Create a tqdm bar that appears after 0.5 s and is cleared on close, only in a terminal or notebook."""
    from tqdm import tqdm

    options: dict[str, Any] = {
        "total": total,
        "desc": description,
        "unit": unit,
        "delay": 0.5,
        "leave": False,
    }
    if enabled and "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return tqdm(**options, file=_NotebookOutput(), ncols=80, mininterval=0.25)
    return tqdm(**options, disable=not (enabled and sys.stderr.isatty()))


class _NotebookOutput:
    """Displays the last line written. A widget or a stream would leave stale output in a saved notebook."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def write(self, text: str) -> None:
        if text:
            line = text.strip()
            html_bundle = {"text/html": str(Markup("<pre>{}</pre>").format(line))} if line else {}
            self._handle.update({"text/plain": line, **html_bundle}, raw=True)

    def flush(self) -> None:
        """Do nothing, since `write` is unbuffered."""
