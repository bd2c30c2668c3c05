"""Each provider's defaults and environment variables, and the endpoint that a user's settings select."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from reachlab.core.errors import InputError


@dataclass(frozen=True)
class Provider:
    """A provider with an official SDK, whose package has the provider's `name`."""

    name: str
    client_class: str
    default_url: str
    path_suffixes: tuple[str, ...]
    """Removed from a base URL, in order, because each request adds them."""
    url_variable: str
    key_variables: tuple[str, ...]
    custom_headers_variable: str
    """Holds one `Name: value` a line."""
    single_header_variables: dict[str, str] = field(default_factory=dict)

    @property
    def header_variables(self) -> tuple[str, ...]:
        """The environment variables from which the SDK makes headers."""
        return *self.single_header_variables, self.custom_headers_variable

    def read_environment_headers(self) -> dict[str, str]:
        """Return the headers that `header_variables` define."""
        headers = {
            name: os.environ[key] for key, name in self.single_header_variables.items() if os.environ.get(key)
        }
        for line in os.environ.get(self.custom_headers_variable, "").split("\n"):
            name, separator, value = line.partition(":")
            if separator:
                headers[name.strip()] = value.strip()
        return headers

    def normalize_url(self, url: str) -> str:
        """Return `url` without `path_suffixes`, user information or query, which may hold secrets."""
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
                path = parts.path.rstrip("/")
                for suffix in self.path_suffixes:
                    path = path.removesuffix(suffix)
                return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        raise InputError(f"base_url, or {self.url_variable}, is not a URL. Example: {self.default_url}.")


OPENAI = Provider(
    "openai",
    "AsyncOpenAI",
    "https://api.openai.com/v1",
    ("/chat/completions", "/responses"),
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    "OPENAI_CUSTOM_HEADERS",
    {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"},
)
ANTHROPIC = Provider(
    "anthropic",
    "AsyncAnthropic",
    "https://api.anthropic.com",
    ("/messages", "/v1"),
    "ANTHROPIC_BASE_URL",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "ANTHROPIC_CUSTOM_HEADERS",
)
PROVIDERS = {provider.name: provider for provider in (OPENAI, ANTHROPIC)}
ENVIRONMENT_VARIABLES = tuple(
    variable
    for provider in PROVIDERS.values()
    for variable in (provider.url_variable, *provider.key_variables, *provider.header_variables)
)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server's URL, and the credentials and headers that are sent to it."""

    provider: Provider
    url: str
    address: str
    """`url`, normalized."""
    api_key: str
    headers: dict[str, str]


def resolve_endpoint(
    provider: Provider, base_url: str | None, api_key: str | None, headers: dict[str, str]
) -> Endpoint:
    """Complete the settings from the environment, whose key and headers go only to the default URL."""
    default_url = os.environ.get(provider.url_variable, "").strip() or provider.default_url
    url = default_url if base_url is None else base_url.strip()
    address = provider.normalize_url(url)
    is_default = url.rstrip("/") == default_url.rstrip("/")
    if api_key is None and is_default:
        api_key = next(filter(None, map(os.environ.get, provider.key_variables)), None)
    api_key = (api_key or "").strip()
    if not all(text.isascii() and text.isprintable() for text in (api_key, *headers, *headers.values())):
        raise InputError("api_key or a header contains a line break or a non-ASCII character. Copy it again.")
    environment_headers = provider.read_environment_headers() if is_default else {}
    if api_key:
        environment_headers = {
            name: value for name, value in environment_headers.items() if name.lower() != "authorization"
        }
    return Endpoint(provider, url, address, api_key, environment_headers | headers)
