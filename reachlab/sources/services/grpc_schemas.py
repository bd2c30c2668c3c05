"""Convert a protobuf message descriptor to JSON Schema, following protobuf's JSON mapping."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from reachlab.core.schema_references import Schema

_STRING: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "number"}
# protobuf silently skips non-Base64 characters, so the pattern rejects them.
_BYTES: Schema = {"type": "string", "contentEncoding": "base64", "pattern": "^[A-Za-z0-9+/_-]*={0,2}$"}
_INT32: Schema = {"type": "integer", "format": "int32"}
_UINT32: Schema = {"type": "integer", "minimum": 0}
# Results encode a 64-bit integer as a string where JSON would round it, so arguments accept strings too.
_INT64: Schema = {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"}
_SCHEMAS_BY_CPP_TYPE = {
    Field.CPPTYPE_BOOL: {"type": "boolean"},
    Field.CPPTYPE_STRING: _STRING,
    Field.CPPTYPE_FLOAT: _NUMBER,
    Field.CPPTYPE_DOUBLE: _NUMBER,
    Field.CPPTYPE_INT32: _INT32,
    Field.CPPTYPE_UINT32: _UINT32,
    Field.CPPTYPE_INT64: _INT64,
    Field.CPPTYPE_UINT64: _INT64 | {"minimum": 0},
}
_WELL_KNOWN_SCHEMAS: dict[str, Schema] = {
    "Timestamp": {"type": "string", "format": "date-time"},
    "Duration": {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?s$", "examples": ["1.5s"]},
    "FieldMask": {"type": "string", "examples": ["name,address.postCode"]},
    "Struct": {"type": "object"},
    "ListValue": {"type": "array"},
    "Value": {},
    "Any": {"type": "object", "required": ["@type"]},
}
_MAX_INLINED_DEPTH = 12


def extract_comments(files: Iterable[Any]) -> dict[str, str]:
    """Return the comment of each method, message and field in `files`, by full name."""
    comments = {}
    for file in files:
        locations = {tuple(location.path): location for location in file.source_code_info.location}
        for name, path in _iter_declarations(file) if locations else ():
            if location := locations.get(path):
                lines = (location.leading_comments or location.trailing_comments).splitlines()
                comments[name.lstrip(".")] = "\n".join(line.strip(" *") for line in lines).strip()
    return comments


def _iter_declarations(file: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    # The constants in each path are field numbers from descriptor.proto.
    def iter_message_declarations(
        scope: str, descriptor: Any, path: tuple[int, ...]
    ) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield (name := f"{scope}.{descriptor.name}"), path
        yield from (
            (f"{name}.{field.name}", (*path, 2, index)) for index, field in enumerate(descriptor.field)
        )
        for index, nested in enumerate(descriptor.nested_type):
            yield from iter_message_declarations(name, nested, (*path, 3, index))

    for outer_index, descriptor in enumerate(file.message_type):
        yield from iter_message_declarations(file.package, descriptor, (4, outer_index))
    for outer_index, service in enumerate(file.service):
        for index, method in enumerate(service.method):
            yield f"{file.package}.{service.name}.{method.name}", (6, outer_index, 2, index)


class MessageSchema:
    """The JSON Schema of a message. Reused and recursive messages are placed in `definitions`."""

    def __init__(self, root: Any, comments: dict[str, str]) -> None:
        self._comments = comments
        self._use_counts: Counter[str] = Counter()
        pending = [root]
        for message in pending:
            self._use_counts[message.full_name] += 1
            if self._use_counts[message.full_name] == 1:
                pending += [field.message_type for field in message.fields if field.message_type]
        self._shared_messages: list[Any] = []
        self._shared_names: set[str] = set()
        well_known_schema = self._convert_well_known_type(root)
        self.schema = self._convert_message(root, 0) if well_known_schema is None else well_known_schema
        self.definitions = {
            message.full_name: self._convert_message(message, 0) for message in self._shared_messages
        }

    def _convert_message(self, message: Any, depth: int) -> Schema:
        properties = {
            field.name: self._add_description(field, self._convert_field(field, depth))
            for field in message.fields
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        required = [field.name for field in message.fields if field.is_required]
        return schema | {"required": required} if required else schema

    def _add_description(self, field: Any, schema: Schema) -> Schema:
        notes = [self._comments.get(field.full_name, "")]
        if field.containing_oneof and len(oneof_fields := field.containing_oneof.fields) > 1:
            notes.append(f"Give at most one of {', '.join(member.name for member in oneof_fields)}.")
        return schema | {"description": " ".join(notes).strip()} if any(notes) else schema

    def _convert_field(self, field: Any, depth: int) -> Schema:
        if field.message_type and field.message_type.GetOptions().map_entry:
            value_schema = self._convert_field_type(field.message_type.fields_by_name["value"], depth)
            return {"type": "object", "additionalProperties": value_schema}
        item_schema = self._convert_field_type(field, depth)
        return {"type": "array", "items": item_schema} if field.is_repeated else item_schema

    def _convert_field_type(self, field: Any, depth: int) -> Schema:
        if field.enum_type:
            return {"type": "string", "enum": [value.name for value in field.enum_type.values]}
        if (message := field.message_type) is None:
            return dict(_BYTES if field.type == Field.TYPE_BYTES else _SCHEMAS_BY_CPP_TYPE[field.cpp_type])
        if (well_known_schema := self._convert_well_known_type(message)) is not None:
            return well_known_schema
        if self._use_counts[message.full_name] == 1 and depth < _MAX_INLINED_DEPTH:
            return self._convert_message(message, depth + 1)
        if message.full_name not in self._shared_names:
            self._shared_names.add(message.full_name)
            self._shared_messages.append(message)
        return {"$ref": f"#/$defs/{message.full_name}"}

    def _convert_well_known_type(self, message: Any) -> Schema | None:
        if message.file.name == "google/protobuf/wrappers.proto":
            return self._convert_field_type(message.fields[0], 0)
        well_known_schema = (
            _WELL_KNOWN_SCHEMAS.get(message.name) if message.file.package == "google.protobuf" else None
        )
        return None if well_known_schema is None else dict(well_known_schema)
