"""Commands that search for better tool descriptions and confirm them."""

from collections.abc import Sequence
from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.comparison_output import add_output_options
from reachlab.commands.edited_copies import WORDING_SYNTAX, read_wordings
from reachlab.core.errors import InputError


def _handle_explore(
    context: CommandContext,
    cases: Any,
    variants: list[str],
    wording: list[Any] | None = None,
    label_map: Sequence[str] = (),
    **options: Any,
) -> object:
    """
    Args:
        wording: An edited copy of the tools, which is sent exactly, as a variant.
        label_map: Map a tool that the edited copy removes to its replacement (`a|b` for a split).
    """
    return context.lab.explore(cases, *variants, *read_wordings(context, wording, label_map), **options)


def _handle_confirm(
    context: CommandContext,
    variant: str | None = None,
    wording: list[Any] | None = None,
    label_map: Sequence[str] = (),
    **options: Any,
) -> object:
    """
    Args:
        wording: An edited copy of the tools, which is sent exactly, instead of VARIANT.
        label_map: Map a tool that the edited copy removes to its replacement (`a|b` for a split).
    """
    variants: list[Any] = [*filter(None, [variant]), *read_wordings(context, wording, label_map)]
    if len(variants) != 1:
        raise InputError("specify one variant to confirm: VARIANT, or --wording FILE.")
    return context.lab.confirm(variant=variants[0], **options)


def _handle_improve(
    context: CommandContext, no_writer: bool = False, accept: str | None = None, **options: Any
) -> object:
    """
    Args:
        no_writer: Use only the rewrite strategies that need no model.
        accept: Store the rewrite as this variant.
    """
    if no_writer:
        options["writer"] = False
    improvement = context.lab.improve(**options)
    if accept and improvement.variant:
        improvement.accept(accept)
    return improvement


COMMANDS = [
    add_output_options(
        Command("explore", {"cases": "CASES", "variants": "[VARIANT...]"} | WORDING_SYNTAX, _handle_explore)
    ),
    add_output_options(
        Command("confirm", {"cases": "CASES", "variant": "[VARIANT]"} | WORDING_SYNTAX, _handle_confirm)
    ),
    Command("improve", {"cases": "CASES", "accept": "--accept NAME"}, _handle_improve),
    Command("ablate", {"tool": "TOOL", "cases": "CASES"}),
    Command("suggest-cases", {"path": "[FILE]"}),
]
