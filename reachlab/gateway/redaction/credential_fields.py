"""Find the credentials in arguments and results, by their names and by the schema."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reachlab.core.credentials import (
    AUTH_SCHEME,
    Confidence,
    classify_field,
    classify_name,
    find_url_credentials,
    is_credential_name,
    is_ordinary_word,
)
from reachlab.core.redaction import MARKER_PATTERN, SECRET_MARKER
from reachlab.core.schema_references import SchemaResolver
from reachlab.gateway.redaction.secrets import MAX_SEARCHED_LENGTH

# Every credential field is redacted. This bounds the search for copies of their values elsewhere.
MAX_SEARCHED_VALUES = 64
# Any branch may apply. Redacting too much is safer than redacting too little.
_BRANCH_KEYWORDS = ("allOf", "anyOf", "oneOf", "then", "else")
_FIELD_NAME = re.compile(r'"([^"\\]{1,128}+)\\?" ?:')
_JSON_MEMBER = re.compile(r'"([^"\\]{1,128}+)":\s*+"((?:[^"\\\s]|\\/)++)"')
_CONTAINER_TYPES = frozenset((dict, list))
_URL_PASSWORD = re.compile(r"://[^/:@\s]*+:[^/\s]+@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]++)=")
_URL = re.compile(r"[\w+.:-]{1,64}://\S{1,8192}")


@dataclass(slots=True)
class Field:
    """The position of a value in arguments or a result."""

    name: str
    is_marked: bool = False
    """Whether its schema has `writeOnly` or `format: password`."""
    in_credential: bool = False
    """Whether it is a member of an object such as `credentials`."""


Visitor = Callable[[Any, Field], Any]
Replacer = Callable[[str, str, Confidence], str]
"""Maps a credential's value, its field's name and the confidence to the text that replaces it."""


class SecretArgumentFinder:
    """Finds the values that a schema marks `writeOnly` or `format: password`, or that are named so."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._resolver = SchemaResolver(schema)
        text = json.dumps(schema, default=str).lower()
        self._has_marked_fields = '"writeonly"' in text or '"password"' in text

    def extract_secrets(self, arguments: Any, text: str) -> tuple[Any, tuple[str, ...]]:
        """Return `arguments`, whose JSON is `text`, with secret fields redacted, and those fields' values."""
        if not self._has_marked_fields and not may_contain_credentials(arguments, text):
            return arguments, ()
        credentials: list[str] = []

        def collect_credential(credential: str, _name: str, _confidence: Confidence) -> str:
            credentials.append(credential)
            return SECRET_MARKER

        def redact_field(value: Any, field: Field) -> Any:
            if isinstance(value, str) and MARKER_PATTERN.fullmatch(AUTH_SCHEME.sub("", value)):
                return value
            is_numeric_code = type(value) is int and re.search(r"(?i)pass(w|code)|otp|cv[vc]", field.name)
            if field.is_marked or (is_numeric_code and classify_field(field.name, str(value))):
                credentials.extend(_iterate_scalars(value))
                return SECRET_MARKER
            return replace_credentials(value, field, collect_credential) if isinstance(value, str) else value

        redacted = self.map_fields(arguments, redact_field)
        if not credentials and redacted == arguments:
            return arguments, ()
        return redacted, tuple(
            credential[:MAX_SEARCHED_LENGTH] for credential in credentials[:MAX_SEARCHED_VALUES]
        )

    def map_fields(self, value: Any, visit: Visitor) -> Any:
        """Copy a JSON value, with `visit` applied to each scalar and to each value that the schema marks."""
        schemas = [self._resolver.root] if self._has_marked_fields else []
        return self._map_value(value, schemas, visit, Field(""))

    def _map_value(self, value: Any, schemas: list[Any], visit: Visitor, field: Field) -> Any:
        subschemas = schemas and self._resolver.collect_subschemas(schemas, _BRANCH_KEYWORDS)
        if value is None:
            return None
        if subschemas and any(
            schema.get("writeOnly") is True or schema.get("format") == "password" for schema in subschemas
        ):
            return visit(value, Field(field.name, is_marked=True))
        if isinstance(value, dict):
            in_credential = classify_name(field.name) >= Confidence.LIKELY
            return {
                key: self._map_value(
                    item,
                    _get_property_schemas(subschemas, key),
                    visit,
                    Field(_get_field_name(value, key), False, in_credential),
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [
                self._map_value(item, _get_item_schemas(subschemas, index), visit, field)
                for index, item in enumerate(value)
            ]
        return visit(value, field)


NAME_BASED_FINDER = SecretArgumentFinder({})


def may_contain_credentials(value: Any, text: str) -> bool:
    """A fast check of `value` and its JSON `text`, which lets most values skip the slower `map_fields`."""
    names = _collect_keys(value)
    if '\\"' in text or (isinstance(value, str) and value == text):  # JSON inside a string, or malformed.
        names.update(_FIELD_NAME.findall(text))
    if "value" in names and ("name" in names or "key" in names):
        return True
    names.discard("key")
    if "://" in text:
        if _URL_PASSWORD.search(text):
            return True
        names.update(_URL_PARAMETER.findall(text))
    return any(map(classify_name, names))


def _collect_keys(value: Any) -> set[str]:
    if type(value) is dict and _CONTAINER_TYPES.isdisjoint(map(type, value.values())):
        return set(value)  # Most arguments are flat.
    keys: set[str] = set()
    containers = [value] if type(value) in _CONTAINER_TYPES else []
    while containers:
        members: list[Any] = []
        for container in containers:
            if type(container) is dict:
                keys.update(container)
                members += container.values()
            else:
                members += container
        if _CONTAINER_TYPES.isdisjoint(map(type, members)):
            break
        containers = [member for member in members if type(member) in _CONTAINER_TYPES]
    return keys


def replace_credentials(value: str, field: Field, replace: Replacer) -> str:
    """Replace a string if it is a credential, or else the credentials in it if it is a URL or JSON."""

    def replace_unless_marker(credential: str, name: str, confidence: Confidence) -> str:
        return credential if MARKER_PATTERN.fullmatch(credential) else replace(credential, name, confidence)

    def replace_member(match: re.Match[str]) -> str:
        # This may be a file, in which {"password": "Password"} is a label.
        if is_ordinary_word(match[2]):
            return match[0]
        original = match[2].replace("\\/", "/")
        replaced = replace_credentials(original, Field(match[1]), replace)
        return (
            match[0] if replaced == original else f'{match[0][: match.start(2) - match.start()]}{replaced}"'
        )

    if confidence := classify_field(field.name, value, in_credential=field.in_credential):
        credential = AUTH_SCHEME.sub("", value)
        return value.removesuffix(credential) + replace_unless_marker(credential, field.name, confidence)
    if value.startswith(("{", "[")):
        return _JSON_MEMBER.sub(replace_member, value)
    if "://" in value and _URL.fullmatch(value):
        for start, end in reversed(list(find_url_credentials(value))):
            marker = replace_unless_marker(value[start:end], field.name, Confidence.POSSIBLE)
            value = f"{value[:start]}{marker}{value[end:]}"
    return value


def _get_field_name(members: dict[str, Any], key: str) -> str:
    """In a pair such as {"name": "Authorization", "value": ...}, the name of `value` is the other member."""
    label = members.get("name", members.get("key")) if key == "value" else None
    return label if isinstance(label, str) and len(label) <= 128 and is_credential_name(label) else key


def _get_property_schemas(subschemas: list[dict[str, Any]], key: str) -> list[Any]:
    return [
        schema.get("properties", {}).get(key)
        or [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
        for schema in subschemas
    ]


def _get_item_schemas(subschemas: list[dict[str, Any]], index: int) -> list[Any]:
    return [schema.get("prefixItems", [])[index : index + 1] or schema.get("items") for schema in subschemas]


def _iterate_scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
