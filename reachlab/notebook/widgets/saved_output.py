"""Keep a cell's static output current after a page reload, so that a save stores the latest content."""

from pathlib import Path

import anywidget
import traitlets


class SavedOutputWidget(anywidget.AnyWidget):
    """A widget without a view, whose front end writes `bundle` into the notebook document.

    A page forgets display ids when it reloads or reopens the notebook, and then ignores display updates.
    It does restore widgets. The first page receives display updates, so `bundle` is sent only to later ones.
    """

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    static_class = traitlets.Unicode().tag(sync=True)
    """The CSS class that identifies the static output."""
    container_id = traitlets.Unicode().tag(sync=True)
    """The model id of the live widget that is displayed below it."""
    bundle = traitlets.Dict().tag(sync=True)

    def __init__(self, static_class: str, container_id: str) -> None:
        super().__init__(static_class=static_class, container_id=container_id)
        self._load_count = 0
        self._latest_bundle: dict[str, str] = {}
        self.on_msg(self._handle_page_load)

    def set_bundle(self, bundle: dict[str, str]) -> None:
        """Store the static output's latest MIME bundle."""
        self._latest_bundle = bundle
        self._sync_bundle()

    def _handle_page_load(self, *_: object) -> None:
        self._load_count += 1
        self._sync_bundle()

    def _sync_bundle(self) -> None:
        if self._load_count > 1:
            self.bundle = self._latest_bundle
