"""The result of `improve`. No variant is stored until `accept` is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.errors import InputError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.core.variant import Variant
from reachlab.display import html, text
from reachlab.display.diff import render_word_diff
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.variant_merge import format_kept_parts, list_kept_parts

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Proposal:
    """The new descriptions from one strategy, and their accuracy gain on the working cases."""

    strategy: str
    descriptions: dict[str, str]
    gain: float
    added_tokens: int


@defer_interrupts_in_methods
@dataclass(repr=False)
class Improvement:
    """The best rewrite, its single verdict on the holdout cases, and the rejected proposals."""

    original_descriptions: Mapping[str, str]
    evaluated: Sequence[Proposal]
    rejected: Sequence[tuple[str, str, str]]
    best_proposal: Proposal | None
    comparison: Comparison | None
    """The confirmation, or `None` if no proposal had a positive gain."""
    _save_variant: Callable[[Variant], Variant]
    accepted_name: str | None = None
    _kept_parts: Sequence[str] = ()

    @property
    def variant(self) -> Variant | None:
        """The best rewrite, as a variant that is not stored."""
        return self.comparison.plan.variants[1] if self.comparison else None

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.comparison:
            return self.comparison.verdict
        if self.evaluated or self.rejected:
            return "No proposal raised working-set accuracy, so the held-out cases were not used."
        return "No proposal was generated: the working cases have no misses, or too few."

    @property
    def proposals(self) -> pd.DataFrame:
        """Every proposal with its exploratory gain, and why it was or was not chosen."""
        import pandas as pd

        def describe_outcome(proposal: Proposal) -> str:
            if proposal is self.best_proposal:
                return "Chosen."
            return "Rejected: not the highest gain." if proposal.gain > 0 else "Rejected: no gain."

        rows: list[tuple[Any, ...]] = [
            (
                proposal.strategy,
                text.format_count(len(proposal.descriptions), "tool"),
                proposal.gain,
                proposal.added_tokens,
                describe_outcome(proposal),
            )
            for proposal in self.evaluated
        ]
        rows += [(strategy, tool, None, None, reason) for strategy, tool, reason in self.rejected]
        frame = pd.DataFrame(rows, columns=["move", "rewords", "exploratory_gain", "tokens_added", "fate"])
        return frame.astype({"exploratory_gain": "float64", "tokens_added": "Int64"})

    def accept(self, name: str = "improved") -> Variant:
        """Store the rewrite as the variant `name`. An existing variant keeps its other changes."""
        if self.variant is None:
            raise InputError(f"There is nothing to accept. {self.verdict}")
        saved_variant = self._save_variant(self.variant.model_copy(update={"name": name}))
        self.accepted_name, self._kept_parts = name, list_kept_parts(saved_variant, self.variant)
        return saved_variant

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the new descriptions and the tables, for JSON."""
        return {
            "verdict": self.verdict,
            "accepted": self.accepted_name,
            "descriptions": self._get_new_descriptions(),
            "proposals": self.proposals,
            "held_out": self.comparison and self.comparison.summary,
        }

    def __repr__(self) -> str:
        changes = "\n".join(
            f"{name}\n  - {self.original_descriptions[name]}\n  + {description}"
            for name, description in self._get_new_descriptions().items()
        )
        parts = [self.verdict, changes, text.format_table(self.proposals), self._format_next_step()]
        return escape_invisible("\n\n".join(filter(None, parts)))

    def _repr_html_(self) -> str:
        diffs = {
            name: render_word_diff(self.original_descriptions[name], description)
            for name, description in self._get_new_descriptions().items()
        }
        return html.render_html(
            "experiments/optimization/improvement.html",
            improvement=self,
            diffs=diffs,
            advice=self._format_next_step(),
        )

    def _get_new_descriptions(self) -> dict[str, str]:
        return self.best_proposal.descriptions if self.best_proposal else {}

    def _format_next_step(self) -> str:
        if self.accepted_name:
            return f"It is stored as the variant {self.accepted_name!r}.{format_kept_parts(self._kept_parts)}"
        accept_hint = (
            " Review the descriptions, then call `.accept()` or pass `--accept NAME`."
            if self.best_proposal
            else ""
        )
        return f"No variant was stored.{accept_hint}"
