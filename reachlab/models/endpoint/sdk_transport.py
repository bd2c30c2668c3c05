"""Send requests through a provider's official SDK client: one that reachlab creates, or the user's."""

import asyncio
import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import orjson

from reachlab.core.credentials import is_credential_name
from reachlab.core.errors import InputError, ModelError, ProviderError, ReachlabError, RequestError
from reachlab.core.redaction import SECRET_MARKER, redact_secrets
from reachlab.models.backend import TextCallback
from reachlab.models.encoding import encode_json
from reachlab.models.endpoint.providers import Endpoint, Provider
from reachlab.models.endpoint.response_reader import ResponseReader
from reachlab.models.endpoint.routing import hash_routing
from reachlab.models.endpoint.transport import ReplyTimeoutError
from reachlab.models.endpoint.wire_format import Fields, WireFormat
from reachlab.models.errors import classify_http_error, format_excerpt

_MIN_SECRET_LENGTH = 6  # A placeholder such as "x" would match in every message.
_JSON_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]{8,}+(?:\.[\w-]++){0,2}")
_CLIENT_SECRET_ATTRIBUTES = ("api_key", "auth_token", "access_token", "aws_session_token")


class SdkTransport(ABC):
    """Posts to `self._client`, and translates the SDK's exceptions."""

    url: str | None = None
    client_name: str | None = None
    _client: Any = None

    def __init__(self, provider: Provider, url: str, secrets: list[str], timeout: float) -> None:
        self.provider_name, self.address = provider.name, provider.normalize_url(url)
        parts = urlsplit(url)
        self._secrets = [*secrets, parts.password or "", *dict(parse_qsl(parts.query)).values()]
        self._timeout, self._has_responded = timeout, False

    @abstractmethod
    def _post_fields(self, path: str, fields: Fields) -> Awaitable[Any]:
        """Post `fields` once, and return the `httpx2.Response` with its body unread."""

    @abstractmethod
    async def _read_response(self, response: Any, reader: ResponseReader) -> None:
        """Feed the body of `response` to `reader`."""

    async def send_request(
        self, wire_format: WireFormat, fields: Fields, on_text: TextCallback | None
    ) -> Fields:
        reader, response = wire_format.create_reader(on_text), None
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._post_fields(wire_format.path, fields)
                self._has_responded = True
                try:
                    await self._read_response(response, reader)
                finally:
                    await response.aclose()
        except TimeoutError:
            if not reader.is_done:
                raise ReplyTimeoutError(self._timeout) from None
        except Exception as error:
            if not reader.is_done:
                raise self._translate_error(error, is_reading=response is not None) from None
        return reader.build_body()

    def _translate_error(self, error: Exception, is_reading: bool) -> ReachlabError:
        import aiohttp
        import httpx2

        sdk, causes = sys.modules[self.provider_name], list(_iterate_causes(error))
        if isinstance(error, sdk.APIStatusError):
            self._has_responded = True
            # With a success status, it is an error event in a stream that the SDK decoded.
            text = encode_json(error.body).decode() if error.response.is_success else error.response.text
            return _classify_error(
                self.provider_name, self._secrets, error.status_code, text, error.response.headers
            )
        for cause in causes:
            if isinstance(cause, ReachlabError):
                self._has_responded |= not isinstance(cause, RequestError)  # It may not have been sent.
                return cause
        root_message = next(filter(None, map(str, reversed(causes))), type(error).__name__)
        message = format_excerpt(self.redact_credentials(root_message))
        connect_errors = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, httpx2.ConnectError)
        if not self._has_responded and any(isinstance(cause, connect_errors) for cause in causes):
            return ModelError(f"cannot connect ({message}). Check base_url, and that the server is running.")
        if isinstance(error, ImportError):
            return ModelError(f"the client needs a package that is not installed ({message}).")
        if any(isinstance(cause, RuntimeError) and "loop" in str(cause) for cause in causes):
            # The pool discards the connection that failed, so a retry usually succeeds.
            return ProviderError(
                "client has connections on another event loop. Pass a client that nothing else uses"
            )
        if is_reading or isinstance(error, sdk.APIConnectionError | aiohttp.ClientError):
            return ProviderError(f"the connection failed ({message})")
        return ModelError(f"the client raised {type(error).__name__} ({message}). Check its settings.")

    def redact_credentials(self, text: str) -> str:
        return _redact_credentials(text, self._secrets)


class DefaultTransport(SdkTransport):
    """Sends to an endpoint through a client that is created on first use."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        secrets = [endpoint.api_key, *endpoint.headers.values()]
        super().__init__(endpoint.provider, endpoint.url, secrets, timeout)
        self.url, self._endpoint, self._query = endpoint.url, endpoint, urlsplit(endpoint.url).query
        self.routing_hash = hash_routing(endpoint.headers, self._query)
        self._open_lock = asyncio.Lock()

    async def open(self) -> None:
        if self._client:
            return
        provider = self._endpoint.provider
        if self.address == provider.default_url and not self._endpoint.api_key:
            raise ModelError(f"there is no API key. Set {provider.key_variables[0]}, or pass api_key.")
        async with self._open_lock:
            # The import takes a second, and blocking the loop that long could time out other tasks.
            self._client = self._client or await asyncio.to_thread(self._create_client)

    def _create_client(self) -> Any:
        from reachlab.models.endpoint.default_client import create_client

        # The classifier must not refer to `self`, or the client would never be collected.
        return create_client(self._endpoint, partial(_classify_error, self.provider_name, self._secrets))

    def _post_fields(self, path: str, fields: Fields) -> Any:
        url = f"{self.address}{path}?{self._query}".removesuffix("?")
        return self._client.post_content(url, encode_json(fields))

    async def _read_response(self, response: Any, reader: ResponseReader) -> None:
        async for data in response.stream:
            reader.feed_bytes(data)


class UserClientTransport(SdkTransport):
    """Sends through the user's client, which supplies the URL and the authentication."""

    def __init__(self, provider: Provider, client: Any, headers: dict[str, str], timeout: float) -> None:
        _check_client(provider, client)
        client_headers = {
            name: value
            for name, value in client.default_headers.items()
            if isinstance(value, str) and not name.lower().startswith("x-stainless-")
        }
        secrets = [getattr(client, name, None) or "" for name in _CLIENT_SECRET_ATTRIBUTES]
        secrets += [value for name, value in client_headers.items() if is_credential_name(name)]
        super().__init__(provider, str(client.base_url), [*secrets, *headers.values()], timeout)
        self.client_name = type(client).__name__
        self._client, self._headers = client, headers
        # A Vertex client puts these in the path of each request.
        location = {name: getattr(client, name) for name in ("region", "project_id") if hasattr(client, name)}
        query = f"{urlsplit(str(client.base_url)).query}&{urlencode({**client.default_query, **location})}"
        self.routing_hash = hash_routing(client_headers | headers, query)

    async def open(self) -> None:
        """The user's client is ready."""

    def _post_fields(self, path: str, fields: Fields) -> Any:
        import httpx2

        # Azure, Bedrock and Vertex clients read `model` and `stream` from the body, so it cannot be bytes.
        body = orjson.loads(encode_json(fields))
        options = {"max_retries": 0, "follow_redirects": False, "headers": dict(self._headers)}
        return self._client.post(path, cast_to=httpx2.Response, body=body, options=options, stream=True)

    async def _read_response(self, response: Any, reader: ResponseReader) -> None:
        if "amazon.eventstream" in response.headers.get("Content-Type", ""):
            from anthropic import AsyncStream

            async for event in AsyncStream(cast_to=object, response=response, client=self._client):
                reader.feed_bytes(b"data: %b\n" % encode_json(event))
        else:
            async for data in response.aiter_bytes():
                reader.feed_bytes(data)


def _check_client(provider: Provider, client: Any) -> None:
    class_name = type(client).__name__
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__}
    if provider.name not in packages or not hasattr(client, "post"):
        raise InputError(
            f"client must be an async client of the {provider.name} package, such as "
            f"{provider.name}.{provider.client_class}, not {class_name}."
        )
    if not inspect.iscoroutinefunction(inspect.unwrap(client.post)):
        raise InputError(
            f"client is a synchronous {class_name}. Use Async{class_name}, with the same arguments."
        )


def _classify_error(
    provider_name: str, secrets: list[str], status: int, text: str, headers: Mapping[str, str]
) -> ReachlabError:
    return classify_http_error(status, _redact_credentials(text, secrets), headers, provider=provider_name)


def _redact_credentials(text: str, secrets: list[str]) -> str:
    # A token provider's JSON Web Token is not in `secrets`: the SDK hides it.
    text = _JSON_WEB_TOKEN.sub(SECRET_MARKER, text)
    return redact_secrets(text, (secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH))


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
