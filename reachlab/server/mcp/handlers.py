"""The MCP method handlers, shared by all transports."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reachlab.core.errors import InputError, ReachlabError, StoreError
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.server import caller
from reachlab.server.mcp import tasks as mcp_tasks
from reachlab.server.mcp.content import build_call_result, build_tool_definition
from reachlab.server.mcp.progress import ProgressReporter
from reachlab.server.service import CallService, OnTicket, ServedCall
from reachlab.server.task_service import TaskService

Context = ServerRequestContext[Any]
http_agent: ContextVar[str] = ContextVar("http_agent")
"""The agent of the current HTTP request. The SDK's input schema callback does not receive the request."""
_POLL_SECONDS = 0.25


@dataclass
class Session:
    """The state of a client on a protocol revision before 2026, from handshake to disconnect."""

    agent: str
    needs_stream: bool
    """Whether the client accepts requests or log messages during a call."""
    log_level: str | None = None
    last_seen_at: float = field(default_factory=time.monotonic)
    """The monotonic time of the session's last request through the SDK's transport."""
    cancel_callbacks: dict[str, Callable[[], object]] = field(default_factory=dict)
    """The cancel callback of each in-flight call that bypassed the SDK's transport, by request id."""


class _ToolListSubscribers:
    """The subscriptions to changes in one agent's tool list."""

    def __init__(self, tools: list[Tool]) -> None:
        self.tools = tools
        self.bus = InMemorySubscriptionBus()
        self.listen_handler = ListenHandler(self.bus)


class McpServer(Server[Any]):
    """An MCP server whose caller is `agent` on stdio, and the bearer token's agent over HTTP."""

    def __init__(self, service: CallService, tasks: TaskService, agent: str | None = None) -> None:
        super().__init__(
            "reachlab",
            version=version("reachlab"),
            lifespan=lambda _: self._run_change_poller(),
            get_tool_input_schema=self.get_header_schema,
            on_subscriptions_listen=self._listen_for_changes,
        )
        self.middleware.clear()  # Remove the SDK's tracing: the gateway already logs each call.
        self.sessions: dict[str | None, Session] = {}
        self._service = service
        self._tasks = tasks
        self._agent = agent
        self._subscribers: dict[str, _ToolListSubscribers] = {}
        self._uses_param_headers: WeakKeyDictionary[RegisteredTool, bool] = WeakKeyDictionary()
        self.add_request_handler("server/discover", types.RequestParams, self._discover_server)
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_log_level)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._track_session
        )
        self.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, self._cancel_request
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """Declare the `tools.listChanged` capability and the caller's instructions in the handshake."""
        options = super().create_initialization_options(NotificationOptions(tools_changed=True))
        instructions = self._service.visibility.build_instructions(self._agent or http_agent.get())
        return options.model_copy(update={"instructions": instructions})

    def get_header_schema(self, name: str) -> dict[str, Any] | None:
        """Return the input schema of the tool exposed as `name` if it declares `Mcp-Param-*` headers."""
        visibility = self._service.visibility
        registered_tool = self._service.gateway.find_granted_tool(
            self._agent or http_agent.get(), visibility.get_registered_name(name)
        )
        # Given a schema, the SDK's header validation traverses all of it on every call.
        if registered_tool and registered_tool not in self._uses_param_headers:
            self._uses_param_headers[registered_tool] = "x-mcp-header" in str(
                registered_tool.tool.input_schema
            )
        return (
            registered_tool.tool.input_schema
            if registered_tool and self._uses_param_headers[registered_tool]
            else None
        )

    async def _discover_server(self, context: Context, _: object) -> types.DiscoverResult:
        return types.DiscoverResult(
            supported_versions=list(MODERN_PROTOCOL_VERSIONS),
            capabilities=self.get_capabilities(protocol_version=context.protocol_version),
            instructions=self._service.visibility.build_instructions(self._get_agent(context)),
        )

    async def _list_tools(self, context: Context, _: object) -> dict[str, Any]:
        try:
            visible_tools = self._service.visibility.list_tools(self._get_agent(context))
        except StoreError as error:
            raise MCPError(types.INTERNAL_ERROR, error.format_for_caller()) from None
        tools = [build_tool_definition(tool) for tool in visible_tools]
        if any(tool.settings.task for tool in visible_tools):
            tools += mcp_tasks.TASK_TOOLS
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": tools}

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> dict[str, Any]:
        service, meta = self._service, context.meta or {}
        call = service.build_call(self._get_agent(context), params.name, params.arguments or {})
        session = self.sessions.get(_get_session_id(context))
        level: Any = session.log_level if session else meta.get(types.LOG_LEVEL_META_KEY)
        client = caller.Caller(context, service.gateway.secrets, level)

        async def notify_pending(pending: Result) -> None:
            if call.emit:
                call.emit({"progress": 0, "message": pending.error})
            await client.send_log("notice", pending.error or "")

        context_token = caller.current.set(client)
        try:
            if meta.get("progress_token") is None:
                return await self._dispatch_call(call, meta, notify_pending)
            async with ProgressReporter(context.session) as progress:
                call.emit = progress.enqueue_chunk
                return await self._dispatch_call(call, meta, notify_pending)
        except ReachlabError as error:
            code = types.INVALID_PARAMS if isinstance(error, InputError) else types.INTERNAL_ERROR
            raise MCPError(code, error.format_for_caller()) from None
        finally:
            caller.current.reset(context_token)

    async def _dispatch_call(
        self, call: ServedCall, meta: Mapping[str, Any], on_ticket: OnTicket
    ) -> dict[str, Any]:
        registered_tool, timeout = (
            self._service.gateway.find_granted_tool(call.agent, call.tool),
            self._service.approval_wait,
        )
        if registered_tool is None and call.tool in (mcp_tasks.GET_TASK_TOOL, mcp_tasks.CANCEL_TASK_TOOL):
            return await mcp_tasks.call_task_tool(self._tasks, call, timeout)
        if registered_tool and (meta.get(mcp_tasks.META_KEY) is True or registered_tool.settings.task):
            return await mcp_tasks.submit_task(
                self._tasks, call, registered_tool.tool, 0 if meta.get(mcp_tasks.META_KEY) else timeout
            )
        return build_call_result(await self._service.execute_call(call, timeout, on_ticket))

    async def _listen_for_changes(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        return await self._get_subscribers(self._get_agent(context)).listen_handler(context, params)

    async def _track_session(self, context: Context, _: object) -> None:
        """Register the session and send it tool list changes. The SDK cancels this when the session ends."""
        if (session_id := _get_session_id(context)) in self.sessions:
            return
        agent, capabilities = self._get_agent(context), context.session.client_capabilities
        self.sessions[session_id] = Session(
            agent, bool(capabilities and (capabilities.sampling or capabilities.elicitation))
        )
        change_event = asyncio.Event()
        unsubscribe = self._get_subscribers(agent).bus.subscribe(lambda _: change_event.set())
        try:
            while await change_event.wait():
                change_event.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()
            del self.sessions[session_id]

    async def _set_log_level(
        self, context: Context, params: types.SetLevelRequestParams
    ) -> types.EmptyResult:
        if session := self.sessions.get(_get_session_id(context)):
            session.log_level, session.needs_stream = params.level, True
        return types.EmptyResult()

    async def _cancel_request(self, context: Context, params: types.CancelledNotificationParams) -> None:
        session = self.sessions.get(_get_session_id(context))
        if session and (cancel := session.cancel_callbacks.get(str(params.request_id))):
            cancel()

    def _get_agent(self, context: Context) -> str:
        return str(self._agent if context.request is None else context.request.scope["agent"])

    def _get_subscribers(self, agent: str) -> _ToolListSubscribers:
        if agent not in self._subscribers:
            self._subscribers[agent] = _ToolListSubscribers(self._service.visibility.list_tools(agent))
        return self._subscribers[agent]

    @asynccontextmanager
    async def _run_change_poller(self) -> AsyncIterator[None]:
        poller = asyncio.create_task(self._publish_tool_changes())
        try:
            yield
        finally:
            poller.cancel()

    async def _publish_tool_changes(self) -> None:
        # Poll, because other processes and expiring bans also change a tool list.
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for agent, subscribers in list(self._subscribers.items()):
                with suppress(StoreError):
                    previous_tools, subscribers.tools = (
                        subscribers.tools,
                        self._service.visibility.list_tools(agent),
                    )
                    if previous_tools != subscribers.tools:
                        await subscribers.bus.publish(ToolsListChanged())


def _get_session_id(context: Context) -> str | None:
    """Return the `Mcp-Session-Id` header, or `None` for the single session on stdio."""
    if context.request is None:
        return None
    return str(context.request.scope["header_map"].get("mcp-session-id", ""))
