"""A cell output that updates in place, and stays readable after the notebook is saved and reopened.

A saved widget reopens as "model not found", so there are two outputs: static HTML that is always current, and
a widget that replaces it only while the kernel is connected. The static output's CSS hides a disconnected
widget.
"""

import threading
import uuid
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

if TYPE_CHECKING:
    from reachlab.notebook.widgets.saved_output import SavedOutputWidget

_THROTTLE_SECONDS = 0.1
_EMPTY_BUNDLE = {"text/plain": "", "text/html": ""}
_CONNECTED_WIDGET = ".rl-live-KEY:not(.jupyter-widgets-disconnected)"
_STYLE = f"""<style>
:root:has({_CONNECTED_WIDGET}) .rl-static-KEY,
.rl-live-KEY.jupyter-widgets-disconnected,
.jp-OutputArea-child:has(.rl-static-KEY) + :has(.jp-OutputArea-output.lm-Panel):not(:has({_CONNECTED_WIDGET}))
{{ display: none !important; }}
.rl-live-KEY .widget-html-content {{ line-height: inherit; min-width: 0; }}
</style>"""


def is_in_kernel() -> bool:
    """Return whether this is a Jupyter kernel, where outputs can be HTML and can be updated."""
    return hasattr(get_ipython(), "kernel")


def is_interactive() -> bool:
    """Return whether a user can operate a widget. nbconvert and nbval set `allow_stdin` to false."""
    shell: Any = get_ipython()
    if not is_in_kernel() or type(shell).__name__ == "TerminalInteractiveShell":
        return False
    return bool(shell.kernel.get_parent().get("content", {}).get("allow_stdin", True))


class LiveOutput:
    """Displays `content`, any object with `_repr_html_` and `__repr__`, with `widget` below it.

    Create it on the cell's thread; its methods are safe to call from any thread. If `is_interactive()` is
    false, no widget is displayed. Plain IPython prints the text at creation and at each `flush`.

    With `mirror=False`, only `widget` is visible while it is connected, and `content` is what a saved
    notebook keeps. `mirror` may also be a widget, whose `value` is set to the HTML.
    """

    def __init__(self, content: Any, widget: Any = None, *, mirror: Any = True) -> None:
        self._output_id = uuid.uuid4().hex[:12]
        self._lock = threading.RLock()
        self._throttle_timer: threading.Timer | None = None
        self._content, self._is_stale = content, False
        self._published_bundle: dict[str, str] = {}
        self._container: Any = None
        self._mirror: Any = None
        self._saved_output: SavedOutputWidget | None = None
        if widget is not None and is_interactive():
            import ipywidgets

            from reachlab.notebook.widgets import saved_output

            self._mirror = ipywidgets.HTML() if mirror is True else mirror or None
            self._container = ipywidgets.VBox([self._mirror, widget] if mirror else [widget])
            self._container.add_class(f"rl-live-{self._output_id}")
            # Never closed: a page that opens after `finalize_output` also needs the final content.
            self._saved_output = saved_output.SavedOutputWidget(
                f"rl-static-{self._output_id}", self._container.model_id
            )
        self.flush()
        if self._container is not None:
            self._publish_bundle("widget", self._container._repr_mimebundle_() | _EMPTY_BUNDLE, update=False)

    def set_content(self, content: Any) -> None:
        """Replace the content. Rendering is throttled to `_THROTTLE_SECONDS`, and ends with the latest."""
        with self._lock:
            self._content, self._is_stale = content, True
            if self._throttle_timer is None and is_in_kernel():
                self._flush_throttled()

    def flush(self) -> None:
        """Render the latest content now. Call it before the cell ends: nbconvert ignores later updates."""
        with self._lock:
            self._is_stale = False
            bundle = {"text/plain": repr(self._content)}
            if is_in_kernel():
                bundle["text/html"] = html = self._content._repr_html_()
                if self._mirror is not None:
                    self._mirror.value = html
                if self._container is not None:
                    static_html = f'<div class="rl-static-{self._output_id}">{html}</div>'
                    bundle["text/html"] = _STYLE.replace("KEY", self._output_id) + static_html
            if bundle != self._published_bundle:
                self._publish_bundle("static", bundle, update=bool(self._published_bundle))
                self._published_bundle = bundle
                if self._saved_output is not None:
                    self._saved_output.set_bundle(bundle)

    def finalize_output(self, content: Any = None) -> None:
        """Remove the widget, and leave `content` (default: the latest content) as static HTML."""
        with self._lock:
            self._content = self._content if content is None else content
            container, self._container, self._mirror = self._container, None, None
            if container is not None:
                self._publish_bundle("widget", _EMPTY_BUNDLE, update=True)
                _close_widget_tree(container)
            self.flush()

    def _flush_throttled(self) -> None:
        with self._lock:
            self._throttle_timer = None
            if self._is_stale:
                self.flush()
                self._throttle_timer = threading.Timer(_THROTTLE_SECONDS, self._flush_throttled)
                self._throttle_timer.daemon = True
                self._throttle_timer.start()

    def _publish_bundle(self, output_name: str, bundle: dict[str, Any], *, update: bool) -> None:
        if is_in_kernel():
            transient = {"display_id": f"{self._output_id}-{output_name}"}
            publish_display_data(bundle, transient=transient, update=update)  # type: ignore[no-untyped-call]
        else:
            print(bundle["text/plain"])


def _close_widget_tree(widget: Any) -> None:
    for child in getattr(widget, "children", ()):
        _close_widget_tree(child)
    widget.close()
