"""Select the transport and the wire format for a `Model`'s settings."""

from typing import Any
from urllib.parse import urlsplit

from reachlab.core.errors import InputError
from reachlab.models.anthropic.messages import MessagesFormat
from reachlab.models.endpoint.backend_transport import BackendTransport
from reachlab.models.endpoint.driver import EndpointDriver
from reachlab.models.endpoint.providers import PROVIDERS, resolve_endpoint
from reachlab.models.endpoint.sdk_transport import DefaultTransport, UserClientTransport
from reachlab.models.endpoint.transport import Transport
from reachlab.models.endpoint.wire_format import WireFormat
from reachlab.models.openai.chat import CHAT_ONLY_OPTIONS, ChatFormat
from reachlab.models.openai.responses import ResponsesFormat
from reachlab.models.settings import reject_settings

_DEFAULT_TIMEOUT_SECONDS = 120.0
_FORMATS: dict[str, dict[str, type[WireFormat]]] = {
    "openai": {"chat": ChatFormat, "responses": ResponsesFormat},
    "anthropic": {"messages": MessagesFormat},
    "custom": {"chat": ChatFormat},
}


def create_driver(
    provider_name: str,
    model_name: str,
    use_text_protocol: bool,
    settings: dict[str, Any],
    options: dict[str, Any],
) -> EndpointDriver:
    """Create the driver for the connection `settings` and the request `options` that the user gave."""
    options = dict(options)
    concurrency = int(options.pop("concurrency", 16))
    options |= options.pop("extra_body", None) or {}
    transport, formats = _create_transport(provider_name, settings), _FORMATS[provider_name]
    # The text protocol needs `stop`, which only Chat Completions has.
    prefers_responses = (
        provider_name == "openai"
        and f".{urlsplit(transport.address).hostname}".endswith(".api.openai.com")
        and not (use_text_protocol or CHAT_ONLY_OPTIONS & options.keys())
    )
    api = settings.get("api", "responses" if prefers_responses else next(iter(formats)))
    if not isinstance(api, str) or api not in formats:
        raise InputError(f"api is {api!r}. For this model, choose {' or '.join(map(repr, formats))}.")
    wire_format = formats[api](model_name, use_text_protocol, options)
    return EndpointDriver(wire_format, transport, concurrency, settings.get("retries", 3))


def _create_transport(provider_name: str, settings: dict[str, Any]) -> Transport:
    timeout, headers = settings.get("timeout", _DEFAULT_TIMEOUT_SECONDS), settings.get("headers", {})
    if provider_name == "custom":
        reason = "does not apply to a backend, which makes its own connection."
        reject_settings(settings, ("backend", "timeout", "retries"), reason)
        return BackendTransport(settings["backend"], timeout)
    provider = PROVIDERS[provider_name]
    if "client" in settings:
        reason = "cannot be combined with client. Set it on the client."
        reject_settings(settings, ("client", "api", "headers", "timeout", "retries"), reason)
        client = settings["client"]
        return UserClientTransport(provider, client() if callable(client) else client, headers, timeout)
    endpoint = resolve_endpoint(provider, settings.get("base_url"), settings.get("api_key"), headers)
    return DefaultTransport(endpoint, timeout)
