"""`Backend`, the public protocol of a user's own model."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Backend(Protocol):
    """A model that reachlab has no client for. Pass one as `rl.Model(backend=...)`.

    It sends one request. reachlab adds the timeout, retries, rate limiting, reply parsing, caching and cost.

    >>> class FirstTool:
    ...     name = "first-tool-1"
    ...
    ...     def complete_chat(self, request, on_text):
    ...         function = {"name": request["tools"][0]["function"]["name"], "arguments": "{}"}
    ...         return {"tool_calls": [{"function": function}]}
    >>> _ = lab.load({"ping": "Ping."})
    >>> model = rl.Model(backend=FirstTool())
    >>> lab.compare([{"query": "Is it up?", "expected": "ping"}], model=model).trials["outcome"].tolist()
    ['correct']
    """

    name: str
    """Identifies the model in results and in the trial cache. Change it when the model's behavior changes."""

    def complete_chat(
        self, request: dict[str, Any], on_text: Callable[[str], None] | None
    ) -> str | dict[str, Any] | Awaitable[str | dict[str, Any]]:
        """Return the reply to `request`, a Chat Completions request body. It may be `async`.

        The reply is the answer's text, an assistant message with optional `usage`, `model` and
        `finish_reason`, or a whole chat completion. Text that is passed to `on_text` appears in a live trace.
        Raise `rl.TransientError` for a failure that a retry may fix, with `retry_after` for a rate limit.
        """
