"""MCP's Streamable HTTP endpoint.

The SDK's transport creates streams and tasks for each request, which costs more than a gateway call,
and its sessions respond either always or never as plain JSON. So a well-formed `tools/call` that needs no
stream is a direct call: it goes straight to the SDK's dispatcher and gets a JSON response.
All other requests go through the SDK's transport.

The dispatcher is not public API, so pyproject.toml caps `mcp`, and a contract test compares the two paths.
"""

import asyncio
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import mcp_types as types
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.inbound import (
    InboundLadderRejection,
    classify_inbound_request,
    validate_mcp_param_headers,
)
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from reachlab.server.http.messages import HttpError, parse_json_body, send_json
from reachlab.server.http.streams import StreamSupervisor
from reachlab.server.limits import MAX_BODY_BYTES
from reachlab.server.mcp.handlers import McpServer, Session, http_agent

_DISCONNECT_CHECK_DELAY_SECONDS = 0.05
_SESSION_REFRESH_SECONDS = 300
"""The SDK's transport expires a session after 30 idle minutes, so one call per interval goes through it."""
_CANCELLED_ERROR = types.ErrorData(code=-32800, message="Request cancelled")


class _DirectDispatchContext:
    """The SDK's `DispatchContext` for a direct call, which sends nothing but its result."""

    transport = TransportContext(kind="streamable-http", can_send_request=False)
    can_send_request = False
    progress_token = None
    cancel_requested: Any = None

    def __init__(self, request_id: types.RequestId, scope: Scope) -> None:
        self.request_id = request_id
        self.message_metadata = ServerMessageMetadata(request_context=Request(scope))

    async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Any, opts: Any = None) -> None:
        """Discard the notification: a direct call has no stream."""

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Discard the update: a direct call has no progress token."""


class McpEndpoint:
    """An ASGI app behind `AuthMiddleware`. Use it inside `async with endpoint.transport.run()`."""

    def __init__(self, server: McpServer, streams: StreamSupervisor) -> None:
        self.transport = StreamableHTTPSessionManager(server, max_request_body_size=MAX_BODY_BYTES)
        self._server = server
        self._streams = streams
        self._get_runner = cache(
            lambda revision: ServerRunner(server, Connection.from_envelope(revision, None, None), None)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http_agent.set(scope["agent"])
        message = None
        if scope["method"] == "POST":
            try:
                message = parse_json_body(scope["body"])
            except HttpError as parse_error:
                error = {"code": types.PARSE_ERROR, "message": str(parse_error)}
                return await send_json(
                    send, parse_error.status, {"jsonrpc": "2.0", "id": None, "error": error}
                )
        session = self._server.sessions.get(scope["header_map"].get("mcp-session-id"))
        session = session if session and session.agent == scope["agent"] else None
        method = message.get("method") if isinstance(message, dict) else None
        if method == "tools/call" and (request := self._parse_direct_call(message, scope, session)):
            return await self._dispatch_direct_call(request, session, scope, receive, send)
        if session:
            session.last_seen_at = time.monotonic()
        # The transport lets only the user who opened a session use it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=scope["agent"], scopes=[]))
        if scope["method"] == "GET" or method == "subscriptions/listen":
            return await self._streams.run_stream(self.transport.handle_request, scope, receive, send)
        return await self.transport.handle_request(scope, receive, send)

    def _parse_direct_call(
        self, message: Any, scope: Scope, session: Session | None
    ) -> types.JSONRPCRequest | None:
        """Return the request if it passes the SDK transport's checks and needs no stream, else `None`."""
        headers: Mapping[str, str] = scope["header_map"]
        try:
            request = types.JSONRPCRequest.model_validate(message)
        except ValidationError:
            return None
        match request.params:
            case {"_meta": {"progressToken": _} | {types.LOG_LEVEL_META_KEY: _}}:
                return None
            case {"name": str(name), **params} if _is_json_request(headers):
                arguments = params.get("arguments") or {}
            case _:
                return None
        revision = headers.get("mcp-protocol-version")
        if revision in HANDSHAKE_PROTOCOL_VERSIONS:
            is_direct = (
                session
                and not session.needs_stream
                and time.monotonic() - session.last_seen_at < _SESSION_REFRESH_SECONDS
            )
            return request if is_direct else None
        if revision not in MODERN_PROTOCOL_VERSIONS or not isinstance(arguments, dict):
            return None
        has_duplicate_headers = len(headers) < len(scope["headers"])
        if has_duplicate_headers or isinstance(
            classify_inbound_request(message, headers=headers), InboundLadderRejection
        ):
            return None
        schema = self._server.get_header_schema(name)
        return None if schema and validate_mcp_param_headers(schema, arguments, headers) else request

    async def _dispatch_direct_call(
        self,
        request: types.JSONRPCRequest,
        session: Session | None,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """Dispatch `request`. A client cancels by disconnecting (since 2026) or by notification (before)."""
        task, revision = asyncio.current_task(), scope["header_map"]["mcp-protocol-version"]
        assert task
        timer, watchers = None, []
        if revision in MODERN_PROTOCOL_VERSIONS:
            timer = task.get_loop().call_later(
                _DISCONNECT_CHECK_DELAY_SECONDS,
                lambda: watchers.append(asyncio.create_task(_cancel_on_disconnect(receive, task))),
            )
        elif session:
            session.cancel_callbacks[str(request.id)] = task.cancel
        response: dict[str, Any] = {"jsonrpc": "2.0", "id": request.id}
        try:
            context = _DirectDispatchContext(request.id, scope)
            response["result"] = await self._get_runner(revision).on_request(
                context, request.method, request.params
            )
        except asyncio.CancelledError:
            task.uncancel()
            response["error"] = _CANCELLED_ERROR.model_dump(exclude_none=True)
        except Exception as error:
            response["error"] = modern_error_data(error).model_dump(mode="json", exclude_none=True)
        finally:
            if timer:
                timer.cancel()
            elif session:
                session.cancel_callbacks.pop(str(request.id), None)
            for watcher in watchers:
                watcher.cancel()
        await send_json(send, 200, response)


def _is_json_request(headers: Mapping[str, str]) -> bool:
    content_type = headers.get("content-type", "").partition(";")[0]
    return content_type == "application/json" and "application/json" in headers.get("accept", "")


async def _cancel_on_disconnect(receive: Receive, task: asyncio.Task[Any]) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    task.cancel()
