"""Send HTTP requests over a connection pool that a lab's tools share."""

import json
import urllib.request
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import aiohttp
from yarl import URL

from reachlab.core.errors import ToolError, TransientError
from reachlab.core.loopback import is_loopback
from reachlab.core.retry_after import parse_retry_after
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.connection_cache import ConnectionCache
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.http.parameter_styles import is_json
from reachlab.executors.http.request_builder import HttpOptions, HttpRequest, RequestTemplate

MAX_REDIRECTS = 10
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MAX_ERROR_BYTES = 2**16
_MAX_ERROR_LENGTH = 1000
_sessions: ConnectionCache[aiohttp.ClientSession] = ConnectionCache()


class HttpExecutor(Executor):
    """The gateway's timeout covers the entire request: connecting, redirects and reading the body."""

    defaults = ExecutorDefaults(concurrency=32, timeout=30, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._options = self.read_options(HttpOptions)
        self._template = RequestTemplate(self._options, tool, self.environment)
        self.read_only = self._template.method == "GET"

    async def run(self, attempt: Attempt) -> Any:
        """Send the request, and follow its redirects."""
        request = self._template.build_request(attempt.arguments)
        session = _sessions.acquire_connection(self.lab_directory, self, _create_session)
        try:
            for _ in range(MAX_REDIRECTS + 1):
                async with session.request(
                    request.method,
                    request.url,
                    headers=request.headers,
                    data=request.body_factory() if request.body_factory else None,
                    allow_redirects=False,
                    proxy=_get_proxy(request.url.scheme, request.url.host or ""),
                ) as response:
                    if response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                        return await self._read_response(response)
                    request = self._build_redirect_request(request, response)
        except aiohttp.ClientSSLError as error:
            raise ToolError(f"TLS connection to {request.url.host} failed: {error.__cause__}.") from None
        except aiohttp.ClientConnectorError as error:
            raise TransientError(f"{error.host}:{error.port} cannot be reached: {error.strerror}.") from None
        except (aiohttp.ClientError, _ConnectionDroppedError) as error:
            # Omit aiohttp's message, which may contain the URL and an API key in its query.
            cause = type(error.__cause__ if isinstance(error, _ConnectionDroppedError) else error).__name__
            outcome_note = "" if request.method == "GET" else " The call may or may not have taken effect."
            raise TransientError(
                f"{request.url.host} sent no complete response ({cause}).{outcome_note}"
            ) from None
        raise ToolError(f"The server redirected more than {MAX_REDIRECTS} times.")

    async def close(self) -> None:
        """Release the shared session."""
        await _sessions.release_connections(self)

    def _build_redirect_request(self, request: HttpRequest, response: aiohttp.ClientResponse) -> HttpRequest:
        old_url = request.url
        try:
            new_url = old_url.join(URL(response.headers["Location"])).with_fragment(None)
        except ValueError:
            raise ToolError("The server redirected to an invalid URL.") from None
        method, headers, body = request.method, request.headers, request.body_factory
        if (response.status == 303 and method != "HEAD") or (response.status < 303 and method == "POST"):
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        is_https_upgrade = (old_url.scheme, old_url.port, new_url.scheme, new_url.port) == (
            "http",
            80,
            "https",
            443,
        )
        if new_url.host == old_url.host and (
            is_https_upgrade or (new_url.scheme, new_url.port) == (old_url.scheme, old_url.port)
        ):
            return HttpRequest(method, new_url, headers, body)
        has_secret = self.environment.redact_secrets(unquote(str(new_url))) != unquote(str(new_url))
        if self._options.redirects == "anywhere":
            if (
                method == "GET"
                and not body
                and not has_secret
                and new_url.scheme in ("https", old_url.scheme)
            ):
                return HttpRequest(method, new_url, {}, None)
            hint = "Only a GET with no credential in its URL may change origin, never from https to http."
        else:
            hint = "The tool's option `redirects: anywhere` allows that."
        raise ToolError(
            f"A redirect to another origin, {new_url.host}:{new_url.port}, was not followed. {hint}"
        )

    async def _read_response(self, response: aiohttp.ClientResponse) -> Any:
        is_success = 200 <= response.status < 300
        data = bytearray()
        while chunk := await response.content.readany():  # Yields decompressed chunks.
            data += chunk
            if not is_success and len(data) > _MAX_ERROR_BYTES:
                break
            if len(data) > MAX_RESULT_BYTES:
                raise build_size_limit_error()
        if is_success:
            return _decode_body(bytes(data), response)
        text = self.environment.redact_secrets(data.decode(errors="replace").strip())[:_MAX_ERROR_LENGTH]
        message = f"HTTP {response.status} {response.reason or ''}".strip() + (f": {text}" if text else ".")
        if retry_header := response.headers.get("Retry-After"):
            message += f" (Retry-After: {retry_header[:40]})"
        if response.status in (401, 403) and self._options.lacks:
            message += f" Load the API with credentials={{{self._options.lacks[0]!r}: 'VARIABLE'}}."
        is_transient = response.status in (408, 429) or (response.status >= 500 and response.status != 501)
        raise (
            TransientError(message, retry_after=parse_retry_after(response.headers))
            if is_transient
            else ToolError(message)
        )


def _decode_body(data: bytes, response: aiohttp.ClientResponse) -> Any:
    if not data:
        return {"status": response.status}
    if is_json(response.content_type):
        try:
            return json.loads(data)  # orjson would round an integer past 64 bits.
        except ValueError, RecursionError:
            pass  # The request took effect, so return the body as text instead of an error.
    with suppress(UnicodeDecodeError, LookupError):
        if "\0" not in (text := data.decode(response.charset or "utf-8")):
            return text
    return data.decode(errors="replace") if response.content_type.startswith("text/") else data


class _ConnectionDroppedError(Exception):
    """Wraps a connection error, on which aiohttp would automatically resend a PUT or DELETE."""


async def _send_without_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _ConnectionDroppedError from error


def _create_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Each tool has its own concurrency limit. Common servers close a connection after 5 s idle.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),  # Cookies must not leak between agents' calls.
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"Accept": "application/json, */*;q=0.8", "User-Agent": "reachlab"},
        middlewares=[_send_without_retry],
    )


@lru_cache(maxsize=256)
def _get_proxy(scheme: str, host: str) -> str | None:
    # aiohttp's `trust_env` does this lookup in a thread per request, and sends ~/.netrc credentials.
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(scheme)
