"""Build an input schema from a function's parameters."""

import inspect
import warnings
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from reachlab.core.errors import InputError
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import Schema
from reachlab.executors.python.signature import HINT_ERRORS, NoDefault, resolve_hint
from reachlab.sources.tools.frameworks.detection import is_context_type

_NAIVE_DATETIME_PATTERN = r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}(:\d{2}(\.\d+)?)?$"


class _SchemaGenerator(GenerateJsonSchema):
    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> Schema:
        # The format `date-time` requires the UTC offset that `NaiveDatetime` forbids.
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": _NAIVE_DATETIME_PATTERN}
        return super().datetime_schema(schema)


def build_model_schema(model: type[BaseModel]) -> Schema:
    """Return the JSON Schema of a pydantic model, with no titles and with its definitions inlined."""
    return _simplify_schema(model.model_json_schema(schema_generator=_SchemaGenerator))


def build_input_schema(
    target: Any, parameters: list[inspect.Parameter], descriptions: dict[str, str], location: str
) -> Schema:
    """Return the schema of the `parameters` of `target`. An error message starts with `location`."""
    if parameters and parameters[0].name in ("self", "cls") and inspect.isfunction(target):
        raise InputError(
            f"{location} is an unbound method. Register a bound one: lab.tool(instance.{target.__name__})."
        )
    named_parameters = [
        parameter
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    fields = {
        parameter.name: _build_field(parameter, target, descriptions.get(parameter.name), location)
        for parameter in named_parameters
    }
    try:
        schema = _build_fields_schema(fields)
    except (PydanticUserError, TypeError) as error:
        name = next((name for name, (hint, _) in fields.items() if not _has_schema(hint)), None)
        reason = f"JSON cannot represent the type of {name!r}" if name else str(error).splitlines()[0]
        raise InputError(
            f"{location}: {reason}. Use a plain type or a pydantic model, "
            "bind the value with functools.partial, or pass input_schema=."
        ) from None
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        schema["additionalProperties"] = False
    return {"type": "object", **schema}


def _build_field(
    parameter: inspect.Parameter, target: Any, text: str | None, location: str
) -> tuple[Any, Any]:
    """Return the annotation and default of `parameter` as a pydantic field definition."""
    try:
        hint = Any if parameter.annotation is parameter.empty else resolve_hint(target, parameter.annotation)
    except HINT_ERRORS as error:
        raise InputError(
            f"{location}: the type hint of {parameter.name!r} cannot be resolved ({error}). "
            "Import or define it before the function, or pass input_schema=."
        ) from None
    base_type, *metadata = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if any(map(is_context_type, [get_origin(base_type) or base_type, *get_args(base_type), *metadata])):
        raise InputError(
            f"{location}: an agent framework injects its parameter {parameter.name!r}. "
            "Pass the framework's tool, agent or server to lab.load."
        )
    default = ... if parameter.default is parameter.empty else parameter.default
    if default is NoDefault:
        # A default factory makes the field optional, and puts no default in the schema.
        has_default = not FieldInfo.from_annotation(hint).is_required()
        default = ... if has_default else Field(default_factory=NoDefault)
    if default is None and base_type is not Any:
        base_type = base_type | None
    if isinstance(default, FieldInfo):
        metadata, default = [*metadata, default], ...
    if text := next((annotation for annotation in metadata if isinstance(annotation, str)), text):
        metadata.insert(0, Field(description=text))
    # Fields get generated names and an alias, since pydantic reserves some valid parameter names.
    alias = Field(alias=parameter.name, validation_alias=parameter.name)
    return Annotated[(base_type, *metadata, alias)], default


def _build_fields_schema(fields: dict[str, tuple[Any, Any]]) -> Schema:
    model_fields: dict[str, Any] = {
        f"p{index}": hint if default is ... else (hint, default)
        for index, (hint, default) in enumerate(fields.values())
    }
    with warnings.catch_warnings():
        # pydantic omits a default that is not JSON-serializable, and warns about it.
        warnings.simplefilter("ignore", UserWarning)
        return build_model_schema(create_model("Arguments", **model_fields))


def _has_schema(hint: Any) -> bool:
    try:
        TypeAdapter(get_args(hint)[0]).json_schema()
    except PydanticUserError, TypeError:
        return False
    return True


def _simplify_schema(schema: Schema) -> Schema:
    """Remove pydantic's titles, and inline every definition that is not recursive."""
    definitions = schema.pop("$defs", {})
    recursive_names: dict[str, None] = {}

    def simplify_node(node: Schema, ancestors: tuple[str, ...] = ()) -> Schema:
        node = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
        if isinstance(default := node.get("default"), float) and default - default != 0:
            del node["default"]
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in ancestors or name in recursive_names:
            recursive_names[name] = None
        elif name in definitions:
            del node["$ref"]
            return simplify_node(definitions[name] | node, (*ancestors, name))
        return map_children(node, partial(simplify_node, ancestors=ancestors))

    schema = simplify_node(schema)
    recursive_definitions: Schema = {}
    while missing := [name for name in recursive_names if name not in recursive_definitions]:
        recursive_definitions |= {name: simplify_node(definitions[name], (name,)) for name in missing}
    return schema | {"$defs": recursive_definitions} if recursive_definitions else schema
