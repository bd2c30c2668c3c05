"""`reachlab export`: without a file, stdout has only the exported text, so that it can be piped."""

import sys
from typing import Any

from reachlab.cli.context import TerminalContext
from reachlab.commands.tool_review import EXPORT
from reachlab.core.unicode_escape import escape_invisible


def _handle_export(context: TerminalContext, **options: Any) -> object:
    export = EXPORT.execute(context, **options)
    if options["path"] or context.is_json_output or not export.text:
        return export
    for note in export.format_notes():
        print(escape_invisible(note), file=sys.stderr)
    return export.redacted_text.removesuffix("\n")


COMMANDS = [EXPORT.wrap(_handle_export)]
