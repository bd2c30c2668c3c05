"""The errors that executors raise. Workers import this module, so it loads neither asyncio nor pydantic."""

from reachlab.core.errors import ToolError, TransientError

MAX_RESULT_BYTES = 16 * 2**20
"""The maximum result size. An executor stops reading at this limit and raises an error."""


class ArgumentError(ToolError):
    """The arguments match the schema but are unusable. The tool did not run; the status is `invalid`."""


def build_size_limit_error() -> ToolError:
    """Return the error for a result larger than `MAX_RESULT_BYTES`."""
    message = f"The result exceeds the size limit of {MAX_RESULT_BYTES >> 20} MiB."
    return ToolError(f"{message} Request less data, or have the tool write a file.")


def convert_to_tool_error(error: BaseException) -> Exception:
    """Convert an exception raised by a tool to the `ToolError` or `TimeoutError` that the gateway handles."""
    if isinstance(error, ToolError | TimeoutError):
        return error
    if isinstance(error, SystemExit):
        return ToolError(f"The tool tried to exit, with {error.code!r}.")
    error_type = TransientError if isinstance(error, ConnectionError) else ToolError
    return error_type(f"{type(error).__name__}: {error}".removesuffix(": "))
