"""Detect the same tool call in consecutive steps: warn the model once, then end the run."""

from collections.abc import Sequence

from reachlab.agent.transcript import Action, Step

_REPEAT_HINT = "Do not repeat it: use what you have, try something else, or give your final answer."
REPEAT_SKIPPED_NOTICE = f"You made this very call in your last step, so it was not run again. {_REPEAT_HINT}"
SAME_OUTCOME_NOTICE = f"You made this very call in your last step, with the same outcome. {_REPEAT_HINT}"

_NOT_STARTED_STATUSES = ("invalid", "denied", "limited", "unavailable")


def find_previous_call(action: Action, steps: Sequence[Step]) -> Action | None:
    """Return the action in `steps[-2]` with the same tool and arguments as `action`, if any."""
    candidates = steps[-2].actions if len(steps) > 1 and steps[-2].kind == "calls" else ()
    return next(
        (
            candidate
            for candidate in candidates
            if (candidate.tool, candidate.arguments) == (action.tool, action.arguments)
        ),
        None,
    )


def must_skip_repeat(previous: Action, is_read_only: bool) -> bool:
    """Return whether repeating `previous` could duplicate a side effect or reopen a rejected request."""
    if previous.result is None or previous.result.status == "rejected":
        return True
    return not is_read_only and previous.result.status not in _NOT_STARTED_STATUSES


def has_same_outcome(previous: Action, current: Action) -> bool:
    """Return whether both calls had the same outcome. A changing result means polling, not a loop."""
    previous_result, current_result = previous.result, current.result
    if previous_result is None or current_result is None or previous_result.status != current_result.status:
        return False
    if not previous_result.ok:
        return True
    return (
        repr(previous_result.value) == repr(current_result.value)
        if previous_result.encoded is None
        else previous_result.encoded == current_result.encoded
        and previous_result.content == current_result.content
    )


def is_stuck(step: Step) -> bool:
    """Return whether every call in `step` is a repeat that the model was already warned about."""
    return bool(step.actions) and all(action.repeats > 1 for action in step.actions)
