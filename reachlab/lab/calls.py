"""Call tools through the gateway."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from reachlab.core.result import Result
from reachlab.gateway.call import OWNER, Call
from reachlab.gateway.execution.waiters import THREAD_WAITER, run_coroutine_inline
from reachlab.lab.base import LabBase

_NO_ARGUMENTS: Mapping[str, Any] = MappingProxyType({})


class CallMethods(LabBase):
    """Methods that call tools. The blocking and async versions run the same coroutine."""

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] = _NO_ARGUMENTS,
        agent: str = OWNER,
        request_id: str | None = None,
        *,
        version: str | None = None,
        conversation: str | None = None,
        emit: Callable[[Any], None] | None = None,
    ) -> Result:
        """Call a tool through the gateway and return its `Result`.

        A denied or failed call is reported in the result's `status`, and raises no exception.

        Args:
            name: The tool's name, or `NAME@VERSION`.
            arguments: The tool's arguments.
            agent: The calling agent, whose grants and rate limits apply.
            request_id: An idempotency key. Repeating it replays the first result.
            version: The tool version to call. Default: the active version.
            conversation: A conversation id whose grants also apply.
            emit: Called with each chunk of streamed output.

        >>> lab.call("get_rate", {"base": "USD"}, agent="stranger").status
        'denied'
        """
        call = Call(name, arguments, agent, request_id, version, conversation, emit)
        return run_coroutine_inline(self._gateway.call_tool(call, THREAD_WAITER)).require_value()

    async def acall(
        self,
        name: str,
        arguments: Mapping[str, Any] = _NO_ARGUMENTS,
        agent: str = OWNER,
        request_id: str | None = None,
        *,
        version: str | None = None,
        conversation: str | None = None,
        emit: Callable[[Any], None] | None = None,
    ) -> Result:
        """Async version of `call`, with the same parameters. An async tool runs on the caller's loop."""
        call = Call(name, arguments, agent, request_id, version, conversation, emit)
        return (await self._gateway.call_tool(call)).require_value()
