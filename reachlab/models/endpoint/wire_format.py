"""The interface of one API: it builds a request's fields, and reads a response's body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, ClassVar, NamedTuple

from reachlab.core.case import Message
from reachlab.core.errors import InputError
from reachlab.models.backend import Request, TextCallback
from reachlab.models.endpoint.response_reader import ResponseReader
from reachlab.models.endpoint.usage import Usage
from reachlab.models.errors import RequestRejectedError
from reachlab.models.text_protocol.backend import build_text_messages

Fields = dict[str, Any]
"""The top-level fields of a request or response body."""


class Completion(NamedTuple):
    """A response in the terms of Chat Completions, which the reply parser takes."""

    message: Message
    finish_reason: Any
    usage: Usage = Usage()
    native_items: list[Fields] | None = None
    """The API's own output items, if the next request must repeat more than their text and calls."""


class Fallback(NamedTuple):
    """How to react when a server rejects one feature of a request: the request is sent without it."""

    adjustment: str = ""
    """A clause for `Reply.adjustments`. Empty if the feature affects neither the reply nor its cost."""
    pattern: str = ""
    """Matches the rejections that do not say that the feature's name is unsupported."""
    is_permanent: bool = True
    """Whether later requests also omit the feature."""


COMMON_FALLBACKS = {
    "temperature": Fallback(
        "temperature was dropped", r"temperature\W* (may only be set|and \W*top_p\W* cannot both)"
    ),
    "stream": Fallback(),
}


class WireFormat(ABC):
    """One API's format for the model `model_name`. `options` are the user's additional request fields."""

    api: ClassVar[str]
    path: ClassVar[str]
    reserved_fields: ClassVar[tuple[str, ...]]
    fallbacks: ClassVar[Mapping[str, Fallback]]
    """By feature name, in the order in which a rejection is matched against them."""
    initial_adjustments: tuple[str, ...] = ()
    """The adjustments that apply to every request."""

    def __init__(self, model_name: str, use_text_protocol: bool, options: Fields) -> None:
        if reserved := [field for field in self.reserved_fields if field in options]:
            raise InputError(f"{reserved[0]!r} is not an option: reachlab sets that request field.")
        self.model_name, self.use_text_protocol, self.options = model_name, use_text_protocol, options

    def build_fields(
        self, request: Request, disabled: Set[str] = frozenset(), is_streamed: bool = False
    ) -> Fields:
        """Return the body of `request`, without the features whose names are in `disabled`."""
        fields = {"model": self.model_name, **self._build_request_fields(request, disabled)}
        for name, value in self.options.items():
            default = fields.get(name)
            is_mergeable = name in ("text", "output_config") and default and isinstance(value, dict)
            fields[name] = default | value if is_mergeable else value
        if "tools" not in fields:
            # Servers reject these fields in a request without tools.
            fields.pop("tool_choice", None)
            fields.pop("parallel_tool_calls", None)
        if is_streamed:
            fields |= self._build_stream_fields()
        if "stream" in disabled:
            disabled = {*disabled, "stream_options"}
        for name in disabled:
            if name not in self.options:
                fields.pop(name, None)
        return fields

    def find_rejected_features(self, error: RequestRejectedError) -> Iterator[str]:
        """Yield the names of the `fallbacks` that `error` may refer to."""
        for name, fallback in self.fallbacks.items():
            if error.is_field_unsupported(name) or (
                fallback.pattern and re.search(fallback.pattern, error.server_message, re.IGNORECASE)
            ):
                yield name

    def find_replacement(self, error: RequestRejectedError) -> WireFormat | None:
        """Return the format of the API that `error` says to use instead, if any."""
        return None

    def find_error(self, body: Fields) -> Any:
        """Return the error object in the `body` of a response with a success status, if it has one."""
        return body.get("error")

    def _select_messages(self, request: Request, disabled: Set[str]) -> Sequence[Message]:
        """Return the history, with the tools or the JSON schema in the prompt if no field carries them."""
        has_dropped_schema = "json_schema" in disabled and request.json_schema and not request.tool_set.tools
        return (
            build_text_messages(request) if self.use_text_protocol or has_dropped_schema else request.messages
        )

    def _build_stream_fields(self) -> Fields:
        return {"stream": True}

    @abstractmethod
    def _build_request_fields(self, request: Request, disabled: Set[str]) -> Fields:
        """Return all fields but `model` and `options`. The caller removes top-level `disabled` ones."""

    @abstractmethod
    def create_reader(self, on_text: TextCallback | None) -> ResponseReader:
        """Create the reader of one response."""

    @abstractmethod
    def read_completion(self, body: Fields, request_fields: Fields) -> Completion:
        """Read the response to `request_fields`. Raises `ProviderError` if `body` is in another format."""
