"""The explorer's script and stylesheet, and their embedding in HTML."""

import base64
import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from markupsafe import Markup

_DIRECTORY = Path(__file__).parent
_SCRIPT_NAMES = ("elements", "word_diff", "rows", "grid", "detail", "labels", "explorer")

SCRIPT = "\n".join((_DIRECTORY / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPT_NAMES)
"""The files share one scope, because an inline script cannot import modules without a server."""
STYLE = (_DIRECTORY / "explorer.css").read_text(encoding="utf-8")

_INLINE_SCRIPT = f'(() => {{\n"use strict";\n{SCRIPT}\nmountReport(document.currentScript);\n}})();'
SCRIPT_HASH = f"sha256-{base64.b64encode(sha256(_INLINE_SCRIPT.encode()).digest()).decode()}"
"""The Content Security Policy source that allows only the script of `render_explorer`."""


def render_explorer(payload: dict[str, Any]) -> Markup:
    """Render the elements that replace a report's `.rl-fallback` parts wherever scripts are allowed."""
    # Without "<", no text can close the script element. The other characters are ASCII.
    payload_json = json.dumps(payload, separators=(",", ":")).replace("<", "\\u003c")
    return Markup(
        f'<style>{STYLE}</style><script type="application/json">{payload_json}</script>'
        f"<script>{_INLINE_SCRIPT}</script>"
    )
