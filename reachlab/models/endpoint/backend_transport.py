"""Call a user's `Backend`, and translate its replies and exceptions."""

import asyncio
import inspect
from typing import Any

import orjson

from reachlab.core.errors import InputError, ModelError, ProviderError, ReachlabError, TransientError
from reachlab.models.backend import TextCallback
from reachlab.models.custom_backend import Backend
from reachlab.models.encoding import encode_json
from reachlab.models.endpoint.transport import ReplyTimeoutError
from reachlab.models.endpoint.wire_format import Fields, WireFormat
from reachlab.models.errors import RateLimitedError, classify_http_error, format_excerpt
from reachlab.models.threads import run_in_thread

_COMPLETION_FIELDS = ("usage", "model")


class BackendTransport:
    """Calls a user's `Backend` in place of an HTTP request."""

    provider_name, address, routing_hash = "custom", "rl.Backend", ""
    url: str | None = None

    def __init__(self, backend: Any, timeout: float) -> None:
        if isinstance(backend, type) or not (
            isinstance(backend, Backend) and isinstance(backend.name, str) and backend.name.strip()
        ):
            raise InputError(
                "backend must be an object with a non-empty string `name` and a method "
                f"`complete_chat(request, on_text)`, not {backend!r:.60}. help(rl.Backend) has an example."
            )
        self._backend, self._timeout = backend, timeout
        self.client_name: str | None = type(backend).__name__

    async def open(self) -> None:
        """A backend does its own setup."""

    async def send_request(
        self, wire_format: WireFormat, fields: Fields, on_text: TextCallback | None
    ) -> Fields:
        request = orjson.loads(encode_json(fields))
        request.pop("stream", None)
        request.pop("stream_options", None)
        try:
            async with asyncio.timeout(self._timeout):
                return _build_completion(await self._call_backend(request, on_text))
        except TimeoutError:
            raise ReplyTimeoutError(self._timeout) from None
        except ModelError, ProviderError:
            raise
        except Exception as error:
            raise _translate_error(error) from error

    async def _call_backend(self, request: Fields, on_text: TextCallback | None) -> Any:
        complete_chat = self._backend.complete_chat
        if inspect.iscoroutinefunction(complete_chat):
            return await complete_chat(request, on_text)
        loop, is_active = asyncio.get_running_loop(), True

        def emit_text(text: str) -> None:
            # A thread cannot be stopped, so it may still stream after a timeout.
            if on_text and is_active:
                loop.call_soon_threadsafe(on_text, text)

        try:
            reply = await run_in_thread(lambda: complete_chat(request, emit_text if on_text else None))
            return await reply if inspect.isawaitable(reply) else reply
        finally:
            is_active = False

    def redact_credentials(self, text: str) -> str:
        return text


def _build_completion(reply: Any) -> Fields:
    if isinstance(reply, str):
        reply = {"content": reply}
    elif hasattr(reply, "model_dump"):
        reply = reply.model_dump(mode="json", exclude_none=True)
    if not isinstance(reply, dict) or not reply.keys() & {"choices", "content", "tool_calls", "error"}:
        raise ModelError(
            f"complete_chat returned {reply!r:.80}. Return a string, an assistant message with "
            "'content' or 'tool_calls', or a chat completion"
        )
    try:
        body: Fields = orjson.loads(orjson.dumps(reply))  # The message is stored as JSON.
    except orjson.JSONEncodeError as error:
        raise ModelError(f"complete_chat returned a value that is not JSON ({error})") from None
    if "choices" in body or body.get("error"):
        return body
    completion = {name: body.pop(name, None) for name in _COMPLETION_FIELDS}
    return completion | {"choices": [{"finish_reason": body.pop("finish_reason", None), "message": body}]}


def _translate_error(error: Exception) -> ReachlabError:
    message = format_excerpt(f"{type(error).__name__}: {error}")
    if isinstance(error, TransientError) and error.retry_after is not None:
        rate_limit_error = RateLimitedError(message)
        rate_limit_error.retry_after = error.retry_after
        return rate_limit_error
    if isinstance(error, TransientError | ConnectionError):
        return ProviderError(message)
    # The HTTP errors of provider SDKs, httpx and requests all carry their response.
    response = getattr(error, "response", None)
    if isinstance(status := getattr(response, "status_code", None), int):
        return classify_http_error(status, str(error), getattr(response, "headers", {}))
    return ModelError(f"complete_chat raised {message}")
