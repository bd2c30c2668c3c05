"""Validate a server's settings, wire its services to a transport, and start it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reachlab.core.errors import InputError, format_unknown_name, require_extra
from reachlab.core.variant import Variant
from reachlab.experiments.variant_catalog import VariantCatalog
from reachlab.gateway.approvals.signed_links import LinkVerifier
from reachlab.gateway.call import OWNER
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registry import ToolRegistry
from reachlab.gateway.tool_loader import ToolLoader
from reachlab.server.hot_reload import Reloader, SpecFile
from reachlab.server.service import DEFAULT_AGENT_RATE, CallService
from reachlab.server.task_service import TaskService
from reachlab.server.tool_visibility import ToolVisibility
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tokens import TokenStore
from reachlab.tasks.service import TaskCoordinator

if TYPE_CHECKING:
    from reachlab.server.lifecycle import Server


@dataclass(frozen=True)
class ServerSettings:
    """The settings that both transports share."""

    spec: str | os.PathLike[str] | None
    variant: str | Variant
    approval_wait: float
    previous_server: Server | None
    """Stopped once `spec` and `variant` have loaded, so that an invalid one leaves it running."""


@dataclass(frozen=True)
class ServerLauncher:
    """Implements `lab.serve` and `lab.serve_stdio`."""

    db: Database
    gateway: Gateway
    registry: ToolRegistry
    tasks: TaskCoordinator
    tokens: TokenStore
    tool_loader: ToolLoader
    variants: VariantCatalog

    def start_http(
        self, settings: ServerSettings, host: str, port: int, allow_hosts: str | Iterable[str]
    ) -> Server:
        """Serve MCP and REST on `host` and `port`."""
        with require_extra("server"):
            from reachlab.server.http.app import HttpTransport
            from reachlab.server.http.approval_page import ApprovalPage
            from reachlab.server.lifecycle import Server

        if not (host and isinstance(host, str) and isinstance(port, int) and 0 <= port <= 65535):
            raise InputError(
                f"Cannot listen on {host!r}, port {port!r}. Pass a host name, and a port from 0 to 65535."
            )
        with ExitStack() as exit_stack:
            service, task_service, reloader = self._create_services(settings, exit_stack)
            approval_page = ApprovalPage(self.gateway.approvals, LinkVerifier(self.gateway.outbox))
            allowed_hosts = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
            http = HttpTransport(self.tokens, approval_page, host, port, allowed_hosts)
            serve = partial(http.serve_requests, service, task_service)
            return Server(
                service, reloader, self.tokens, http.url, serve, http.stop_serving, exit_stack.pop_all()
            )

    def start_stdio(self, settings: ServerSettings, agent: str) -> Server:
        """Serve one MCP client, with the grants of `agent`, on stdin and stdout."""
        with require_extra("server"):
            from reachlab.server.lifecycle import Server
            from reachlab.server.mcp.stdio_transport import StdioTransport

        stdio = StdioTransport()
        with ExitStack() as exit_stack:
            service, task_service, reloader = self._create_services(settings, exit_stack)
            if agent not in (known_agents := [OWNER, *self.gateway.policy.get_snapshot().teams]):
                raise InputError(format_unknown_name("agent", agent, known_agents))
            serve = partial(stdio.serve_requests, service, task_service, agent)
            return Server(
                service, reloader, self.tokens, None, serve, stdio.stop_serving, exit_stack.pop_all()
            )

    def _create_services(
        self, settings: ServerSettings, exit_stack: ExitStack
    ) -> tuple[CallService, TaskService, Reloader]:
        gateway, spec, approval_wait = self.gateway, settings.spec, settings.approval_wait
        if not (isinstance(approval_wait, int | float) and 0 <= approval_wait <= 86400):
            raise InputError(f"approval_wait must be from 0 to 86,400 seconds, not {approval_wait!r}.")
        watched_spec = None
        if isinstance(spec, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(spec)):
            watched_spec = SpecFile(Path(path).absolute(), self.tool_loader.load_source)
        elif spec is not None:
            self.tool_loader.load_source(spec)
        visibility = ToolVisibility(
            gateway, self.registry, partial(self.variants.resolve_runnable_variant, settings.variant)
        )
        if settings.previous_server:
            settings.previous_server.stop()
        gateway.set_default_rate(DEFAULT_AGENT_RATE)
        exit_stack.callback(gateway.set_default_rate, None)
        reloader = Reloader(visibility, watched_spec)
        exit_stack.callback(reloader.close)
        exit_stack.callback(self.tasks.start_watching())
        service = CallService(gateway, gateway.approvals, CallStore(self.db), visibility, approval_wait)
        return service, TaskService(service, self.tasks), reloader
