"""The stages of a call, in order. Each part returns its findings, which are recorded in the context here."""

import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from reachlab.core.content_blocks import ValueWithContent
from reachlab.core.errors import StoreError
from reachlab.core.jsonable import to_json
from reachlab.core.result import Result
from reachlab.core.stack_safety import mark_uninterruptible
from reachlab.gateway.approvals.ticket_issuer import TicketIssuer
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.call_log import CallLog
from reachlab.gateway.checks.admission import AdmissionChecker, check_executor, confine_paths, enforce_rules
from reachlab.gateway.checks.json_limits import encode_arguments
from reachlab.gateway.checks.rate_limiter import RateLimiter
from reachlab.gateway.execution.runner import TRANSIENT_CAUSES, CallExecution
from reachlab.gateway.execution.waiters import THREAD_WAITER, Waiter, run_coroutine_inline
from reachlab.gateway.idempotency import RequestDeduplicator, compute_fingerprint
from reachlab.gateway.policy.model import Grant, Policy
from reachlab.gateway.redaction.references import CredentialReferences
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.gateway.registry import ToolRegistry
from reachlab.gateway.result_handles import HandleResolver
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tickets import Ticket

if TYPE_CHECKING:
    from reachlab.gateway.telemetry import SpanRecorder

_NO_TRANSACTION = nullcontext()


class CallPipeline:
    """Checks, executes and logs calls. It is internal to `reachlab.gateway`; other layers use `Gateway`."""

    def __init__(self, db: Database, registry: ToolRegistry, policy: Policy, secrets: Secrets) -> None:
        calls = CallStore(db)
        self.policy = policy
        self.checker = AdmissionChecker(registry, policy, HandleResolver(calls), secrets)
        self.rate_limiter = RateLimiter(db, policy)
        self.call_log = CallLog(db, calls, secrets)
        self.deduplicator = RequestDeduplicator(calls, self.call_log)
        self.ticket_issuer = TicketIssuer(db, self.checker, self.call_log)
        self.span_recorder: SpanRecorder | None = None
        self._db = db
        self._secrets = secrets

    def create_context(self, call: Call, waiter: Waiter = THREAD_WAITER) -> CallContext:
        """Create the context of a new call, with its tool if that is registered."""
        return CallContext(call, waiter, self.checker.find_tool(call.tool, call.version))

    def trace_stage(
        self, stage: Callable[[CallContext], Awaitable[Result]], context: CallContext
    ) -> Awaitable[Result]:
        """Run `stage`, in a span if telemetry is enabled."""
        return self.span_recorder.trace_call(context, stage) if self.span_recorder else stage(context)

    async def process_call(self, context: CallContext) -> Result:
        """Run the checks in order, then replay the call, execute it, or return it as pending."""
        try:
            self.admit_call(context)
            first_call_id, ticket = self.register_call(context, compute_fingerprint(context))
            if first_call_id is not None:
                return await self._replay_call(context, first_call_id)
        except CallError as call_error:
            context.set_error(call_error)
            return self.end_call(context)
        except StoreError as error:
            message = f"The call did not run, because it could not be logged: {error.format_for_caller()}"
            return Result("unavailable", context.result.tool, context.result.arguments, error=message)
        if ticket is None:
            return await self.execute_call(context)
        self.ticket_issuer.notify_listeners(ticket)
        return context.result

    def admit_call(self, context: CallContext) -> None:
        """Run the checks that have no side effects. The first that fails raises `CallError`."""
        self.read_arguments(context)
        grants = self.checker.authorize_call(context)
        self.validate_arguments(context)
        self.apply_rules(context, grants)
        context.set_admitted(self.checker.needs_approval(context))
        check_executor(context.registered_tool)

    def read_arguments(self, context: CallContext) -> None:
        """Copy and redact the arguments. This comes first, so that a denied call can be logged too."""
        if context.has_tool and (executor := context.registered_tool.executor):
            self._secrets.add_values(executor.get_secrets())
        arguments, text = encode_arguments(context.call.arguments)
        redacted, secrets = self.checker.redact_arguments(context, arguments, text)
        context.set_original_arguments(arguments, text, redacted, secrets)

    def validate_arguments(self, context: CallContext) -> None:
        """Resolve handles and credential references, then validate the arguments against the schema."""
        checker = self.checker
        if context.has_markers or context.has_handles:
            checker.check_markers(context)
            context.set_arguments(*checker.resolve_references(context))
        checker.check_schema(context)
        if checker.is_read_result(context):
            context.set_stored_result(*checker.load_stored_result(context))

    def apply_rules(self, context: CallContext, grants: list[Grant]) -> None:
        """Confine paths, then enforce the argument rules of the tool and of `grants`."""
        if context.registered_tool.confined_directories:
            context.set_arguments(confine_paths(context), context.secrets)
        enforce_rules(context, grants)

    @mark_uninterruptible
    def register_call(self, context: CallContext, fingerprint: str) -> tuple[int | None, Ticket | None]:
        """Check the request id and the rate limits, then open a ticket or log the call's start.

        Return the id of the first call with this request id, and the new ticket. Either may be `None`.
        """
        call, ticket = context.call, None
        limits = self.rate_limiter.find_limits(call.agent, context.registered_tool)
        with self._begin_transaction(context, bool(limits)):
            if fingerprint and (first_call_id := self.deduplicator.find_first_call(call, fingerprint)):
                return first_call_id, None
            self.rate_limiter.check_limits(limits)
            if context.needs_approval:
                context.set_pending(self.ticket_issuer.generate_ticket_id(context))
                self.log_state(context)
                ticket = self.ticket_issuer.open_ticket(context)
            else:
                self.rate_limiter.record_call(limits)
                self.start_call(context)
            if fingerprint:
                self.deduplicator.claim_request_id(context, fingerprint)
        return None, ticket

    def start_call(self, context: CallContext) -> None:
        """Log the call as `running`, before it executes."""
        context.set_started(self.call_log.should_sample())
        context.set_logged(self.call_log.log_call_start(context))

    async def execute_call(self, context: CallContext) -> Result:
        """Execute a call whose start is logged, and log its outcome."""
        registered_tool = context.registered_tool
        execution = CallExecution(
            registered_tool,
            context.arguments,
            context.waiter,
            partial(self._recheck_call, context),
            context.on_attempt and partial(context.on_attempt, registered_tool.settings.is_repeatable),
            context.call.emit and partial(self._emit_chunk, context),
        )
        registered_tool.active_calls.add(context)
        try:
            try:
                value = await execution.run()
            finally:
                self._record_execution(context, execution)
            if type(value) is ValueWithContent:
                self._set_success_with_content(context, value)
            else:
                context.set_success(value, *self.call_log.encode_output(context, value))
        except CallError as error:
            context.set_error(error)
            if _can_use_fallback(context):
                await self._run_fallback(context)
        except BaseException:
            context.set_cancelled()
            raise
        finally:
            outcome = self.end_call(context)
        return outcome

    def log_state(self, context: CallContext) -> None:
        """Log the status of a call that is not running. A failed write raises `StoreError`."""
        context.finalize_result(self.call_log.redact_text)
        context.set_logged(*self.call_log.log_call_state(context))

    @mark_uninterruptible
    def end_call(self, context: CallContext) -> Result:
        """Log the outcome and return it. If the write fails, return it with a `note` and retry later."""
        if context.has_tool:
            context.registered_tool.active_calls.discard(context)
        context.finalize_result(self.call_log.redact_text)
        context.set_logged(*self.call_log.log_call_end(context))
        return context.fallback_result or context.result

    def abort_call(self, context: CallContext, error: BaseException) -> None:
        """End a call that `error` aborted at any step, so that no repeated request waits for it forever."""
        if isinstance(error, KeyboardInterrupt):
            # An interrupt at the end of a transaction keeps it open while the traceback's frames exist.
            traceback.clear_frames(error.__traceback__)
        with suppress(StoreError):
            if context.is_awaited and self.call_log.is_running_here(context.result.id or 0):
                if context.result.status == "pending":
                    context.set_cancelled()
                self.end_call(context)

    def redact_arguments(self, tool: str, arguments: Any) -> Any:
        """Return `arguments` redacted as they would be in the log of a call to `tool`."""
        json_value, text, _ = to_json(arguments)
        return self.checker.redact_arguments(self.create_context(Call(tool, arguments)), json_value, text)[0]

    def run_smoke_test(self, registered_tool: RegisteredTool) -> str | None:
        """Run the smoke test of `registered_tool`, and return its error message if it fails."""
        context = CallContext.create_for_smoke_test(registered_tool, THREAD_WAITER)
        result = run_coroutine_inline(self.process_call(context))
        return None if result.ok else f"{result.status}: {result.error}"

    def _begin_transaction(self, context: CallContext, has_limits: bool) -> AbstractContextManager[None]:
        """Return a transaction if several rows are written; a durable one if a duplicate call is harmful."""
        if context.call.request_id is not None or context.needs_approval:
            return self._db.transaction(durable=True)
        return self._db.transaction() if has_limits else _NO_TRANSACTION

    async def _replay_call(self, context: CallContext, first_call_id: int) -> Result:
        """Log the repeated request as a separate row, and return the result of `first_call_id`."""
        start_time = time.perf_counter()
        outcome = await self.deduplicator.wait_for_outcome(first_call_id, context.waiter)
        context.set_replayed(outcome, (time.perf_counter() - start_time) * 1000)
        return replace(outcome, replayed=True, note=self.end_call(context).note or outcome.note)

    def _recheck_call(self, context: CallContext, is_retry: bool) -> Any:
        """Check permissions again after a wait, and return the arguments.

        A retry also counts against tool and vendor limits.
        """
        self.apply_rules(context, self.checker.authorize_call(context))
        if is_retry:
            limits = self.rate_limiter.find_limits(context.call.agent, context.registered_tool)
            with self._db.transaction():
                self.rate_limiter.consume_limits([limit for limit in limits if not limit.agent])
        return context.arguments

    @mark_uninterruptible
    def _record_execution(self, context: CallContext, execution: CallExecution) -> None:
        context.set_metrics(
            execution.attempts, execution.queue_ms, execution.execution_ms, execution.pool_busy
        )
        if executor := context.registered_tool.executor:
            self._secrets.add_values(executor.get_secrets())

    def _emit_chunk(self, context: CallContext, chunk: Any) -> None:
        emit, executor = context.call.emit, context.registered_tool.executor
        # A thread that timed out may continue to emit chunks.
        if emit and executor and context.result.status == "pending":
            self._secrets.add_values(executor.get_secrets())
            chunk, is_redacted = CredentialReferences(self._secrets).redact_chunk(context, chunk)
            if is_redacted:
                context.set_stream_redacted()
            emit(chunk)

    def _set_success_with_content(self, context: CallContext, output: ValueWithContent) -> None:
        # The value is first, so that a credential in one of its fields is also redacted in the blocks.
        text, is_redacted = self.call_log.encode_output(context, output.value)
        context.set_content(*CredentialReferences(self._secrets).redact_chunk(context, output.content))
        context.set_success(output.value, text, is_redacted)

    async def _run_fallback(self, failed_context: CallContext) -> None:
        """Run the fallback and log it as a separate call. A fallback tool undergoes all the checks."""
        fallback = failed_context.registered_tool.settings.fallback
        assert fallback
        tool = fallback.tool or failed_context.result.tool
        call = replace(
            failed_context.call, tool=tool, arguments=failed_context.arguments, version=None, request_id=None
        )
        if fallback.tool:
            context = failed_context.create_for_fallback(call, self.checker.find_tool(tool))
            outcome = await self.trace_stage(self.process_call, context)
        else:
            context = failed_context.create_for_fallback(call, failed_context.registered_tool)
            self.read_arguments(context)
            value = to_json(fallback.value)[0]
            context.set_success(value, *self.call_log.encode_output(context, value))
            outcome = self.end_call(context)
        failed_context.set_fallback_outcome(tool, outcome)


def _can_use_fallback(context: CallContext) -> bool:
    """Whether the tool has a fallback and is down, and the call is repeatable or was never attempted."""
    settings = context.registered_tool.settings
    if not settings.fallback or context.is_unattended or context.call.load_test:
        return False
    is_down = context.cause in (*TRANSIENT_CAUSES, "breaker", "pool", "executor")
    return is_down and (settings.is_repeatable or not context.result.attempts)
