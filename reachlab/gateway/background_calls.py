"""Calls that are checked and logged now and executed later, on the background loop. Tasks use them."""

from collections.abc import Callable
from dataclasses import dataclass

from reachlab.core.result import Result
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.execution.waiters import LOOP_WAITER
from reachlab.gateway.idempotency import compute_fingerprint
from reachlab.gateway.pipeline import CallPipeline
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.store.calls import CallStore
from reachlab.store.database import Database


@dataclass(frozen=True, slots=True)
class LoggedCall:
    """The log row of a submitted call. If `is_repeat`, `id` is that of the first call with its request id."""

    id: int
    tool: str
    is_repeat: bool
    is_admitted: bool


class BackgroundCall:
    """A call that has passed every check, and is logged as `running`."""

    def __init__(self, pipeline: CallPipeline, context: CallContext) -> None:
        self.id = context.result.id
        self._pipeline = pipeline
        self._context = context

    def set_attempt_callback(self, on_attempt: Callable[[bool], None]) -> None:
        """Make the call a task's, before `execute`.

        `on_attempt` runs just before each attempt, a fallback's too, and may raise `CallError`. Its argument
        is whether the attempted tool is repeatable.
        """
        self._context.set_background(LOOP_WAITER, on_attempt)

    async def execute(self) -> Result:
        """Execute the call, and log its outcome."""
        return await self._pipeline.trace_stage(self._pipeline.execute_call, self._context)

    def defer_to_next_process(self) -> None:
        """Log no outcome when `execute` is cancelled, so that another process can adopt the call."""
        self._context.set_deferred()


class BackgroundCallFactory:
    """Creates the `BackgroundCall` of a new call, or of a logged one whose process has exited."""

    def __init__(self, db: Database, pipeline: CallPipeline) -> None:
        self._db = db
        self._calls = CallStore(db)
        self._pipeline = pipeline

    def submit_call(self, call: Call, on_logged: Callable[[LoggedCall], None]) -> BackgroundCall | None:
        """Check and log `call`. Return `None` if it is refused, needs approval, or repeats a request id.

        Args:
            call: A call with a `request_id`, which has passed `validate_call_names`.
            on_logged: Called in the same durable transaction that logs the call.
        """
        pipeline, first_call_id, ticket = self._pipeline, None, None
        context = pipeline.create_context(call, LOOP_WAITER)
        result, fingerprint = context.result, ""
        try:
            # The checks and the slow hash run before the database is locked.
            try:
                pipeline.admit_call(context)
                fingerprint = compute_fingerprint(context)
            except CallError as error:
                context.set_error(error)
            is_admitted = result.status == "pending"
            with self._db.transaction(durable=True):
                try:
                    if is_admitted:
                        first_call_id, ticket = pipeline.register_call(context, fingerprint)
                except CallError as error:
                    context.set_error(error)
                if result.status != "pending":
                    pipeline.log_state(context)
                call_id = first_call_id or result.id or 0
                on_logged(LoggedCall(call_id, result.tool, bool(first_call_id), is_admitted))
        except BaseException as error:
            pipeline.abort_call(context, error)
            raise
        if ticket:
            pipeline.ticket_issuer.notify_listeners(ticket)
        is_started = result.status == "pending" and not (ticket or first_call_id)
        return BackgroundCall(pipeline, context) if is_started else None

    def restore_call(
        self, call: Call, call_id: int, ticket_id: str | None, registered_tool: RegisteredTool
    ) -> BackgroundCall:
        """Repeat the checks and claim the log row `call_id`, or raise `CallError`. Use in a transaction."""
        pipeline = self._pipeline
        ticket = pipeline.ticket_issuer.tickets.get_ticket(ticket_id) if ticket_id else None
        approval_ms = (ticket.decided_at - ticket.created_at) * 1000 if ticket and ticket.decided_at else 0.0
        context = CallContext(call, LOOP_WAITER, registered_tool)
        context.resume_logged_call(call_id, ticket_id, approval_ms, has_checked_markers=True)
        pipeline.policy.refresh_snapshot()
        pipeline.admit_call(context)
        is_approved = (
            ticket_id
            and registered_tool.hash == (self._calls.get_call(call_id) or {}).get("hash")
            and context.arguments == context.original_arguments
        )
        if (ticket_id or context.needs_approval) and not is_approved:
            message = f"No approval covers this call to the current {call.tool}. Submit it again."
            raise CallError("denied", "changed", message)
        pipeline.start_call(context)
        self._calls.save_call(call_id, {"hash": registered_tool.hash})
        return BackgroundCall(pipeline, context)
