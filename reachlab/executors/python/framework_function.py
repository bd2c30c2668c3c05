"""The function of a tool that was loaded from an agent framework."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

DefinitionBuilder = Callable[[Callable[..., Any], Mapping[str, Any]], tuple[str | None, dict[str, Any]]]
"""Returns the description and input schema that a framework derives from a function and decorator options."""


@dataclass(frozen=True)
class FrameworkSource:
    """Where a framework's tool is defined, which a patch needs to know."""

    function: Callable[..., Any] | None = None
    """The user's function."""
    build_definition: DefinitionBuilder | None = None
    """`None` if the framework derives nothing from the function."""
    explicit_schema: type | Mapping[str, Any] | None = None
    """The class or schema that declares the parameters in place of the function's signature."""
    description_keyword: str = "description"
    """The decorator option that overrides the docstring."""


class FrameworkFunction:
    """Calls a tool through its framework, which converts the arguments as it does in an agent's run."""

    __signature__ = inspect.Signature([inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)])

    def __init__(
        self,
        invoke: Callable[[dict[str, Any]], Any],
        source: FrameworkSource,
        *,
        required_context: str | None = None,
        release: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._invoke, self.source = invoke, source
        self.required_context = required_context
        """What a call needs that only the framework's own run provides. Such a tool gets no executor."""
        self.release = release
        """Releases the connection that calls use."""
        if inspect.iscoroutinefunction(invoke):
            inspect.markcoroutinefunction(self)
        if source.function is not None:
            # The content hash and a worker's code bundle must cover the user's code.
            self.__wrapped__ = source.function
            self.__module__ = getattr(source.function, "__module__", self.__module__)

    def __call__(self, /, **arguments: Any) -> Any:
        return self._invoke(arguments)
