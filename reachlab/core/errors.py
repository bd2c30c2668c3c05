"""The exception hierarchy, and shared helpers for error messages.

ReachlabError
├── InputError              a file, an argument or a name is invalid; the message gives the location
├── StoreError              the lab directory cannot be opened or written
├── MissingDependencyError  a package, program, variable or file is missing; the message gives the fix
├── ModelError              the model is misconfigured, so a retry cannot succeed
│   └── RequestError        one request cannot be served, for example because it is too long
├── ProviderError           the provider failed after all retries; never attributed to the model
└── ToolError               a tool failed; a model may see the message
    └── TransientError      a tool failed, and a retry may succeed
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from reachlab.core.listing import join_truncated
from reachlab.core.unicode_escape import escape_invisible

_MAX_LISTED_NAMES = 12


class ReachlabError(Exception):
    """The base class of reachlab's errors. The message is shown to the user unchanged."""

    def format_for_caller(self) -> str:
        """Return the message in a form that is safe to send to any caller of a tool."""
        return str(self)

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of a traceback through reachlab's internals.
        return [escape_invisible(f"{type(self).__name__}: {self}")]


class InputError(ReachlabError, ValueError):
    """A file, an argument or a name is invalid."""

    def __str__(self) -> str:
        # The message quotes user input, and may be printed to a terminal.
        return escape_invisible(super().__str__())


class StoreError(ReachlabError):
    """The lab directory cannot be opened or written."""

    def __init__(self, reason: str, path: object = None) -> None:
        super().__init__(reason if path is None else f"{path}: {reason}")
        self._reason = reason

    def format_for_caller(self) -> str:
        """Omit the path, which must not be disclosed to an agent."""
        return f"the lab's store: {self._reason}"


class MissingDependencyError(ReachlabError):
    """An optional package, a program, an environment variable or a file that is required is missing."""


class ModelError(ReachlabError):
    """The model is misconfigured, for example with an invalid API key or model name."""


class RequestError(ModelError):
    """The model works, but cannot serve this one request."""


class ProviderError(ReachlabError):
    """The provider returned no usable reply, even after retries."""


class ToolError(ReachlabError):
    """Raise this in a tool to fail with a message that the model sees."""


class TransientError(ToolError):
    """Raise this in a tool for a transient error. The gateway retries it if the tool is idempotent."""

    retry_after: float | None = None
    """The delay in seconds that the service requested before a retry."""

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Build the error message for an unknown `name`, with the closest match or a list of `valid_names`.

    >>> format_unknown_name("tool", "get_wether", ["get_weather", "get_rate"])
    "no tool is named 'get_wether'. Did you mean 'get_weather'?"
    """
    names = list(valid_names)
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in names}
    prefix = f"no {kind} is named {name!r:.200}."
    if matches := get_close_matches(str(name).casefold()[:200], names_by_casefold, n=1):
        return f"{prefix} Did you mean {names_by_casefold[matches[0]]!r}?"
    if not names:
        return f"{prefix} There are none yet."
    return f"{prefix} Choose from {join_truncated(list(map(repr, names)), _MAX_LISTED_NAMES)}."


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert `ModuleNotFoundError` to a `MissingDependencyError` with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"The package {error.name!r} is not installed. "
            f'In the reachlab source directory, run: pip install ".[{extra}]"'
        ) from error
