"""Serve MCP and the REST API on one port."""

import os
import socket
from collections.abc import Iterable

import uvicorn
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from reachlab.core.errors import InputError
from reachlab.gateway.approvals.signed_links import LINK_PATH_PREFIX
from reachlab.server.http.auth_middleware import AuthMiddleware, HostAllowlist
from reachlab.server.http.mcp_endpoint import McpEndpoint
from reachlab.server.http.rest import EXCEPTION_HANDLERS, RestApi
from reachlab.server.http.streams import StreamSupervisor
from reachlab.server.mcp.handlers import McpServer
from reachlab.server.service import CallService
from reachlab.server.task_service import TaskService
from reachlab.store.tokens import TokenStore

MAX_HEADER_BYTES = 64 << 10
_KEEP_ALIVE_SECONDS = 75
"""Longer than clients' idle timeouts, so the server never closes a connection that a client is reusing."""


class HttpTransport:
    """Binds the port in the constructor, so that a bind error is raised to the caller."""

    def __init__(
        self, tokens: TokenStore, approval_page: ASGIApp, host: str, port: int, allow_hosts: Iterable[str]
    ) -> None:
        self._tokens = tokens
        self._approval_page = approval_page
        self._auth_middleware = AuthMiddleware(self._route_request, tokens, HostAllowlist(host, allow_hosts))
        self._socket = _create_listener(host, port)
        self.port: int = self._socket.getsockname()[1]
        client_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{client_host}]' if ':' in client_host else client_host}:{self.port}"
        config = uvicorn.Config(
            self._handle_request,
            http=_HeaderLimitProtocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def stop_serving(self) -> None:
        """Stop accepting requests."""
        self._uvicorn.should_exit = True

    async def serve_requests(self, service: CallService, tasks: TaskService) -> None:
        """Serve until `stop_serving` is called and every in-flight request has a response."""

        def is_authorized(scope: Scope) -> bool:
            return not service.is_closing and self._tokens.find_agent(scope["token"]) is not None

        self._mcp = McpEndpoint(McpServer(service, tasks), StreamSupervisor(is_authorized))
        self._rest = Starlette(routes=RestApi(service, tasks).routes, exception_handlers=EXCEPTION_HANDLERS)
        with self._socket:
            async with self._mcp.transport.run():
                await self._uvicorn.serve([self._socket])
                await service.drain_calls()

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        # An approver has no token and may use a tunnel's hostname. The signed link is the credential.
        await (self._approval_page if scope["path"].startswith(LINK_PATH_PREFIX) else self._auth_middleware)(
            scope, receive, send
        )

    async def _route_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._mcp if scope["path"] in ("/mcp", "/mcp/") else self._rest)(scope, receive, send)


class _HeaderLimitProtocol(HttpToolsProtocol):
    """Enforces `MAX_HEADER_BYTES`. httptools buffers request headers without a size limit."""

    _header_bytes: int | None = 0

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another port; port=0 selects a free one."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
