"""Retries, rate limiting and fallbacks, for every wire format and transport."""

import asyncio
import time
from collections.abc import Set
from dataclasses import replace

from reachlab.core.errors import ModelError, ProviderError, RequestError
from reachlab.models.adaptive_limiter import AdaptiveLimiter, compute_request_backoff
from reachlab.models.backend import Reply, Request, TextCallback
from reachlab.models.encoding import MAX_TOOLS, encode_json
from reachlab.models.endpoint.history import NATIVE_OUTPUT_FIELD
from reachlab.models.endpoint.providers import OPENAI
from reachlab.models.endpoint.tool_support import ToolSupportCheck
from reachlab.models.endpoint.transport import ReplyTimeoutError, Transport
from reachlab.models.endpoint.wire_format import Completion, Fields, WireFormat
from reachlab.models.errors import (
    TEXT_PROTOCOL_HINT,
    InvalidGenerationError,
    NonRetryableError,
    RateLimitedError,
    RequestRejectedError,
    classify_http_error,
)
from reachlab.models.parsing.reasoning import read_reasoning_and_content
from reachlab.models.parsing.response import parse_message
from reachlab.models.text_protocol.backend import parse_text_reply

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_MODEL_NAME_LENGTH = 500


class EndpointDriver:
    """Generates replies by sending requests in `wire_format` over `transport`."""

    def __init__(self, wire_format: WireFormat, transport: Transport, concurrency: int, retries: int) -> None:
        self.concurrency, self._retries, self.transport = concurrency, retries, transport
        self._initial_format = self._format = wire_format
        self._disabled_features: frozenset[str] = frozenset()
        self._limiter = AdaptiveLimiter(concurrency, max_pauses=2 * retries + 1)
        self._tool_support = ToolSupportCheck()

    async def get_identity(self) -> str:
        """Return the address, the model name, the API unless it is `chat`, and the routing hash."""
        wire_format, transport = self._initial_format, self.transport
        api = "" if wire_format.api == "chat" else wire_format.api
        return " ".join(
            filter(None, (transport.address, wire_format.model_name, api, transport.routing_hash))
        )

    def build_body(self, request: Request, as_sent: bool = False) -> bytes:
        """Serialize `request`. Adjustments apply only if `as_sent`, so that the trial cache key is stable."""
        if as_sent:
            return encode_json(self._format.build_fields(request, self._disabled_features))
        return encode_json(self._initial_format.build_fields(request))

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        """Send `request`, streaming text to `on_text`."""
        tool_count = 0 if self._format.use_text_protocol else len(request.tool_set.tools)
        try:
            if tool_count > MAX_TOOLS and self.transport.address == OPENAI.default_url:
                raise RequestError(
                    f"the request has {tool_count} tools, and OpenAI's limit is "
                    f"{MAX_TOOLS}. No tool was dropped. Send fewer tools. Or: {TEXT_PROTOCOL_HINT}"
                )
            reply = await self._send_with_retries(request, on_text)
            if tool_count and not self._tool_support.is_confirmed:
                body_size = len(self.build_body(request, as_sent=True))
                await self._tool_support.check_reply(request, body_size, reply, self._count_input_tokens)
            return reply
        except (ModelError, ProviderError) as error:
            error_type = next(
                error_type
                for error_type in (RequestError, ModelError, ProviderError)
                if isinstance(error, error_type)
            )
            message = self.transport.redact_credentials(str(error)).rstrip(".")
            location = f"{self._format.model_name} at {self.transport.address}"
            raise error_type(f"{location}: {message}.") from error.__cause__

    async def _count_input_tokens(self, request: Request) -> int | None:
        return (await self._send_with_retries(request, None, is_probe=True)).input_tokens

    async def _send_with_retries(
        self, request: Request, on_text: TextCallback | None, is_probe: bool = False
    ) -> Reply:
        """Send `request` until a reply arrives, an error is not retryable, or the retries are exhausted."""
        requested_at, failure_count, timeout_count = time.monotonic(), 0, 0
        request_features: frozenset[str] = frozenset()  # Disabled for this request alone.
        while True:
            await self._limiter.acquire_slot(requested_at)
            sent_at = time.monotonic()
            try:
                attempt = _Attempt(self._format, request, self._disabled_features | request_features, on_text)
                reply = await self._send_once(attempt, is_probe)
                self._limiter.record_success()
                return reply
            except RateLimitedError as error:
                self._limiter.record_rate_limit(error, sent_at)
                continue
            except RequestRejectedError as error:
                request_features |= self._apply_fallback(error, attempt)
                continue
            except ProviderError as error:
                failure_count += 1
                timeout_count += isinstance(error, ReplyTimeoutError)
                if isinstance(error, NonRetryableError):
                    raise
                if failure_count > self._retries or timeout_count > 1:
                    raise ProviderError(f"{error}, on attempt {failure_count}") from None
            finally:
                self._limiter.release_slot()
            await asyncio.sleep(compute_request_backoff(failure_count, _INITIAL_BACKOFF_SECONDS))

    def _apply_fallback(self, error: RequestRejectedError, attempt: _Attempt) -> set[str]:
        """Switch the API or disable a feature, or raise. Return the features to disable for one request."""
        wire_format = attempt.wire_format
        if wire_format is not self._format:  # A concurrent request has switched the API.
            return set()
        if self.transport.provider_name == "openai" and (replacement := wire_format.find_replacement(error)):
            self._format, self._disabled_features = replacement, frozenset()
            return set()
        features = [
            name
            for name in wire_format.find_rejected_features(error)
            if name not in attempt.disabled_features and attempt.is_affected_by(name)
        ]
        if not features:
            for option in wire_format.options:
                if option in attempt.fields and error.is_field_unsupported(option):
                    raise ModelError(f"{error} Remove the option {option!r}.") from None
            raise error
        if not wire_format.fallbacks[features[0]].is_permanent:
            return {features[0]}
        self._disabled_features |= {features[0]}
        return set()

    async def _send_once(self, attempt: _Attempt, is_probe: bool) -> Reply:
        """Send one request. For a probe, only the token counts are read."""
        transport, wire_format, body = self.transport, attempt.wire_format, {}
        await transport.open()
        start_time = time.perf_counter()
        try:
            on_text = attempt.emit_text if attempt.on_text else None
            body = await transport.send_request(wire_format, attempt.fields, on_text)
            if body_error := wire_format.find_error(body):
                text = transport.redact_credentials(encode_json(body_error).decode())
                raise classify_http_error(
                    200, text, {}, provider="anthropic" if wire_format.api == "messages" else "openai"
                )
            completion = wire_format.read_completion(body, attempt.fields)
        except InvalidGenerationError as error:
            completion = Completion({"content": error.generated_text}, "malformed_function_call")
        seconds = time.perf_counter() - start_time
        if attempt.on_text and not attempt.has_streamed:
            attempt.emit_text("".join(read_reasoning_and_content(completion.message)))
        return replace(
            Reply("answer", {}) if is_probe else _parse_reply(completion, wire_format, attempt.request),
            **completion.usage._asdict(),
            seconds=seconds,
            model=_read_model_name(body),
            adjustments=attempt.list_adjustments(),
        )


class _Attempt:
    """One request as it is sent: in `wire_format`, and without `disabled_features`."""

    def __init__(
        self,
        wire_format: WireFormat,
        request: Request,
        disabled_features: Set[str],
        on_text: TextCallback | None,
    ) -> None:
        self.wire_format, self.request, self.disabled_features = wire_format, request, disabled_features
        self.on_text, self.has_streamed = on_text, False
        self.fields = wire_format.build_fields(request, disabled_features, on_text is not None)

    def emit_text(self, text: str) -> None:
        if self.on_text and text:
            self.has_streamed = True
            self.on_text(text)

    def is_affected_by(self, feature: str) -> bool:
        """Whether disabling `feature`, or enabling it if it is disabled, changes the body."""
        toggled_features = self.disabled_features ^ {feature}
        return self.fields != self.wire_format.build_fields(
            self.request, toggled_features, self.on_text is not None
        )

    def list_adjustments(self) -> tuple[str, ...]:
        """Describe how `fields` differ from the user's settings."""
        if not self.disabled_features:
            return self.wire_format.initial_adjustments
        return self.wire_format.initial_adjustments + tuple(
            f"{fallback.adjustment}, because the server rejected it"
            for name, fallback in self.wire_format.fallbacks.items()
            if name in self.disabled_features and fallback.adjustment and self.is_affected_by(name)
        )


def _parse_reply(completion: Completion, wire_format: WireFormat, request: Request) -> Reply:
    message, finish_reason = completion.message, completion.finish_reason
    if wire_format.use_text_protocol and not message.get("tool_calls"):
        thought, text = read_reasoning_and_content(message)
        message = {**message, **parse_text_reply(text, request.tool_set)}
        if thought:
            message["reasoning_content"] = thought
    elif completion.native_items:
        message[NATIVE_OUTPUT_FIELD] = {wire_format.api: completion.native_items}
    reply = parse_message(message, finish_reason, request.tool_set, request.messages)
    if finish_reason in (None, "", "stop") and not (
        reply.calls or reply.thought or reply.message["content"].strip()
    ):
        raise ProviderError("the reply is empty")
    return reply


def _read_model_name(body: Fields) -> str | None:
    name = body.get("model")
    return (" ".join(name[:_MAX_MODEL_NAME_LENGTH].split()) or None) if isinstance(name, str) else None
