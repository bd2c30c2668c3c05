"""Create the SDK client of an endpoint for which the user passed none."""

import weakref
from base64 import b64encode
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx2

from reachlab.models.endpoint.http_client import AiohttpClient, ErrorClassifier, close_client
from reachlab.models.endpoint.providers import ANTHROPIC, Endpoint


def create_client(endpoint: Endpoint, classify_error: ErrorClassifier) -> Any:
    """Create the provider's SDK client, with the additional method `post_content(url, content)`."""
    provider, http_client = endpoint.provider, AiohttpClient(endpoint.address, classify_error)
    sdk = import_module(provider.name)
    client = _extend_client(getattr(sdk, provider.client_class))(
        api_key=endpoint.api_key or "none",
        base_url=endpoint.address,
        http_client=http_client,
        max_retries=0,
        **({"open_telemetry": False} if provider is ANTHROPIC else {}),  # reachlab records its own spans.
    )
    client.request_headers, client.templates = _build_headers(endpoint, sdk.omit), {}
    weakref.finalize(client, close_client, http_client).atexit = False
    return client


def _build_headers(endpoint: Endpoint, omit: object) -> dict[str, Any]:
    """Return the headers that replace the SDK's, which sends those of the environment to any URL."""
    parts = urlsplit(endpoint.url)
    headers: dict[str, Any] = dict.fromkeys(endpoint.provider.read_environment_headers(), omit)
    headers |= {
        "Accept-Encoding": "gzip",
        "Authorization": f"Bearer {endpoint.api_key}" if endpoint.api_key else omit,
    }
    headers |= endpoint.headers
    if parts.username:
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    return {name.title(): value for name, value in headers.items()}


@cache
def _extend_client(client_class: Any) -> Any:
    """Subclass an SDK client to build each URL's options and headers once, which is most of its overhead.

    The credentials are constant, so only the body varies. If the SDK renames `_build_request`, every
    request takes the slower path through `post`.
    """

    class Client(client_class):  # type: ignore[misc]
        def post_content(self, url: str, content: bytes) -> Any:
            if url not in self.templates:
                options = {"headers": self.request_headers}
                return self.post(url, cast_to=httpx2.Response, content=content, options=options, stream=True)
            copied_options = self.templates[url][0].model_copy(update={"content": content})
            return self.request(httpx2.Response, copied_options, stream=True)

        def _build_request(self, options: Any, **keywords: Any) -> httpx2.Request:
            if options.url not in self.templates:
                self.templates[options.url] = options, super()._build_request(options, **keywords)
            template, stream = self.templates[options.url][1], httpx2.ByteStream(options.content)
            return httpx2.Request("POST", template.url, stream=stream, extensions={"template": template})

    Client.__name__ = client_class.__name__  # The SDK puts it in `User-Agent`.
    return Client
