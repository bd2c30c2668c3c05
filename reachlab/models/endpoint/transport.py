"""The interface of whatever delivers one request to a model."""

from typing import Protocol

from reachlab.core.errors import ProviderError
from reachlab.models.backend import TextCallback
from reachlab.models.endpoint.wire_format import Fields, WireFormat


class Transport(Protocol):
    """Sends a request once. The driver adds retries, rate limiting and fallbacks."""

    provider_name: str
    address: str
    """Where requests go, without credentials. It is part of error messages and of the trial cache key."""
    url: str | None
    """The base URL as the user gave it, or `None` if the user's client or backend holds it."""
    client_name: str | None
    """The class of the user's client or backend, if there is one."""
    routing_hash: str
    """A hash of the other settings that can select the model, or "" if there are none."""

    async def open(self) -> None:
        """Do any slow setup, which must not count as the model's latency. Later calls return at once."""

    async def send_request(
        self, wire_format: WireFormat, fields: Fields, on_text: TextCallback | None
    ) -> Fields:
        """Return the response's body, in its non-streamed format. Raises the errors of `models.errors`."""

    def redact_credentials(self, text: str) -> str:
        """Replace the credentials in `text`, since servers often echo them in error messages."""


class ReplyTimeoutError(ProviderError):
    """The reply was not complete within `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"the reply was not complete within timeout={timeout:g} s")
