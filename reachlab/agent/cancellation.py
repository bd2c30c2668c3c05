"""Cancel the pending work of a run, so that none of it executes later."""

from reachlab.agent.run_record import RunRecord
from reachlab.core.result import Result
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.gateway import Gateway
from reachlab.tasks.service import TaskCoordinator


async def mark_cancelled(
    record: RunRecord, reason: str, gateway: Gateway, tasks: TaskCoordinator, *, withdraw: bool = False
) -> None:
    """Reject or `withdraw` the run's live tickets, cancel its tasks, and store the status `cancelled`."""
    transcript = record.transcript
    for step in transcript.steps[-1:]:
        for index, action in enumerate(step.actions):
            ticket_id = action.result.ticket if action.result and action.observation is None else None
            if ticket_id and (result := await _close_ticket(gateway.approvals, ticket_id, withdraw)):
                action.result, action.observation = result, gateway.format_result_text(result)
                record.on_call_result(step, index)
        record.on_step_end(step)
    tasks.cancel_run_tasks(record.id)
    transcript.status, transcript.error = "cancelled", reason
    record.save_row(None)


async def _close_ticket(approvals: ApprovalService, ticket_id: str, withdraw: bool) -> Result | None:
    """Close the ticket if it is live. Return its call's result, or `None` if that call is still running."""
    ticket = approvals.get_ticket(ticket_id)
    if not ticket.is_live:
        is_running = ticket.state == "closed" and approvals.read_outcome(ticket) is None
        return None if is_running else await approvals.get_outcome(ticket_id)
    if withdraw:
        return await approvals.withdraw_ticket(ticket_id)
    return await approvals.reject_ticket(ticket_id, "its run was cancelled.")
