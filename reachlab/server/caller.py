"""Let a served async tool send log messages and requests to the MCP client that called it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, get_args

from reachlab.core.errors import ToolError

if TYPE_CHECKING:
    from mcp.server.context import ServerRequestContext

    from reachlab.gateway.redaction.secrets import Secrets

current: ContextVar[Caller | None] = ContextVar("caller", default=None)


class Caller:
    """Redacts secrets in outgoing messages. A response is agent input and never counts as an approval."""

    def __init__(self, context: ServerRequestContext[Any], secrets: Secrets, level: str | None) -> None:
        self._context = context
        self._secrets = secrets
        self._level = level

    async def send_log(self, level: str, text: str) -> None:
        """Send a log message if `level` is at or above the level that the client set."""
        import mcp_types as types

        get_severity = get_args(types.LoggingLevel).index
        if self._level and get_severity(level) >= get_severity(self._level):
            params = {"level": level, "logger": "reachlab", "data": self._secrets.redact_text(text)}
            message = types.LoggingMessageNotification.model_validate({"params": params})
            await self._context.session.send_notification(message, self._context.request_id)

    async def send_request(self, capability: str, params: dict[str, Any]) -> dict[str, Any]:
        """Send the client a `sampling` or `elicitation` request, and return its response."""
        import mcp_types as types
        from mcp.shared.message import ServerMessageMetadata

        session = self._context.session
        if not session.can_send_request or getattr(session.client_capabilities, capability, None) is None:
            raise ToolError(f"This tool needs {capability}, which its MCP client does not support.")
        message_types: dict[str, Any] = {
            "sampling": (types.CreateMessageRequest, types.CreateMessageResult),
            "elicitation": (types.ElicitRequest, types.ElicitResult),
        }
        request_type, result_type = message_types[capability]
        response = await session.send_request(
            request_type.model_validate({"params": self._secrets.redact_value(params)}),
            result_type,
            metadata=ServerMessageMetadata(related_request_id=self._context.request_id),
        )
        return dict(response.model_dump(mode="json", by_alias=True, exclude_none=True))


async def log(text: str, level: str = "info") -> None:
    """Send the calling MCP client a log message. Outside a served call this does nothing."""
    if caller := current.get():
        await caller.send_log(level, text)


async def sample(prompt: str, max_tokens: int = 1000) -> str:
    """Send `prompt` to the calling MCP client's model, and return the reply text."""
    message = {"role": "user", "content": {"type": "text", "text": prompt}}
    response = await _send_client_request("sampling", {"messages": [message], "maxTokens": max_tokens})
    return str(response["content"].get("text", ""))


async def elicit(message: str, schema: dict[str, Any]) -> dict[str, Any] | None:
    """Ask the calling MCP client's user to fill in `schema`. Return `None` if they decline or cancel."""
    response = await _send_client_request("elicitation", {"message": message, "requestedSchema": schema})
    return response.get("content", {}) if response["action"] == "accept" else None


async def _send_client_request(capability: str, params: dict[str, Any]) -> dict[str, Any]:
    if (caller := current.get()) is None:
        raise ToolError(f"This tool needs {capability}, so it must be called by an MCP client.")
    return await caller.send_request(capability, params)
