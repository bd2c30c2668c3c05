"""The options `--wording` and `--label-map`, which read edited copies of the tools as variants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reachlab.commands.command import CommandContext
from reachlab.commands.variants import parse_label_map_options
from reachlab.core.errors import InputError

if TYPE_CHECKING:
    from reachlab.core.variant import Variant

WORDING_SYNTAX = {"wording": "--wording FILE", "label_map": "--label-map OLD=NEW"}


def read_wordings(
    context: CommandContext, sources: list[Any] | None, label_map: Sequence[str]
) -> list[Variant]:
    """Read each of `sources` as a variant. One that already is a `Variant` is returned unchanged."""
    from reachlab.core.variant import Variant
    from reachlab.lab.isolated_tools import read_isolated_tools
    from reachlab.sources.tools.modules import parse_module_source

    if label_map and not sources:
        raise InputError("--label-map applies to an edited copy. Pass that with --wording FILE.")
    entries = parse_label_map_options(label_map)

    def read_source(source: Any) -> Variant:
        if parse_module_source(source):  # It may have the same module name as the registered tools.
            return context.lab.wording(read_isolated_tools([source]), source, label_map=entries)
        return source if isinstance(source, Variant) else context.lab.wording(source, label_map=entries)

    return list(map(read_source, sources or ()))
