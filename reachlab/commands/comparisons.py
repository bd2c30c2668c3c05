"""Commands that compare variants."""

from collections.abc import Mapping, Sequence
from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.comparison_output import add_output_options
from reachlab.commands.edited_copies import WORDING_SYNTAX, read_wordings
from reachlab.commands.reports import add_report_options
from reachlab.core.errors import InputError

_PLAN_SYNTAX = {
    "cases": "CASES",
    "variants": "[VARIANT...]",
    "variant": "--variant --variants NAME,...",
    **WORDING_SYNTAX,
    "prices": "--prices INPUT OUTPUT",
    "cache_prices": "--cache-prices READ WRITE",
}


def _add_plan_arguments(command: Command) -> Command:
    """Wrap `compare` or `estimate`, so that it reads the variants and the models from several arguments."""

    def handle_command(
        context: CommandContext,
        variants: list[str],
        model: list[Any] | None,
        variant: Sequence[str] = (),
        wording: list[Any] | None = None,
        label_map: Sequence[str] = (),
        prices: tuple[float, float] | None = None,
        cache_prices: tuple[float, float] | None = None,
        **options: Any,
    ) -> object:
        """
        Args:
            variants: The variants to compare with `base`. Default: all that apply to these tools.
            variant: The same as VARIANT.
            wording: An edited copy of the tools, which is sent exactly, as a variant.
            label_map: Map a tool that the edited copy removes to its replacement (`a|b` for a split), or name
                a file of such pairs.
            prices: The prices per million input and output tokens.
            cache_prices: With `--prices`, the prices per million tokens read from and written to the
                prompt cache.
        """
        from reachlab.models.model import Model

        lab, models = context.lab, model or [None]
        stored_variants = lab.variants()
        names = [
            name
            for token in (*variants, *variant)
            for name in ([token] if token in stored_variants else token.split(","))
        ]
        all_variants = [*names, *read_wordings(context, wording, label_map)]
        if cache_prices and not prices:
            raise InputError("--cache-prices requires --prices INPUT OUTPUT.")
        if prices:
            all_prices = (*prices, *(cache_prices or ()))
            models = [item if isinstance(item, Model) else Model(item, prices=all_prices) for item in models]
        return command.execute(context, variants=all_variants or None, model=models, **options)

    return command.wrap(handle_command, _PLAN_SYNTAX)


def _handle_request(context: CommandContext, case: str, **options: Any) -> object:
    from reachlab.core.case import Case

    variable = context.variables.get(case)
    return context.lab.request(variable if isinstance(variable, str | Case | Mapping) else case, **options)


def _handle_demo(context: CommandContext, model: Any) -> object:
    """Compare vague and precise descriptions of 12 similar tools."""
    from importlib.resources import files

    demo_directory = files("reachlab_demo")
    # Use a separate lab, so that the demo's variant is not stored with the user's variants.
    with type(context.lab)(context.lab.folder / "demo") as lab:
        lab.load(str(demo_directory / "lookalikes.yaml"))
        return lab.compare(str(demo_directory / "lookalikes.csv"), model=model, orders=2)


COMPARE = add_output_options(_add_plan_arguments(Command("compare")))
ESTIMATE = _add_plan_arguments(Command("estimate"))
COMMANDS = [
    COMPARE,
    ESTIMATE,
    add_report_options(Command("list-comparisons")),
    add_output_options(Command("get-comparison", {"comparison_id": "[ID]"})),
    Command("request", {"case": "QUERY..."}, _handle_request),
    add_output_options(Command("demo", handler=_handle_demo, method_name="run")),
]
