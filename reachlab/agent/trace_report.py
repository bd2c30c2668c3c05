"""Format a run's trace as text and as HTML."""

from __future__ import annotations

import textwrap
from typing import Any

from reachlab.agent.run_record import sum_token_counts
from reachlab.agent.run_state import RunState
from reachlab.agent.transcript import Action, Step
from reachlab.core.jsonable import dump_json as json_text
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count
from reachlab.models.pricing import format_cost
from reachlab.models.settings import format_unstored_model
from reachlab.views.tickets import TicketView

_MAX_DISPLAY_CHARACTERS = 600
_STATUS_STYLES = {"ok": "good", "answered": "good", "pending": "warn", "waiting": "warn", "running": "note"}


def format_trace(run: RunState) -> str:
    """Format the whole trace as plain text."""
    step_texts = (format_step(run, step) for step in run.steps)
    return "\n".join([format_heading(run), *step_texts, format_footer(run, explain_status(run))])


def render_trace(run: RunState, labels: dict[str, str] | None = None) -> str:
    """Render the whole trace as HTML. `labels` holds the user's label for each tool selection."""
    from reachlab.display.html import render_html

    steps, live_actions = run.steps, run.record.transcript.actions
    progress = {action.id: action.progress for action in live_actions if action.result is None}
    return render_html(
        "agent/trace.html",
        run=run,
        labels=labels or {},
        setup=_format_setup(run),
        withdrawal=_format_withdrawal(run),
        steps=[
            (
                step,
                _list_step_notes(step),
                [
                    _build_call_row(
                        action, run.find_ticket(action.result), run.has_ended, progress.get(action.id, "")
                    )
                    for action in step.actions
                ],
            )
            for step in steps
        ],
        draft=run.record.draft,
        status_style=_STATUS_STYLES.get(run.status, "bad"),
        tickets=run.get_pending_tickets(),
        explanation=explain_status(run),
        totals=_format_totals(run),
        format_duration=_format_duration,
    )


def format_heading(run: RunState) -> str:
    """Format the run's id, setup and query."""
    title = f"Run {run.id} ({escape_invisible(_format_setup(run))})"
    return "\n".join(filter(None, [title, _format_withdrawal(run), _format_labelled("Request", run.query)]))


def format_step(run: RunState, step: Step) -> str:
    """Format a step's thought and tool calls."""
    lines = [_format_labelled(label, text) for label, text in _list_step_notes(step)]
    for action in step.actions:
        row = _build_call_row(action, run.find_ticket(action.result), False, "")
        timing = f" ({row['timing']})" if row["timing"] else ""
        lines += [
            row["call"],
            *([f"  {row['decision']}"] if row["decision"] else []),
            textwrap.indent(_format_labelled(row["status"] + timing, row["outcome"]), "  "),
        ]
    title = f"Step {step.number}" if step.number else "Planning"
    return "\n".join(
        [
            f"{title} (model {_format_duration(step.model_ms)})",
            *(textwrap.indent(line, "  ") for line in lines),
        ]
    )


def format_footer(run: RunState, explanation: list[str]) -> str:
    """Format the answer, or else the pending tickets, the status and its `explanation`."""
    if run.status == "answered":
        return _format_labelled("Answer", run.steps[-1].text)
    return "\n".join(
        [*map(repr, run.get_pending_tickets()), _format_labelled(run.status, "\n".join(explanation))]
    )


def explain_status(run: RunState) -> list[str]:
    """Return sentences that say why `run` has no answer and which Python call continues it."""
    model_call = format_unstored_model(run.record.model)
    resume_call = f"lab.resume({run.id!r}{f', model={model_call}' if model_call else ''}"
    match run.status:
        case "waiting":
            open_ticket_ids = [ticket.id for ticket in run.get_pending_tickets() if ticket.state == "open"]
            if not open_ticket_ids:
                return [f"Its tickets are decided. {resume_call}) resumes it."]
            ticket = repr(open_ticket_ids[0])
            return [f"It is waiting for approval: lab.approve({ticket}) or lab.reject({ticket}, 'why')."]
        case "running":
            return [
                "It is still running."
                if run.record.runner
                else f"If its process ended, {resume_call}) resumes it."
            ]
        case "provider_error":
            key_hint = "" if model_call else "; add model=... if it needs an API key"
            return [run.error or "", f"{resume_call}) retries{key_hint}."]
        case "max_steps" | "cancelled":
            return [run.error or ""]
    return []


def serialize_step(step: Step) -> dict[str, Any]:
    """Return `step` as a JSON-serializable dict."""
    field_names = (
        "number",
        "kind",
        "thought",
        "text",
        "problem",
        "started_at",
        "model_ms",
        "input_tokens",
        "output_tokens",
        "cached_tokens",
        "cache_write_tokens",
        "reasoning_tokens",
        "cost",
    )
    calls = [
        {
            "tool": action.tool,
            "arguments": action.arguments,
            "call": action.result and action.result.id,
            "observation": action.observation,
        }
        for action in step.actions
    ]
    return {name: getattr(step, name) for name in field_names} | {
        "repairs": list(step.repairs),
        "adjustments": list(step.adjustments),
        "calls": calls,
    }


def _format_setup(run: RunState) -> str:
    setup = run.record.setup
    parent_note = [f"follows {setup.parent.id}"] if setup.parent else []
    return ", ".join(
        [run.record.model["spec"], f"variant {setup.variant.name}", f"agent {setup.agent}", *parent_note]
    )


def _format_withdrawal(run: RunState) -> str:
    ticket_ids = ", ".join(run.record.withdrawn_tickets)
    return ticket_ids and f"Withdrawn, because this cell was executed again: {ticket_ids}."


def _list_step_notes(step: Step) -> list[tuple[str, str]]:
    """Return `(label, text)` pairs for the step's thought, plan, parse error, repairs and adjustments."""
    notes = [
        ("Note", "" if step.offered else "The agent has no tools. Register some, or grant it some."),
        ("Thought", step.thought),
        ("Plan" if step.kind == "plan" else "Thought", "" if step.kind == "answer" else step.text),
        ("Malformed", step.problem),
        ("Repaired", ", ".join(step.repairs)),
        ("Adjusted", "; ".join(step.adjustments)),
    ]
    return [(label, text) for label, text in notes if text]


def _format_call(name: str, arguments: dict[str, Any]) -> str:
    argument_text = ", ".join(f"{key}={json_text(value)}" for key, value in arguments.items())
    return escape_invisible(_truncate_with_length(f"{name}({argument_text})")).replace("\n", "\\n")


def _build_call_row(
    action: Action, ticket: TicketView | None, has_run_ended: bool, progress: str
) -> dict[str, Any]:
    result, decision = action.result, ticket and ticket.decision
    arguments = result.arguments if result and isinstance(result.arguments, dict) else action.arguments or {}
    if ticket and ticket.is_edited:  # The result has the approver's arguments.
        arguments, decision = ticket.asked, f"{decision}: {_format_call(action.name, ticket.arguments)}"
    call = _format_call(action.name, arguments)
    if result is None:
        status = "not run" if action.observation else "interrupted" if has_run_ended else "running"
        outcome, timing = action.observation or progress, ""
    else:
        status, outcome = result.status, (result.encoded if result.ok else result.error) or ""
        notes = [
            result.fallback,
            result.note,
            action.repeats and "The model was warned that this call is a repeat.",
        ]
        outcome = "\n".join([_truncate_with_length(outcome), *(note for note in notes if note)])
        durations = [_format_duration(result.execution_ms)] * bool(result.attempts)
        durations += [f"waited {_format_duration(result.approval_ms)}"] * bool(result.approval_ms)
        timing = ", ".join(durations)
    row = {"call": call, "decision": decision, "status": status, "outcome": outcome, "timing": timing}
    return row | {"status_style": _STATUS_STYLES.get(status, "bad"), "id": result and result.id}


def _format_totals(run: RunState) -> str:
    steps = run.steps
    token_count = sum_token_counts(
        count for step in steps for count in (step.input_tokens, step.output_tokens)
    )
    parts = [
        format_count(len(steps), "step"),
        f"model {_format_duration(sum(step.model_ms for step in steps))}",
    ]
    parts += [] if token_count is None else [format_count(token_count, "token")]
    return ", ".join(parts + ([format_cost(run.cost)] if run.cost else []))


def _format_labelled(label: str, text: str) -> str:
    """Format `label: text`. Continuation lines are indented, so `text` cannot forge a trace line."""
    return f"{label}: {escape_invisible(text)}".replace("\n", "\n    ")


def _truncate_with_length(text: str) -> str:
    return (
        text
        if len(text) <= _MAX_DISPLAY_CHARACTERS
        else f"{text[:_MAX_DISPLAY_CHARACTERS]}… ({len(text):,} characters)"
    )


def _format_duration(milliseconds: float) -> str:
    return f"{milliseconds / 1000:,.1f} s" if milliseconds >= 1000 else f"{milliseconds:.1f} ms"
