"""A variant's changes to the definition of one tool."""

import json
from typing import Any

from pydantic import Field, field_validator, model_validator

from reachlab.core.json_schema import is_same_schema
from reachlab.core.parameter_paths import rename_parameters, set_parameter_description
from reachlab.core.record import REJECT_SURROGATES, Record
from reachlab.core.tool import Tool


class ToolOverride(Record):
    """Overrides for one tool's definition. A bare string sets `description`."""

    model_config = REJECT_SURROGATES

    description: str | None = None
    name: str | None = Field(default=None, min_length=1)
    """The name that the model is shown."""
    title: str | None = None
    """MCP's display name, which a model receives only in place of an empty description."""
    parameters: dict[str, str] = Field(default_factory=dict)
    """A description for each parameter; a dotted path such as `address.city` names a nested one."""
    input_schema: dict[str, Any] | None = None
    """The schema that the model receives, before `parameters` apply. Calls must match the registered one."""
    rename_parameters: dict[str, str] = Field(default_factory=dict)
    """A new name for each registered parameter path. An `input_schema` must already use the new names."""
    examples: tuple[str, ...] | None = None
    """The example requests that tool search reads."""
    strict: bool | None = None
    """Whether the provider constrains the arguments to the schema."""

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ToolOverride)
            and super().__eq__(other)
            and is_same_schema(self.input_schema, other.input_schema)
        )

    @property
    def changes_schema(self) -> bool:
        """Whether it can change more of the input schema than its descriptions."""
        return self.input_schema is not None or bool(self.rename_parameters)

    def apply_to_tool(self, tool: Tool, location: str) -> Tool:
        """Return `tool` with these overrides. `location` prefixes an `InputError`."""
        schema = tool.input_schema if self.input_schema is None else self.input_schema
        for path, description in self.parameters.items():
            schema = set_parameter_description(schema, path, description, location)
        if self.rename_parameters and self.input_schema is None:
            schema = rename_parameters(schema, self.rename_parameters, f"{location}, rename_parameters")
        fields = {
            field: value
            for field in ("name", "title", "description", "examples", "strict")
            if (value := getattr(self, field)) is not None
        }
        return tool.model_copy(update=fields | {"input_schema": schema})

    @field_validator("input_schema")
    @classmethod
    def _check_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        return None if schema is None else copy_valid_schema(schema)

    @model_validator(mode="before")
    @classmethod
    def _parse_description(cls, value: Any) -> Any:
        return {"description": value} if isinstance(value, str) else value


def copy_valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a deep copy, which the caller's later edits do not change. Raise `ValueError` if invalid."""
    import jsonschema_rs

    try:
        copy: dict[str, Any] = json.loads(json.dumps(schema, allow_nan=False, ensure_ascii=False).encode())
        jsonschema_rs.meta.validate(copy)
    except (TypeError, ValueError) as error:
        raise ValueError(f"it is not JSON Schema: {str(error).splitlines()[0]:.200}") from None
    return copy
