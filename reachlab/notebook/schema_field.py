"""Parse an input schema that a user typed into a form, where a load's warnings would not be visible."""

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import Schema
from reachlab.sources.formats.documents import parse_document
from reachlab.sources.tools.definitions import find_unknown_keys
from reachlab.sources.tools.schemas import find_compile_error, is_type_name, read_input_schema

_LABEL = "Input schema"
_EXAMPLE = "{type: object, properties: {city: {type: string}}}"
# The keywords that have no validator of their own, and OpenAPI's additions.
_OTHER_KEYWORDS = {
    *("$schema", "$id", "$defs", "$anchor", "$comment", "definitions", "then", "else"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("minContains", "maxContains", "contentEncoding", "contentMediaType", "contentSchema"),
    *("example", "nullable", "discriminator"),
}


def parse_schema_field(text: str) -> Schema:
    """Return the input schema in `text`, JSON or YAML. Raise `InputError` if any part would be ignored."""
    value = parse_document(text, _LABEL).value if text.strip() else None
    try:
        schema = read_input_schema(value)
        _check_keywords(schema)
        if compile_error := find_compile_error(schema):
            raise InputError(compile_error)
    except InputError as error:
        cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InputError(f"{_LABEL} is not JSON Schema: {cause} An example is {_EXAMPLE}.") from None
    return schema


def _check_keywords(schema: Schema) -> Schema:
    """Raise `InputError` for a misspelled keyword or a parameter outside `properties`, at any depth."""
    from jsonschema import Draft7Validator, Draft202012Validator

    keywords = {*Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS, *_OTHER_KEYWORDS}
    for key, is_typo in find_unknown_keys(schema, keywords, strict=False):
        value = schema[key]
        if is_typo:
            raise InputError(format_unknown_name("keyword", str(key), keywords))
        if is_type_name(value.get("type") if isinstance(value, dict) else value):
            raise InputError(f"{key!r} is not a keyword. To declare a parameter, put it in 'properties'.")
    return map_children(schema, _check_keywords)
