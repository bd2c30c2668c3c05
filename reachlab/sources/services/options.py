"""Options common to OpenAPI, MCP and gRPC services."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from pydantic import field_validator

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.record import Record
from reachlab.core.settings import Settings


def wrap_in_list(value: Any) -> Any:
    """Wrap a single string in a list. Return any other `value` unchanged."""
    return [value] if isinstance(value, str) else value


class ServiceOptions(Record):
    """The tool filter, name prefix and settings for loading a service's tools."""

    prefix: str = ""
    only: tuple[str, ...] | None = None
    """Tool names or glob patterns, matched before `prefix` is added."""
    settings: Settings = Settings()

    _normalize_only = field_validator("only", mode="before")(wrap_in_list)

    def is_selected(self, name: str) -> bool:
        return self.only is None or any(
            name == pattern or fnmatchcase(name, pattern) for pattern in self.only
        )

    def check_only(self, names: Collection[str], location: str) -> None:
        """Raise `InputError` if an entry of `only` matches none of `names`."""
        for pattern in self.only or ():
            if pattern not in names and not any(fnmatchcase(name, pattern) for name in names):
                raise InputError(f"{location}: only: {format_unknown_name('tool', pattern, names)}")

    def build_settings(self, *, idempotent: bool) -> Settings:
        """Return `settings`, with the service's `idempotent` flag applied unless the user set it."""
        if idempotent and self.settings.idempotent is None:
            return self.settings.model_copy(update={"idempotent": True})
        return self.settings


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`.

    >>> make_unique_name("search", {"search", "search_2"})
    'search_3'
    """
    suffix, candidate = 1, name
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate
