"""Restart or fail an orphaned task: one whose process has exited."""

import json

from reachlab.gateway.background_calls import BackgroundCall
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.store.calls import CallStore
from reachlab.store.redactions import REDACTED_ARGUMENTS
from reachlab.store.tasks import Task

MAX_RECOVERIES = 3
"""A limit is needed because the task itself may crash its process."""


def find_unrecoverable_error(task: Task) -> CallError | None:
    """Return the error if `task` must not run again, whichever tool version is loaded; else `None`."""
    if not task.repeatable:
        return _build_unknown_outcome_error(
            f"{task.tool} is not idempotent, so it was not run again. Check whether it took effect."
        )
    if task.recoveries >= MAX_RECOVERIES:
        return _build_unknown_outcome_error(
            f"That has now happened {task.recoveries + 1} times, so it was not run again."
        )
    return None


def restore_call(
    task: Task, registered_tool: RegisteredTool, gateway: Gateway, calls: CallStore
) -> BackgroundCall:
    """Repeat the checks and claim the call's log row, or raise `CallError`. Call this in a transaction."""
    row = calls.get_call(task.call)
    assert row
    if task.started_at and not registered_tool.settings.is_repeatable:
        raise _build_unknown_outcome_error(f"{task.tool} is no longer idempotent, so it was not run again.")
    if row["redacted"] & REDACTED_ARGUMENTS:
        secret_message = "Its arguments contained a secret, which was not stored. Submit it again."
        if task.started_at:
            raise _build_unknown_outcome_error(secret_message)
        raise CallError("error", "secret", f"The task's process ended before it started. {secret_message}")
    fields = {name: row[name] for name in ("request_id", "conversation", "model", "run", "step", "variant")}
    call = Call(task.tool, json.loads(row["arguments"]), task.agent, by_model=bool(task.by_model), **fields)
    try:
        return gateway.background_calls.restore_call(call, task.call, task.ticket, registered_tool)
    except CallError as error:
        if task.started_at:
            raise _build_unknown_outcome_error(f"It was not run again: {error}") from None
        raise


def _build_unknown_outcome_error(detail: str) -> CallError:
    return CallError(
        "error", "interrupted", f"outcome unknown: the task's process ended while it ran. {detail}"
    )
