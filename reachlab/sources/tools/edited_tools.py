"""Read an edited copy of the registered tools."""

import warnings
from collections.abc import Mapping
from contextlib import suppress

from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.sources.formats.documents import Document
from reachlab.sources.tools.reader import ToolSource, read_source


def read_edited_tools(source: ToolSource | Document, registered: Mapping[str, Tool]) -> list[Tool]:
    """Read an edited copy of the `registered` tools. A tool that the edit made unreadable is an error."""
    spec = read_source(source, {}, {})
    for server in spec.servers:
        server.close()
    if skipped := dict(spec.document.skipped_tools):
        for origin in {tool.origin for tool in registered.values() if tool.origin}:
            with warnings.catch_warnings(action="ignore"), suppress(InputError):
                original = read_source(origin, {}, {}, offline=True).document
                for name in original.skipped_tools.keys() - registered.keys():
                    skipped.pop(name, None)
    for reason in skipped.values():
        raise InputError(
            f"{spec.document.name}: {reason.rstrip('.')}. Correct it, since it cannot be sent to a model."
        )
    return spec.tools
