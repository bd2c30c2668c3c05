"""Classify provider errors by cause, and by whether a retry can succeed."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reachlab.core.errors import ModelError, ProviderError, ReachlabError, RequestError
from reachlab.core.retry_after import parse_retry_after

TEXT_PROTOCOL_HINT = (
    "Put the tools in the prompt: use 'openai-text:' in place of 'openai:', or protocol=\"text\"."
)


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


class _Hints(NamedTuple):
    key_variable: str
    base_url_rule: str


_HINTS = {
    "openai": _Hints("OPENAI_API_KEY", "ends in /v1"),
    "anthropic": _Hints("ANTHROPIC_API_KEY", "does not end in /v1"),
}
_MAX_ERROR_LENGTH = 4000
# An error inside a stream has no HTTP status. Anthropic and the Responses API name its type instead.
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_TRANSIENT_CLIENT_STATUSES = (408, 409, 424, 425, 498, 499)
_SECONDS_BY_UNIT = {"ms": 0.001, "h": 3600, "m": 60, "s": 1}

_NO_QUOTA = _compile_pattern(
    r"insufficient[_ ](quota|balance|credit|funds)|credit[_ ]balance|billing_hard_limit"
    r"|(spend|usage|budget)[_ ]limit[_ ](exceeded|reached)|specified (workspace )?API usage limits"
    r"|key limit exceeded"
)
# Gemini sends a retry delay of under a minute even for a daily quota, or a quota of 0.
_NO_DAILY_QUOTA = re.compile(r"[a-z]PerDay|free-models-per-day|, limit: 0\b(?!\.\d)")
_INVALID_KEY = _compile_pattern(
    r"(invalid|incorrect|valid)[_ ](x-)?api[_ -]key|api[_ ]key (not valid|is invalid|expired)"
)
_UNKNOWN_MODEL = _compile_pattern(
    r"model_not_found|model_decommissioned|(invalid|unknown|no such)[_ ]model|not a valid model"
    r"|\bmodel \S{0,200} ?(was |is |does )?not (found|exist)|\bmodels/\S{1,200} is not found"
    r"|^model: \S{1,200} not_found_error|no endpoints found for"
)
_NO_TOOLS = _compile_pattern(
    r"not support (tool|function)|support tool use|enable-auto-tool-choice|--jinja"
    r"|(tools|tool use|(tool|function) calling)\W{0,2} (is|are) not (supported|enabled)"
)
_NO_MEMORY = _compile_pattern(r"requires more system memory")
_TOO_LONG = _compile_pattern(
    r"context[_ ](length|size|window)|(prompt|input) is too long|request[_ ]too[_ ]large|too many tokens"
    r"|input token count|maximum (model|prompt) length|exceed context limit"
)
# OpenAI and Groq: one request has more tokens than the limit per minute, so waiting cannot help.
_EXCEEDS_RATE_LIMIT = _compile_pattern(r"request too large for")
# "Context size has been exceeded" is llama.cpp's: its concurrent requests share one context.
_OVERLOADED = _compile_pattern(
    r"rate_limit|overloaded|server busy|loading model|context size has been exceeded"
)
_INVALID_GENERATION = _compile_pattern(
    # Groq, Gemini and Bedrock
    r"tool_use_failed|output_parse_failed|json_validate_failed|malformed_function_call"
    r"|model produced invalid sequence"
    # llama.cpp
    r"|failed to parse (tool call|input at pos)|model produced output that does not match"
    # vLLM
    r"|unexpected tokens remaining in message header|while expecting start token|no channel value found"
    # Ollama
    r"|error parsing tool call|tool call parsing failed|XML syntax error on line|expected element type <"
)
# Ollama returns Go's JSON error bare. With a 4xx status it is about the request, not the model's output.
_INVALID_GENERATED_JSON = re.compile(r"invalid character '.{1,6}' (after|in) ")
_GENERATED_TEXT = re.compile(r"input at pos \d+: (.*)|raw='(.*)', err=", re.DOTALL)
_FILTERED = _compile_pattern(r"content_filter|content management policy|content filtering policy|flagged")
_UNSUPPORTED = _compile_pattern(
    r"unsupported|not support|unrecognized|unknown|not permitted|extra_forbidden|not allowed|only the default"
    r"|only \S+ is allowed|deprecated|unavailable"
)
# OpenRouter nests the upstream body in a JSON string, so the quotation marks may be escaped.
_DELAY_FIELD = re.compile(
    r'(?:retryDelay|retry_after(?:_seconds)?)[\\"]{1,4}: ?[\\"]{0,4}(\d{1,9}(?:\.\d+)?)'
)
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(ms|milliseconds?|h|hours?|m|min|minutes?|s|secs?|seconds?)(?![a-z])"
_DELAY_PHRASE = re.compile(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)")


class NonRetryableError(ProviderError):
    """A provider error that a retry would repeat."""


class RateLimitedError(ProviderError):
    """The provider rate-limited the request. `retry_after` is the delay in seconds, if it sent one."""

    retry_after: float | None = None


class RequestRejectedError(RequestError):
    """The server rejected part of the request. `server_message` holds its error text."""

    server_message = ""

    def is_field_unsupported(self, field: str) -> bool:
        """Whether `server_message` reports `field` as unsupported."""
        return bool(
            re.search(rf"\b{re.escape(field)}\b", self.server_message)
            and _UNSUPPORTED.search(self.server_message)
        )


class InvalidGenerationError(ProviderError):
    """The server could not parse the model's tool call. It counts as a malformed reply."""

    generated_text = ""


def classify_http_error(
    status: int, text: str, headers: Mapping[str, str], *, provider: str = "openai"
) -> ReachlabError:
    """Return the exception for a failed response. With `status` 200, the code in the body is used.

    `provider` is the prefix of the model spec, `openai` or `anthropic`. It selects the hints.
    """
    error = _parse_error_body(text)
    status = _read_body_status(error) if status == 200 else status
    fields = (error.get(key) for key in ("message", "code", "type", "param"))
    error_text = " ".join(str(field) for field in fields if field)[:_MAX_ERROR_LENGTH]
    summary = f"{f'HTTP {status}' if status != 200 else 'an error'}: {format_excerpt(str(error['message']))}"

    # These messages quote the model's output, which could match any other pattern.
    if _INVALID_GENERATION.search(error_text) or (
        status in (200, 500) and _INVALID_GENERATED_JSON.match(error_text)
    ):
        generation_error = InvalidGenerationError(summary)
        generation_error.generated_text = _read_generated_text(error)
        return generation_error
    if status in (400, 404) and "v1/responses" in error_text:
        return _build_rejection(summary, error_text)
    return (
        _classify_limit_error(status, summary, error_text, text[:_MAX_ERROR_LENGTH], headers)
        or _classify_permanent_error(status, summary, error_text, provider)
        or _classify_other_error(status, summary, error_text, headers)
    )


def _classify_limit_error(
    status: int, summary: str, error_text: str, body: str, headers: Mapping[str, str]
) -> ReachlabError | None:
    """Tell an exhausted quota from a rate limit. Providers use 402 and 429 for both."""
    header_delay = parse_retry_after(headers)
    if header_delay is None and (status == 402 or _NO_QUOTA.search(f"{error_text} {body}")):
        return ModelError(f"the account has no quota left ({summary}). Add credit, or use another key.")
    if status == 429 and _NO_DAILY_QUOTA.search(body):
        return ModelError(
            f"the account has no quota left for this model today ({summary}). "
            "Raise the quota, or run again after it resets."
        )
    if status in (413, 429) and _EXCEEDS_RATE_LIMIT.search(error_text):
        return RequestError(
            f"the request has more tokens than the account's rate limit allows ({summary}). "
            "Send fewer tools, lower max_tokens, or raise the limit."
        )
    if status in (402, 429, 529) or (not 300 <= status < 500 and _OVERLOADED.search(error_text)):
        return _build_rate_limit(summary, _parse_body_delay(body) if header_delay is None else header_delay)
    return None


def _classify_permanent_error(
    status: int, summary: str, error_text: str, provider: str
) -> ReachlabError | None:
    hints, is_client_error = _HINTS[provider], status < 500
    if is_client_error and _FILTERED.search(error_text):
        return NonRetryableError(f"the provider's content filter rejected the request ({summary})")
    if status in (401, 403, 407) or (is_client_error and _INVALID_KEY.search(error_text)):
        return ModelError(f"access was denied ({summary}). Check api_key, or {hints.key_variable}.")
    if _NO_TOOLS.search(error_text):
        return ModelError(
            f"the server does not support function calling for this model ({summary}). {TEXT_PROTOCOL_HINT}"
        )
    if _NO_MEMORY.search(error_text):
        return ModelError(f"the server cannot load the model ({summary}). Use a smaller model or context.")
    if is_client_error and _UNKNOWN_MODEL.search(error_text):
        return ModelError(f"the server has no such model ({summary}). Check the name after '{provider}:'.")
    if status in (404, 405) or 300 <= status < 400:
        return ModelError(
            f"the endpoint was not found ({summary}). "
            f"Check the model's name, and that base_url {hints.base_url_rule}."
        )
    if status == 413 or _TOO_LONG.search(error_text):
        return RequestError(
            f"the request is too long for the model ({summary}). "
            "Nothing was truncated. Send fewer tools or shorter messages."
        )
    return None


def _classify_other_error(
    status: int, summary: str, error_text: str, headers: Mapping[str, str]
) -> ReachlabError:
    retry_after = parse_retry_after(headers)
    if retry_after is not None or "rate_limit" in error_text:
        return _build_rate_limit(summary, retry_after)
    if 400 <= status < 500 and status not in _TRANSIENT_CLIENT_STATUSES:
        return _build_rejection(summary, error_text)
    if (retry_after := _parse_body_delay(error_text)) is not None:
        return _build_rate_limit(summary, retry_after)
    return ProviderError(summary)


def _build_rate_limit(summary: str, retry_after: float | None) -> RateLimitedError:
    error = RateLimitedError(summary)
    error.retry_after = retry_after
    return error


def _build_rejection(summary: str, error_text: str) -> RequestRejectedError:
    error = RequestRejectedError(f"the server rejected the request ({summary}).")
    error.server_message = error_text
    return error


def _read_body_status(error: Mapping[str, Any]) -> int:
    """Return the HTTP status that `error` names by number or type, or 200 if it names none."""
    for key in ("code", "status", "type"):
        value = str(error.get(key))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in _STATUS_BY_ERROR_TYPE:
            return _STATUS_BY_ERROR_TYPE[value]
    return 200


def _read_generated_text(error: Mapping[str, Any]) -> str:
    match = _GENERATED_TEXT.search(str(error["message"])[:_MAX_ERROR_LENGTH])
    return str(error.get("failed_generation") or (match and (match[1] or match[2])) or "")


def _parse_body_delay(body: str) -> float | None:
    """Return the longest retry delay in `body`, in seconds. Gemini rounds its `retryDelay` field down."""
    delays = [float(seconds) for seconds in _DELAY_FIELD.findall(body)]
    if phrase := _DELAY_PHRASE.search(body.lower()):
        delays.append(
            sum(
                float(amount) * _SECONDS_BY_UNIT["ms" if unit.startswith(("ms", "mil")) else unit[0]]
                for amount, unit in re.findall(_DURATION, phrase[1])
            )
        )
    return max(delays, default=None)


def format_excerpt(text: str) -> str:
    """Return the start of a server's `text` on one line, without control characters."""
    if re.match(r"\s*<(!doctype|html|head|body)", text, re.IGNORECASE):
        title = re.search(r"<title>([^<]{1,80})", text[:4000], re.IGNORECASE)
        text = f"an HTML page{f' titled {title[1].strip()!r}' if title else ''}"
    line = " ".join(
        "".join(character if character.isprintable() else " " for character in text[:400]).split()
    )
    return line.rstrip(".") or "an empty body"


def _parse_error_body(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except ValueError, RecursionError:
        return {"message": text}
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return {"message": error}
    message = error.get("message") or error.get("detail") or text
    # OpenRouter puts the upstream provider's error message in `metadata.raw`.
    upstream = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    return {**error, "message": f"{message}: {upstream}" if upstream else message}
