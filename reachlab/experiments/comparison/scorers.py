"""Apply a comparison's `scorer` option to the calls of a trial."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.errors import InputError
from reachlab.experiments.comparison.scoring import Call


@dataclass(frozen=True, slots=True)
class ScoredCall:
    """A tool call, as a scorer function receives it."""

    name: str
    """The registered name, even if the variant shows another."""
    arguments: dict[str, Any]


class _NameOnlyCall:
    """A call whose arguments were never generated. It records whether a scorer reads them."""

    def __init__(self, name: str) -> None:
        self.name, self.has_read_arguments = name, False

    @property
    def arguments(self) -> dict[str, Any]:
        self.has_read_arguments = True
        return {}


class CustomScorer:
    """The user's `f(case, calls) -> bool`. It is called once for each distinct reply to a case."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        self._results: dict[tuple[int, str], bool] = {}

    def score_calls(self, case_index: int, case: Case, calls: Sequence[Call]) -> bool:
        """Return the function's result, or raise `InputError` if it fails or returns no `bool`."""
        key = case_index, repr((case.expected, case.arguments, case.forbidden, calls))
        if key not in self._results:
            self._results[key] = self._call_function(case, calls)
        return self._results[key]

    def accepts_name_only(self, case: Case, names: Sequence[str]) -> bool:
        """Return whether the function scores calls of `names` without reading their arguments."""
        calls = [_NameOnlyCall(name) for name in names]
        try:
            self._function(case, list(calls))
        except Exception:  # The full reply then gives either a score or the real error.
            return False
        return not any(call.has_read_arguments for call in calls)

    def _call_function(self, case: Case, calls: Sequence[Call]) -> bool:
        import numpy as np

        # Copies, since the variants and the report share one reply.
        scored_calls = [ScoredCall(name, deepcopy(arguments or {})) for name, arguments in calls]
        context = f"{case.place or 'a case'}: scorer {self._name}"
        advice = "Fix it and rerun; the replies are cached."
        try:
            result = self._function(case, scored_calls)
        except Exception as error:
            raise InputError(
                f"{context} raised {error!r:.200} on a reply with {len(calls)} calls. {advice}"
            ) from error
        # `calls and ...` evaluates to the empty list.
        if result is scored_calls and not calls:
            return False
        if not isinstance(result, int | np.bool_) or result not in (0, 1):
            raise InputError(f"{context} returned {result!r:.60}, not True or False. {advice}")
        return bool(result)


def resolve_scorer(options: ComparisonOptions) -> CustomScorer | None:
    """Import and check `options.scorer`, or return `None` if it is built in. Raises `InputError`."""
    if not options.has_custom_scorer:
        return None
    name = options.scorer_name
    function = _import_scorer(name) if isinstance(options.scorer, str) else options.scorer
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InputError(f"scorer {name} must return a bool, so it cannot be async or a generator.")
    try:
        inspect.signature(function).bind("case", "calls")
    except (TypeError, ValueError) as error:
        raise InputError(f"scorer {name} must accept the arguments (case, calls): {error}.") from None
    return CustomScorer(name, function)


def _import_scorer(reference: str) -> Callable[..., Any]:
    from reachlab.executors.python.invocation import import_function

    try:
        return import_function(reference, Path.cwd())
    except Exception as error:
        raise InputError(
            f"scorer {reference!r} cannot be imported: {str(error).rstrip('.'):.300}."
            " Write it as module:function, with the module in the working directory or installed."
        ) from error
