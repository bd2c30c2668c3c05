"""Serve the gateway to other agents."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from reachlab.core.variant import Variant
from reachlab.gateway.call import OWNER
from reachlab.lab.base import LabBase
from reachlab.server.tokens import issue_token, revoke_token

if TYPE_CHECKING:
    import pandas as pd

    from reachlab.server.lifecycle import Server

DEFAULT_PORT = 8750
DEFAULT_APPROVAL_WAIT_SECONDS = 25
"""Shorter than the request timeouts of common MCP clients."""
SpecSource = str | os.PathLike[str]


class ServerMethods(LabBase):
    """Methods that serve the lab. It has one server at a time, so rerunning a cell replaces the server."""

    def token(self, agent: str) -> str:
        """Issue an agent's bearer token for the server, replacing its previous token.

        The token is returned once, and cannot be retrieved later.

        Args:
            agent: The agent's name. `owner` cannot have a token.

        >>> lab.token("analyst")[:5]
        'rlab_'
        """
        return issue_token(self._token_store, agent)

    def revoke_token(self, agent: str) -> None:
        """Revoke an agent's token. Every server on the lab rejects it within a second.

        Args:
            agent: The agent's name.
        """
        revoke_token(self._token_store, agent)

    def tokens(self) -> pd.DataFrame:
        """Return the agents that have a token, with the time of issue, as a data frame."""
        import pandas as pd

        return pd.DataFrame(list(self._token_store.get_issue_times().items()), columns=["agent", "issued"])

    def serve(
        self,
        spec: SpecSource | None = None,
        *,
        variant: str | Variant = "base",
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        allow_hosts: str | Iterable[str] = (),
        approval_wait: float = DEFAULT_APPROVAL_WAIT_SECONDS,
    ) -> Server:
        """Serve the lab's tools over MCP and REST in the background, and return the `Server`.

        Args:
            spec: A source that `load` accepts. A spec file is reloaded when it changes.
            variant: The variant whose tool definitions clients receive.
            host: The address to listen on.
            port: The port to listen on. 0 selects a free port.
            allow_hosts: Additional host names that clients use to reach the server.
            approval_wait: How many seconds an MCP call waits for approval, from 0 to 86,400.

        >>> with lab.serve(port=0) as server:
        ...     server.running
        True
        """
        from reachlab.server.launcher import ServerSettings

        settings = ServerSettings(spec, variant, approval_wait, self.server)
        self.server = self._server_launcher.start_http(settings, host, port, allow_hosts)
        return self.server

    def serve_stdio(
        self,
        spec: SpecSource | None = None,
        *,
        variant: str | Variant = "base",
        agent: str = OWNER,
        approval_wait: float = DEFAULT_APPROVAL_WAIT_SECONDS,
    ) -> Server:
        """Serve one MCP client on this process's stdin and stdout.

        Call `wait` on the returned `Server` to block until it stops.

        Args:
            spec: A source that `load` accepts. A spec file is reloaded when it changes.
            variant: The variant whose tool definitions clients receive.
            agent: The agent whose grants apply to the client.
            approval_wait: How many seconds an MCP call waits for approval, from 0 to 86,400.
        """
        from reachlab.server.launcher import ServerSettings

        settings = ServerSettings(spec, variant, approval_wait, self.server)
        self.server = self._server_launcher.start_stdio(settings, agent)
        return self.server
