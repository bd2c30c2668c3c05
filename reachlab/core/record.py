"""The base class of immutable records that are parsed from user input and files."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reachlab.core.errors import InputError, format_unknown_name


class Record(BaseModel):
    """A frozen pydantic model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse_fields(cls, fields: Mapping[str, Any], location: str) -> Self:
        """Validate `fields`, or raise an `InputError` that names `location` and the invalid field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            detail = error.errors()[0]
            field = ".".join(map(str, detail["loc"]))
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                raise InputError(
                    f"{location}: {format_unknown_name('field', field, cls.model_fields)}"
                ) from None
            cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
            if detail["type"] == "string_unicode":
                cause = "it contains a lone surrogate, which is not valid Unicode. Remove it"
            raise InputError(": ".join(filter(None, [location, field, cause])) + ".") from None


REJECT_SURROGATES = ConfigDict(str_max_length=2**31)
"""Rejects lone surrogates, which cannot be stored or sent. pydantic checks only length-limited strings."""
