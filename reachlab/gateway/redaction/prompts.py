"""Redact secrets in the cases, tools, variants and mock results that are sent to a model."""

import re
from collections.abc import Mapping
from typing import Any, cast

from pydantic import BaseModel

from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.core.redaction import SECRET_MARKER, redact_matches
from reachlab.core.tool import Tool
from reachlab.gateway.redaction.secrets import Secrets

_TOOL_FIELDS = (
    *("name", "title", "description", "input_schema", "output_schema"),
    *("annotations", "examples", "instructions"),
)
_IDENTIFIER_FIELDS = ("name", "expected", "forbidden")
_MAX_LISTED_LOCATIONS = 5


class PromptRedactor:
    """Redacts the secrets that are known when it is created, and records where they were.

    >>> secrets = Secrets()
    >>> secrets.declare_values(["open sesame"])
    >>> redactor = PromptRedactor(secrets)
    >>> redactor.redact_input(Tool(name="enter", description="Say open sesame.")).description
    'Say [secret].'
    >>> redactor.format_note()
    "A secret was replaced by [secret] in: tool 'enter'."
    """

    def __init__(self, secrets: Secrets, *, declared_only: bool = False) -> None:
        self.pattern = secrets.get_prompt_pattern(declared_only=declared_only)
        self._locations: dict[str, None] = {}
        # Cases that share a `Tool` object must share its copy. An entry keeps its key's object alive.
        self._tools: dict[int, tuple[Tool, Tool]] = {}

    @property
    def locations(self) -> list[str]:
        """The cases, tools, variants and other inputs in which a secret was redacted."""
        return list(self._locations)

    def redact_input[T](self, value: T, location: str = "the input") -> T:
        """Copy a record, a JSON value or a collection of them without secrets. Idempotent.

        A value with no secret is returned as the same object. `location` names a value that is no record.
        A secret in a name or a label raises `InputError`, since rewriting it would change the scores.
        """
        return value if self.pattern is None else cast(T, self._redact_value(value, location))

    def format_note(self) -> str:
        """A sentence for reports that lists `locations`; empty if nothing was redacted."""
        if not (locations := self.locations):
            return ""
        omitted_count = len(locations) - _MAX_LISTED_LOCATIONS
        suffix = f"; and {omitted_count:,} more" if omitted_count > 0 else ""
        location_list = "; ".join(locations[:_MAX_LISTED_LOCATIONS])
        return f"A secret was replaced by {SECRET_MARKER} in: {location_list}{suffix}."

    def _redact_text(self, text: str) -> str:
        assert self.pattern
        redacted = redact_matches(self.pattern, text)
        return text if redacted == text else redacted

    def _redact_value(self, value: Any, location: str | BaseModel) -> Any:
        if isinstance(value, str) or type(value) is int:
            text = value if isinstance(value, str) else f"{value:d}" if value.bit_length() < 256 else ""
            redacted = self._redact_text(text)
            if redacted is text or (text is not value and redacted != SECRET_MARKER):
                return value
            self._locations[self._format_location(location)] = None
            return redacted
        if isinstance(value, list | tuple):
            items = [self._redact_value(item, location) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, Tool):
            if id(value) not in self._tools:
                self._tools[id(value)] = value, self._redact_record(value, value)
            return self._tools[id(value)][1]
        if isinstance(value, BaseModel):
            return self._redact_record(value, location if isinstance(location, BaseModel) else value)
        if isinstance(value, Mapping):
            pairs = list(value.items())
            redacted_pairs = self._redact_value(pairs, location)
            return value if redacted_pairs is pairs else dict(redacted_pairs)
        return value

    def _redact_record(self, record: BaseModel, location: BaseModel) -> Any:
        changes = {}
        for field in _TOOL_FIELDS if isinstance(record, Tool) else record.__dict__:
            if (old := getattr(record, field)) and (new := self._redact_value(old, location)) is not old:
                if field in _IDENTIFIER_FIELDS:
                    raise InputError(
                        f"{self._format_location(location)}: `{field}` contains a secret, so it cannot be "
                        "sent to a model. Rename the tool or variant, or change the secret."
                    )
                changes[field] = new
        return record.model_copy(update=changes) if changes else record

    def _format_location(self, location: str | BaseModel) -> str:
        if isinstance(location, str):
            return location
        kind = type(location).__name__.lower()
        if name := getattr(location, "name", None):
            return f"{kind} {self._redact_text(name)!r}"
        return (isinstance(location, Case) and self._redact_text(location.place)) or f"a {kind}"


class ToolRedactor:
    """Redacts the tools of each step of a run. A copy is reused until the tool or the secrets change."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._pattern: re.Pattern[str] | None = None
        self._cache: dict[str, tuple[Tool, Tool]] = {}

    def redact_tools(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        """The tools without secrets; the same object if they have none."""
        if (pattern := self._secrets.get_prompt_pattern()) != self._pattern:
            self._pattern, self._cache = pattern, {}
        if pattern is None:
            return tools
        changed = {}
        for name, tool in tools.items():
            if (cached := self._cache.get(name)) is None or cached[0] is not tool:
                cached = self._cache[name] = tool, PromptRedactor(self._secrets).redact_input(tool)
            if cached[1] is not tool:
                changed[name] = cached[1]
        return tools | changed if changed else tools
