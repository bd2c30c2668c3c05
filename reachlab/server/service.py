"""Protocol-independent handling of served tool calls, shared by MCP and REST."""

import asyncio
import hmac
import json
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.result import Result
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.call import Call
from reachlab.gateway.execution.waiters import LOOP_WAITER
from reachlab.gateway.gateway import Gateway
from reachlab.server.tool_visibility import ToolVisibility
from reachlab.store.calls import CallStore

DEFAULT_AGENT_RATE = "100/minute"
"""The rate limit per agent and tool, if no configured limit names that agent or that tool."""
_IDLE_POLL_SECONDS = 0.02
_DERIVED_ID_PREFIX = "asked:"

OnTicket = Callable[[Result], Awaitable[None]]


class NotFoundError(InputError):
    """The tool, ticket or task does not exist, or is not this agent's. Both give the same message."""


@dataclass(slots=True)
class ServedCall(Call):
    """A served agent's call."""

    requested_name: str = ""
    """The name as the agent sent it. Unlike `tool`, it reveals nothing about a variant's renames."""


class CallService:
    """Executes served calls. Each counts as a model's call, so even the owner's need approval.

    Use an instance on one event loop only.
    """

    def __init__(
        self,
        gateway: Gateway,
        approvals: ApprovalService,
        calls: CallStore,
        visibility: ToolVisibility,
        approval_wait: float,
    ) -> None:
        self.visibility = visibility
        self.approval_wait = approval_wait
        self.gateway = gateway
        self.is_closing = False
        self._approvals = approvals
        self._calls = calls
        self._hmac_key = os.urandom(32)
        self._active_call_count = 0
        self._wait_futures: set[asyncio.Future[Any]] = set()

    def build_call(self, agent: str, name: str, arguments: Any, request_id: str | None = None) -> ServedCall:
        """Build the gateway call for the tool that the served variant exposes as `name`."""
        tool, variant = self.visibility.get_registered_name(name), self.visibility.variant.name
        return ServedCall(
            tool, arguments, agent, request_id, by_model=True, variant=variant, requested_name=name
        )

    async def execute_call(
        self, call: ServedCall, timeout: float, on_ticket: OnTicket | None = None
    ) -> Result:
        """Execute `call`. If it needs approval, wait up to `timeout` seconds for the decision."""
        self._active_call_count += 1
        try:
            derived_id = None if call.request_id else self._derive_request_id(call)
            call.request_id = call.request_id or derived_id
            result = await self.gateway.call_tool(call)
            was_refused = not result.attempts and (
                result.status in ("invalid", "denied") or result.id is None
            )
            if was_refused and not self.gateway.find_granted_tool(call.agent, call.tool):
                raise self._build_not_found(call)
            logged_call = self._calls.find_request(call.agent, derived_id) if derived_id else None
            if result.status == "pending" and result.ticket:
                if on_ticket:
                    await on_ticket(result)
                result = await self._wait_for_decision(result.ticket, timeout)
            return self._deliver_result(
                call.agent, derived_id, logged_call[0] if logged_call else None, result
            )
        finally:
            self._active_call_count -= 1

    async def get_ticket_outcome(self, agent: str, ticket_id: str, timeout: float) -> Result:
        """Return the outcome of `agent`'s ticket, waiting up to `timeout` seconds for the decision."""
        ticket = self.gateway.tickets.get_ticket(ticket_id)
        if ticket is None or ticket.agent != agent:
            raise NotFoundError("This agent has no such ticket.")
        request_id = (self._calls.get_call(ticket.call) or {}).get("request_id") or ""
        derived_id = request_id if request_id.startswith(_DERIVED_ID_PREFIX) else None
        return self._deliver_result(
            agent, derived_id, ticket.call, await self._wait_for_decision(ticket_id, timeout)
        )

    def check_granted(self, call: ServedCall) -> None:
        """Raise `NotFoundError` for an unknown or ungranted tool, after logging the true cause."""
        # A granted tool whose smoke test failed is not found either, but it is unavailable, not refused.
        if not self.gateway.find_granted_tool(call.agent, call.tool) and self.gateway.log_refusal(call):
            raise self._build_not_found(call)

    async def wait_until_done_or_closed(self, awaitable: Awaitable[Any], timeout: float) -> None:
        """Wait until `awaitable` is done, `timeout` seconds pass or the server closes. Then cancel it."""
        future = asyncio.ensure_future(awaitable)
        self._wait_futures.add(future)
        try:
            await asyncio.wait([future], timeout=0 if self.is_closing else timeout)
        finally:
            self._wait_futures.discard(future)
            future.cancel()

    def close(self) -> None:
        """End all waits for decisions and tasks. The tickets stay open."""
        self.is_closing = True
        for future in self._wait_futures:
            future.cancel()

    async def drain_calls(self) -> None:
        """Wait for the in-flight calls, including those whose clients have disconnected."""
        while self._active_call_count:  # noqa: ASYNC110  An Event would add overhead to each call.
            await asyncio.sleep(_IDLE_POLL_SECONDS)

    def _build_not_found(self, call: ServedCall) -> NotFoundError:
        """Build an error whose message depends only on the request and the agent's visible tools."""
        names = [tool.name for tool in self.visibility.list_tools(call.agent)]
        message = format_unknown_name(
            "tool", self.gateway.secrets.redact_text(call.requested_name)[:200], names
        )
        return NotFoundError(
            message if names else f"{message} The owner can grant this agent tools with `grant`."
        )

    def _deliver_result(
        self, agent: str, derived_id: str | None, call_id: int | None, result: Result
    ) -> Result:
        """Release `derived_id` once the agent receives a final result, so an identical call is a new one."""
        logged_call = (
            derived_id and result.status != "pending" and self._calls.find_request(agent, derived_id)
        )
        if derived_id and logged_call and logged_call[0] == call_id:
            self._calls.release_request_id(agent, derived_id)
        return self.visibility.rewrite_error(result, agent)

    async def _wait_for_decision(self, ticket_id: str, timeout: float) -> Result:
        # The ticket's watcher runs the call, so a client disconnect cannot cancel an approved call.
        decision: Future[Result] = Future()
        unsubscribe = self._approvals.add_decision_listener(ticket_id, decision.set_result)
        try:
            await self.wait_until_done_or_closed(LOOP_WAITER.wait_until_done(decision, timeout), timeout)
        finally:
            unsubscribe()
        if decision.done():
            return replace(decision.result(), replayed=False)
        return await asyncio.shield(self._approvals.get_outcome(ticket_id))

    def _derive_request_id(self, call: Call) -> str | None:
        """Derive a request id from the tool and arguments, so that a repeated call reuses its ticket.

        Return `None` unless the call needs approval or its outcome is still undelivered.
        """
        registered_tool = self.gateway.find_tool(call.tool)
        approval = registered_tool and registered_tool.settings.approval
        if (
            registered_tool is None
            or approval is False
            or (approval is None and registered_tool.settings.read_only)
        ):
            return None
        admission = self.gateway.check_call(call)  # `call_tool` finds any error again, and logs it.
        request_id = compute_digest([registered_tool.tool.name, canonicalize_arguments(admission.arguments)])
        if admission.is_redacted:
            # The id is logged, and an unkeyed hash would allow guessing a secret argument.
            request_id = hmac.new(self._hmac_key, request_id.encode(), "sha256").hexdigest()
        request_id = _DERIVED_ID_PREFIX + request_id
        return (
            request_id
            if admission.needs_approval or self._calls.find_request(call.agent, request_id)
            else None
        )


def canonicalize_arguments(arguments: Any) -> str:
    """Serialize `arguments` as JSON that does not depend on key order."""
    return json.dumps(arguments, sort_keys=True)
