"""Replay the first call's outcome when a request id is repeated."""

import json
from hashlib import pbkdf2_hmac

from reachlab.core.backoff import iter_poll_intervals
from reachlab.core.result import Result
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.call_log import CallLog
from reachlab.gateway.execution.waiters import Waiter
from reachlab.store.calls import CallStore

_SLOW_HASH_ITERATIONS = 100_000


class RequestDeduplicator:
    """A request id is scoped to its agent, and claimed by the first call that runs or opens a ticket."""

    def __init__(self, calls: CallStore, call_log: CallLog) -> None:
        self._calls = calls
        self._call_log = call_log

    def find_first_call(self, call: Call, fingerprint: str) -> int | None:
        """Return the id of the first call with this request id, or `None`. Its `fingerprint` must match."""
        if call.request_id is None or not (
            first_call := self._calls.find_request(call.agent, call.request_id)
        ):
            return None
        if first_call[1] != fingerprint:
            message = f"The request id {call.request_id!r} was used with another tool or other arguments."
            raise CallError("invalid", "request id", f"{message} Use a new request_id for each call.")
        return first_call[0]

    def claim_request_id(self, context: CallContext, fingerprint: str) -> None:
        """Assign the request id to this call. Call this in the transaction that found it unclaimed."""
        call = context.call
        if call.request_id is not None and context.result.id:
            self._calls.claim_request_id(call.agent, call.request_id, fingerprint, context.result.id)

    async def wait_for_outcome(self, call_id: int, waiter: Waiter) -> Result:
        """Return the result of `call_id`, waiting for as long as a live process is running the call."""
        call_log, poll_intervals = self._call_log, iter_poll_intervals()
        while True:
            status, runner = self._calls.get_status_and_runner(call_id)
            if (
                status != "running"
                or not runner
                or call_log.find_unlogged_result(call_id)
                or not call_log.process_locks.is_alive(runner)
            ):
                return call_log.read_result(call_id)
            await waiter.sleep(next(poll_intervals))


def compute_fingerprint(context: CallContext) -> str:
    """Hash the tool name and arguments, or return `""` for a call with no request id.

    If the arguments contain a secret, a slow hash resists brute force.
    """
    call = context.call
    if call.request_id is None:
        return ""
    request_bytes = json.dumps([context.result.tool, context.original_arguments], sort_keys=True).encode()
    salt = f"{call.agent} {call.request_id}".encode()
    return pbkdf2_hmac("sha256", request_bytes, salt, _SLOW_HASH_ITERATIONS if context.secrets else 1).hex()
