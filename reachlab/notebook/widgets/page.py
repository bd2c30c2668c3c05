"""A widget that displays HTML rendered in Python, with the controls that its `kind` selects."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from reachlab.core.errors import ReachlabError
from reachlab.core.unicode_escape import escape_invisible

_CONTROLS_DIRECTORY = Path(__file__).with_name("controls")


@cache
def _read_sources(*paths: Path) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


class PageWidget(anywidget.AnyWidget):
    """`on_message` receives each message from the controls, which `controls/KIND.js` defines.

    A control is locked from its click until `on_message` returns. A `ReachlabError` is displayed below it.
    """

    # anywidget keeps one stylesheet for each class, so it has the rules of every kind.
    _css = _read_sources(Path(__file__).with_suffix(".css"), *sorted(_CONTROLS_DIRECTORY.glob("*.css")))
    kind = traitlets.Unicode().tag(sync=True)
    value = traitlets.Unicode().tag(sync=True)
    options = traitlets.Dict().tag(sync=True)
    error_message = traitlets.Unicode().tag(sync=True)
    handled_action_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, kind: str, on_message: Callable[[dict[str, Any]], None], **traits: Any) -> None:
        self._esm = _read_sources(Path(__file__).with_suffix(".js"), _CONTROLS_DIRECTORY / f"{kind}.js")
        super().__init__(kind=kind, **traits)

        def handle_message(_: object, message: dict[str, Any], __: object) -> None:
            action_id = message.pop("action_id", self.handled_action_id)
            try:
                self.error_message = ""
                on_message(message)
            except ReachlabError as error:
                self.error_message = escape_invisible(str(error))
            finally:
                self.handled_action_id = action_id

        self.on_msg(handle_message)
