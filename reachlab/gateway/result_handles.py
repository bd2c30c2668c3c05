"""Result handles, which refer to full results in the log, and previews of large results."""

import json
import re
from typing import Any

from reachlab.core.content_blocks import format_model_text, omit_binary_data
from reachlab.core.errors import ToolError
from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import SECRET_MARKER
from reachlab.core.result import Result
from reachlab.core.schema_references import resolve_pointer
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.checks.json_limits import MAX_ARGUMENT_BYTES, build_size_error, encode_arguments
from reachlab.gateway.redaction.exact_results import ExactResultCache
from reachlab.store.calls import CallStore
from reachlab.store.redactions import REDACTED_OUTPUT

HANDLE_SCHEME = "result://"
LARGE_RESULT_CHARACTERS = 4000
_PREVIEW_CHARACTERS = 1000
_PAGE_CHARACTERS = 3000
_HANDLE_PATTERN = re.compile(rf"{HANDLE_SCHEME}([0-9]{{1,18}})(/.*)?", re.DOTALL)
_MISSING = object()


class HandleResolver:
    """Resolves handles: `result://17` is the result of call 17, and `result://17/rows/0` a value in it."""

    def __init__(self, calls: CallStore) -> None:
        self._calls = calls
        self.redactions = calls.redactions

    def expand_handles(self, call: Call, arguments: Any, exact_results: ExactResultCache) -> Any:
        """Return `arguments`, which are those of `call`, with each handle replaced by its value."""
        results: dict[int, tuple[Any, bool]] = {}
        visible_exact_results = exact_results if call.is_by_owner else None
        remaining_size = MAX_ARGUMENT_BYTES

        def replace_handles(value: Any, field: str | None) -> Any:
            nonlocal remaining_size
            if isinstance(value, dict):
                return {key: replace_handles(item, field or key) for key, item in value.items()}
            if isinstance(value, list):
                return [replace_handles(item, field) for item in value]
            if not isinstance(value, str) or not _HANDLE_PATTERN.fullmatch(value):
                return value
            resolved, is_redacted = self.resolve_handle(
                value, call.agent, field, results, visible_exact_results
            )
            text = dump_json(resolved)
            if (remaining_size := remaining_size - len(text)) < 0:
                raise build_size_error()
            if is_redacted and SECRET_MARKER in text:
                message = f"{value} contained a secret that was not stored, so it cannot be an argument."
                raise CallError("invalid", "handle", message, field=field)
            return resolved

        return encode_arguments(replace_handles(arguments, None))[0]

    def read_as_text(self, handle: str, agent: str) -> tuple[str, bool]:
        """Return the value of `handle` as the text that a model receives, and whether it is redacted."""
        results: dict[int, tuple[Any, bool]] = {}
        value, is_redacted = self.resolve_handle(handle, agent, "handle", results)
        [(call_id, (result, _))] = results.items()
        result_handle = f"{HANDLE_SCHEME}{call_id}"
        if "/" not in handle.removeprefix(HANDLE_SCHEME):
            text = format_model_text(dump_json(value), self._calls.get_content(call_id), result_handle)
            return text, is_redacted
        results[call_id] = omit_binary_data(result, result_handle), is_redacted
        return _format_value(self.resolve_handle(handle, agent, "handle", results)[0]), is_redacted

    def resolve_handle(
        self,
        handle: str,
        agent: str,
        field: str | None,
        results: dict[int, tuple[Any, bool]],
        exact_results: ExactResultCache | None = None,
    ) -> tuple[Any, bool]:
        """Return the value of `handle`, and whether its result is redacted. `results` caches parsed results.

        If `exact_results` still contains the result, it is returned unredacted.
        """
        match = _HANDLE_PATTERN.fullmatch(handle)
        call_id = int(match[1]) if match else 0
        if call_id not in results:
            row = self._calls.get_call(call_id)
            # Use one error for all three cases, so that an agent cannot detect another agent's calls.
            if not row or row["agent"] != agent or row["result"] is None:
                raise CallError(
                    "denied", "handle", f"{handle} is not a stored result of this agent.", field=field
                )
            exact_text = exact_results.get_text(call_id) if exact_results else None
            is_redacted = exact_text is None and bool(row["redacted"] & REDACTED_OUTPUT)
            results[call_id] = json.loads(exact_text or row["result"]), is_redacted
        result, is_redacted = results[call_id]
        resolved = resolve_pointer(result, (match and match[2]) or "", _MISSING)
        if resolved is _MISSING:
            raise CallError(
                "invalid", "handle", f"{handle}: the result has no value at this path.", field=field
            )
        return resolved, is_redacted


def _read_page(handle: str, offset: int = 0) -> str:
    """Return one page of a result. The gateway has already replaced `handle` with its text."""
    text = handle
    if offset and offset >= len(text):
        raise ToolError(f"The result has only {len(text)} characters.")
    end = min(offset + _PAGE_CHARACTERS, len(text))
    continuation_hint = f"For more, use offset {end}." if end < len(text) else "This is the end."
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {continuation_hint}]"


def build_read_result_tool() -> Tool:
    """Build the `read_result` tool, with which a model pages through a large result."""
    parameters = {
        "handle": {"type": "string", "description": f"The result's handle, such as {HANDLE_SCHEME}17."},
        "offset": {
            "type": "integer",
            "minimum": 0,
            "default": 0,
            "description": "The character to start at.",
        },
    }
    return Tool(
        name="read_result",
        description="Read more of an earlier result that was cut short.",
        input_schema={
            "type": "object",
            "properties": parameters,
            "required": ["handle"],
            "additionalProperties": False,
        },
        settings=Settings(read_only=True),
        function=_read_page,
    )


def is_large_result(result: Result) -> bool:
    """Whether a model gets only a preview of the result."""
    return len(_get_full_text(result)) > LARGE_RESULT_CHARACTERS


def format_result_text(result: Result) -> str:
    """Format `result` as the text that a model receives.

    >>> format_result_text(Result("denied", "send", {}, error="send is banned."))
    'Error (denied): send is banned.'
    """
    if not result.ok:
        text = f"Error ({result.status}): {result.error}"
    elif len(text := _get_full_text(result)) > LARGE_RESULT_CHARACTERS:
        text = (
            f"{text[:_PREVIEW_CHARACTERS]}\n[Characters 0 to {_PREVIEW_CHARACTERS} of {len(text)}. "
            f'To read on, call read_result with handle "{result.handle}" and offset {_PREVIEW_CHARACTERS}. '
            f'To give another tool the whole result, pass "{result.handle}" as the argument.]'
        )
    return "\n".join([*(f"[{note}]" for note in (result.fallback, result.note) if note), text])


def _get_full_text(result: Result) -> str:
    return format_model_text(result.encoded or "null", result.content, result.handle)


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else dump_json(value)
