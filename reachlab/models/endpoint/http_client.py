"""The `http_client` of reachlab's own SDK clients, and its cleanup.

It calls aiohttp directly. The SDKs' aiohttp client converts each request and response through httpx's
authentication, redirect, cookie and decoding layers, which doubles the cost of a request.
"""

import asyncio
import atexit
import os
import ssl
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from reachlab.core.background_loop import get_background_loop
from reachlab.core.errors import ModelError
from reachlab.core.loopback import is_loopback

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_KEEPALIVE_SECONDS = 5
_MAX_ERROR_BYTES = 1 << 20

ErrorClassifier = Callable[[int, str, Mapping[str, str]], Exception]
"""Returns the exception for a failed response's status, body and headers."""


class AiohttpClient(httpx2.AsyncClient):
    """Posts to the server at `address`, with the same headers for every request to one URL.

    The headers are those of the request's `template` extension, if it has one.
    A response's `stream` yields its decoded body. A failed response raises `classify_error`'s exception,
    because the SDK would read a body of any size.
    """

    def __init__(self, address: str, classify_error: ErrorClassifier) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._classify_error, self._proxy = classify_error, _find_proxy(address)
        uses_tls = any(url.startswith("https:") for url in (address, self._proxy or ""))
        self._ssl_context = _create_ssl_context() if uses_tls else True
        self._session: aiohttp.ClientSession | None = None
        self._request_headers: dict[str, dict[str, str]] = {}
        _open_clients[self] = os.getpid(), get_background_loop()

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=self._ssl_context, limit=0, keepalive_timeout=_KEEPALIVE_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )
        if (headers := self._request_headers.get(url := str(request.url))) is None:
            headers = self._request_headers[url] = {
                name.decode(): value.decode()
                for name, value in request.extensions.get("template", request).headers.raw
                if name.lower() != b"content-length"
            }
        response = await self._session.post(
            url, data=request.read(), headers=headers, allow_redirects=False, proxy=self._proxy
        )
        stream = _ResponseStream(response)
        if 200 <= response.status < 300:
            return httpx2.Response(response.status, stream=stream, request=request)
        body = bytearray()
        async with response:
            async for data in stream:
                body += data
                if len(body) > _MAX_ERROR_BYTES:
                    break
        raise self._classify_error(response.status, body.decode(errors="replace"), response.headers)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


class _ResponseStream(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> Any:
        return self._response.content.iter_any()

    async def aclose(self) -> None:
        self._response.release()


def _find_proxy(address: str) -> str | None:
    parts = urlsplit(address)
    if is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _create_ssl_context() -> ssl.SSLContext:
    """Trust `SSL_CERT_FILE` or `SSL_CERT_DIR` if set, else the system's certificates, as the SDKs do."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise ModelError(f"the CA certificates cannot be loaded ({error}). Check SSL_CERT_FILE") from None


_open_clients: MutableMapping[httpx2.AsyncClient, tuple[int, asyncio.AbstractEventLoop]] = (
    weakref.WeakKeyDictionary()
)


def close_client(client: httpx2.AsyncClient, timeout: float = 0) -> None:
    """Close `client` on the background loop, and wait up to `timeout` seconds."""
    # `submit_coroutine` takes a lock, and the garbage collector may call this while that lock is held.
    owner_pid, loop = _open_clients[client]
    if owner_pid == os.getpid():
        future = asyncio.run_coroutine_threadsafe(client.aclose(), loop)
        if timeout:
            with suppress(TimeoutError):
                future.result(timeout)


@atexit.register
def _close_all_clients() -> None:
    """Close the open clients at exit, since aiohttp logs a warning for each unclosed one."""
    for client in list(_open_clients):
        close_client(client, timeout=0.5)
