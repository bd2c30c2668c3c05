"""Connect the explorer of each displayed comparison to the kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reachlab.notebook.live_output import LiveOutput, is_interactive

if TYPE_CHECKING:
    from reachlab.experiments.comparison.result import Comparison


class _EmptyContent:
    def __repr__(self) -> str:
        return ""

    def _repr_html_(self) -> str:
        return ""


def register_comparison_formatter(shell: Any) -> None:
    """Display a `CasesSaverWidget` before each comparison, whose own output stays static HTML."""
    shell.display_formatter.mimebundle_formatter.for_type_by_name(
        "reachlab.experiments.comparison.result", "Comparison", _display_cases_saver
    )


def _display_cases_saver(comparison: Comparison) -> None:
    if is_interactive():
        from reachlab.notebook.widgets.cases_saver import CasesSaverWidget

        LiveOutput(_EmptyContent(), CasesSaverWidget(comparison.plan), mirror=False)
