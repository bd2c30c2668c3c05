"""The options of a comparison. Each field's default and docstring also appear in `Lab`'s signatures."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt, field_serializer, field_validator

from reachlab.core.errors import format_unknown_name
from reachlab.core.record import Record

ALPHA = 0.05
SCORER_NAMES = ("selection", "arguments", "first_call")
_MAX_BUDGET = 10**18
_MIN_MARGIN = 1e-4


class ComparisonOptions(Record):
    """The validated options of a comparison."""

    orders: PositiveInt = 4
    """The number of tool orders to distribute among the cases."""
    repeats: PositiveInt = 1
    """The number of trials per case, each with the next tool order."""
    stop_early: bool = False
    """Stop once every variant has a verdict."""
    refresh: bool = False
    """Request cached trials again."""
    top_k: PositiveInt | None = None
    """Send only this many tools: those that best match each query."""
    max_steps: PositiveInt = 10
    """The maximum number of steps in a multi-step run."""
    max_trials: int | None = Field(default=None, gt=0, le=_MAX_BUDGET)
    """Stop at this many new trials."""
    max_tokens: int | None = Field(default=None, gt=0, le=_MAX_BUDGET)
    """Stop at this many tokens of new trials."""
    max_cost: PositiveFloat | None = None
    """Stop at this cost of new trials. The model must have prices."""
    alpha: float = Field(default=ALPHA, gt=0, le=ALPHA)
    """The significance level. It can be lowered, but not raised."""
    # A dump omits the defaults of `margin` and `scorer`, so that stored keys without them still match.
    margin: float | None = Field(default=None, exclude_if=lambda margin: margin is None)
    """Test for non-inferiority: the largest acceptable drop in accuracy, such as 0.03 for 3 points."""
    scorer: str | Callable[..., Any] = Field(
        default="selection", exclude_if=lambda scorer: scorer == "selection"
    )
    """What makes a trial correct: `selection`, `arguments`, `first_call`, a function or `module:function`."""
    progress: bool = True
    """Show a progress bar."""

    @field_validator("margin", mode="before")
    @classmethod
    def _check_margin(cls, margin: Any) -> float | None:
        if margin is None:
            return None
        if not isinstance(margin, Real) or not _MIN_MARGIN <= float(margin) < 1:
            raise ValueError(
                f"expected a fraction from {_MIN_MARGIN} to below 1, such as 0.03 for 3 points,"
                f" not {margin!r:.40}"
            )
        return float(margin)

    @field_validator("scorer", mode="before")
    @classmethod
    def _check_scorer(cls, scorer: Any) -> Any:
        """Check only the form, so that stored options load without the function's module."""
        if callable(scorer) or (isinstance(scorer, str) and (scorer in SCORER_NAMES or ":" in scorer)):
            return scorer
        raise ValueError(
            f"{format_unknown_name('scorer', scorer, SCORER_NAMES)}"
            " A function f(case, calls), or its `module:function`, is also accepted"
        )

    @field_serializer("scorer")
    def _serialize_scorer(self, _: object) -> str:
        return self.scorer_name

    @property
    def scorer_name(self) -> str:
        """One of `SCORER_NAMES`, or the function as `module:function`."""
        if isinstance(scorer := self.scorer, str):
            return scorer
        named = scorer if hasattr(scorer, "__qualname__") else type(scorer)
        return f"{named.__module__}:{named.__qualname__}"

    @property
    def has_custom_scorer(self) -> bool:
        """Whether the scorer is the user's function."""
        return self.scorer not in SCORER_NAMES

    @property
    def has_budget(self) -> bool:
        """Whether a budget may end the comparison."""
        return bool(self.max_trials or self.max_tokens or self.max_cost)
