"""Check each HTTP request in this order: `Host`, `Origin`, bearer token, body size and body timeout."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reachlab.core.errors import InputError, StoreError
from reachlab.core.timeouts import await_with_timeout
from reachlab.server.http.messages import HttpError
from reachlab.server.limits import MAX_BODY_BYTES
from reachlab.store.tokens import TokenStore

HEALTH_PATH = "/health"
"""The only path that needs no token."""
BODY_TIMEOUT_SECONDS = 30
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_AUTHORITY_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)


class HostAllowlist:
    """The hostnames that clients may use. Any other hostname may be a DNS rebinding attack."""

    def __init__(self, bind_host: str, allow_hosts: Iterable[str]) -> None:
        self._hostnames = {*_LOOPBACK_HOSTS, bind_host.lower()}
        for allowed_host in allow_hosts:
            if (name := _parse_hostname(allowed_host.rpartition("://")[2].partition("/")[0])) is None:
                raise InputError(f"allow_hosts: {allowed_host!r} is not a host name like tools.example.com.")
            self._hostnames.add(name)
        self._is_wildcard_bind = bind_host in ("0.0.0.0", "::")

    def allows_host(self, host: str) -> bool:
        """Return whether the `Host` header is allowed. On a wildcard bind, so is any IP address.

        Unlike a hostname, an IP address cannot be rebound.
        """
        name = _parse_hostname(host)
        return name in self._hostnames or (self._is_wildcard_bind and _is_ip_address(name))

    def allows_origin(self, origin: str, host: str) -> bool:
        """Return whether the `Origin` header matches `host`, loopback or an allowed hostname."""
        scheme, _, authority = origin.partition("://")
        return scheme in ("http", "https") and (
            authority == host or _parse_hostname(authority) in self._hostnames
        )


class AuthMiddleware:
    """Adds `header_map`, `body`, `token` and `agent` to the ASGI scope of each accepted request."""

    def __init__(self, app: ASGIApp, tokens: TokenStore, allowlist: HostAllowlist) -> None:
        self._app = app
        self._tokens = tokens
        self._allowlist = allowlist

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            scope["header_map"] = headers
            self._check_host_and_origin(headers)
            max_bytes = 0
            if scope["path"] != HEALTH_PATH:
                max_bytes = MAX_BODY_BYTES
                self._authenticate_request(scope)
            if int(headers.get("content-length", 0)) > max_bytes:
                raise _build_size_error(max_bytes)
            scope["body"] = body = await read_body(receive, max_bytes)
        except HttpError as error:
            return await error.send_response(send)
        except StoreError:
            return await HttpError(503, "The server cannot read its lab.").send_response(send)
        buffered_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        return await self._app(scope, replay_body, send)

    def _check_host_and_origin(self, headers: dict[str, str]) -> None:
        allowlist, host = self._allowlist, headers.get("host", "")
        if not allowlist.allows_host(host):
            raise HttpError(
                421, "This Host header is not allowed. The server's owner can add --allow-host NAME."
            )
        if "origin" in headers and not allowlist.allows_origin(headers["origin"], host):
            raise HttpError(403, "This Origin header is not allowed.")

    def _authenticate_request(self, scope: Scope) -> None:
        scheme, _, token = scope["header_map"].get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            message = "Send the header 'Authorization: Bearer TOKEN'. `reachlab token AGENT` creates a token."
            raise HttpError(401, message, [(b"www-authenticate", b'Bearer realm="reachlab"')])
        scope["token"] = token.strip().encode()
        scope["agent"] = self._tokens.find_agent(scope["token"])
        if scope["agent"] is None:
            challenge = b'Bearer realm="reachlab", error="invalid_token"'
            raise HttpError(401, "The token is unknown, or was revoked.", [(b"www-authenticate", challenge)])


async def read_body(receive: Receive, max_bytes: int) -> bytes:
    """Read the request body. Raise `HttpError` past `max_bytes` or `BODY_TIMEOUT_SECONDS`."""
    try:
        return await await_with_timeout(BODY_TIMEOUT_SECONDS, _read_chunks(receive, max_bytes))
    except TimeoutError:
        message = f"The body did not arrive within {BODY_TIMEOUT_SECONDS} s."
        raise HttpError(408, message, [(b"connection", b"close")]) from None


async def _read_chunks(receive: Receive, max_bytes: int) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > max_bytes:
            raise _build_size_error(max_bytes)
        if not message.get("more_body"):
            return b"".join(chunks)
    raise HttpError(400, "The client disconnected before sending the whole body.")


def _build_size_error(max_bytes: int) -> HttpError:
    return HttpError(413, f"The body is over the limit of {max_bytes:,} bytes.")


@lru_cache(maxsize=64)
def _parse_hostname(authority: str) -> str | None:
    match = _AUTHORITY_PATTERN.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else None


def _is_ip_address(name: str | None) -> bool:
    try:
        ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return True
