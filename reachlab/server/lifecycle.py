"""Start and stop a server on a dedicated thread and event loop."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from shlex import quote
from typing import Any, Self

from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count
from reachlab.server.hot_reload import Reloader
from reachlab.server.service import CallService
from reachlab.store.tokens import TokenStore

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_POLL_SECONDS = 0.2


class Server:
    """The handle that `lab.serve` returns. It serves until `stop`, a `with` block's end or `lab.close`."""

    command_template = "%reach COMMAND"
    """The template for the commands in hints. `COMMAND` is replaced by a command and its arguments."""

    def __init__(
        self,
        service: CallService,
        reloader: Reloader,
        tokens: TokenStore,
        url: str | None,
        serve: Callable[[], Awaitable[None]],
        stop_transport: Callable[[], None],
        exit_stack: ExitStack,
    ) -> None:
        self.url = url
        """The base URL of the REST API, with MCP at `/mcp`. `None` on stdio."""
        self._service = service
        self._reloader = reloader
        self._tokens = tokens
        self._stop_transport = stop_transport
        self._error: BaseException | None = None
        self._stopped_event = threading.Event()
        self._loop = new_event_loop()
        threading.Thread(
            target=self._run_event_loop, args=(serve, exit_stack), name="reachlab server", daemon=True
        ).start()

    @property
    def running(self) -> bool:
        """Whether the server is serving, or finishing its in-flight calls."""
        return not self._stopped_event.is_set()

    @property
    def problem(self) -> str | None:
        """The reason that the latest edit of the spec or the variant failed to load, or `None`."""
        return self._reloader.error_message

    def stop(self, wait: bool = True) -> None:
        """Stop accepting requests and finish the in-flight calls. With `wait`, block until they are done."""
        with suppress(RuntimeError):  # The event loop is already closed.
            self._loop.call_soon_threadsafe(self._service.close)
            self._loop.call_soon_threadsafe(self._stop_transport)
        if wait:
            self.wait()

    def wait(self) -> None:
        """Block until the server has stopped."""
        while not self._stopped_event.wait(_POLL_SECONDS):  # On Windows, an untimed wait ignores Ctrl-C.
            pass
        error, self._error = self._error, None
        if error:
            raise error

    def to_dict(self) -> dict[str, Any]:
        """Return the server's state. `agents` maps each agent that has a token to its tool count."""
        visibility = self._service.visibility
        tool_counts = (
            {agent: len(visibility.list_tools(agent)) for agent in self._tokens.get_issue_times()}
            if self.running
            else {}
        )
        state = {"running": self.running, "url": self.url, "variant": visibility.variant.name}
        return state | {"agents": tool_counts, "problem": self.problem}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        if not self.running:
            return "The server has stopped."
        state = self.to_dict()
        if self.url is None:
            return escape_invisible(f"Serving variant {state['variant']} over MCP on stdio.")
        lines = [
            f"Serving variant {state['variant']}.",
            f"  MCP:  {self.url}/mcp",
            f"  REST: {self.url}/openapi.json",
            *(
                f"  {agent} has a token and {format_count(tool_count, 'tool')}."
                for agent, tool_count in state["agents"].items()
            ),
        ]
        if not any(state["agents"].values()):
            lines += self._format_setup_hint(list(state["agents"]))
        return escape_invisible("\n".join([*lines, *filter(None, [self.problem])]))

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("server/text.html", text=repr(self))

    def _format_setup_hint(self, token_holders: list[str]) -> list[str]:
        agent = [*token_holders, *self._service.gateway.policy.get_snapshot().teams, "assistant"][0]
        commands = [] if token_holders else [f"token {quote(agent)}"]
        if not self._service.visibility.list_tools(agent):
            commands.append(f"grant '*' --agent {quote(agent)}")
        return [
            "No agent can call a tool yet: each needs a token and a grant. Run (no restart needed):",
            *(f"  {self.command_template.replace('COMMAND', command, 1)}" for command in commands),
        ]

    def _run_event_loop(self, serve: Callable[[], Awaitable[None]], exit_stack: ExitStack) -> None:
        async def serve_and_drain() -> None:
            await serve()
            await self._service.drain_calls()

        try:
            with exit_stack, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(serve_and_drain())
        except BaseException as error:
            self._error = error
        finally:
            self._stopped_event.set()
