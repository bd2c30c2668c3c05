"""The messages about a failed call's fallback."""

from reachlab.core.result import Result

_ERROR_SEPARATOR = " Its fallback, {}, failed too"


def format_fallback_note(tool: str, status: str, fallback_tool: str) -> str:
    """Format `Result.fallback`, which states that a fallback supplied the result."""
    source = (
        "its fixed fallback value"
        if fallback_tool == tool
        else f"the result of its fallback, {fallback_tool}"
    )
    return f"{tool} returned no result ({status}). This is {source}."


def format_fallback_error(result: Result, fallback_tool: str, fallback_result: Result) -> str:
    """Return the error of `result`, followed by that of `fallback_result`."""
    separator = _ERROR_SEPARATOR.format(fallback_tool)
    return f"{result.error}{separator} ({fallback_result.status}): {fallback_result.error}"


def remove_fallback_error(error: str, fallback_tool: str) -> str:
    """Return `error` without the part that `format_fallback_error` added for `fallback_tool`."""
    return error.partition(_ERROR_SEPARATOR.format(fallback_tool))[0]
