"""What the fakes of the Responses and Messages APIs share."""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256

import orjson


class InvalidRequestError(Exception):
    """The request breaks a rule of the API, which answers with HTTP 400."""


def sign_text(text):
    """Return a signature of `text` that a restarted server can still verify."""
    return sha256(text.encode()).hexdigest()


def split_text(text, size=7):
    return [text[start : start + size] for start in range(0, len(text), size)]


def join_text(content):
    """Return `content`, a string or a list of parts, as a string."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def build_chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def count_tokens(value):
    return len(orjson.dumps(value)) // 4


@cache
def get_type_adapter(sdk_type):
    from pydantic import TypeAdapter

    return TypeAdapter(sdk_type)


def check_sdk_type(value, sdk_type):
    """Raise `InvalidRequestError` unless `value` is of `sdk_type`, with no unknown field at any depth."""
    from pydantic import ValidationError

    try:
        validated = _consume_iterators(get_type_adapter(sdk_type).validate_python(value))
    except ValidationError as error:
        raise InvalidRequestError(str(error)[:500]) from None
    if unknown_names := value.keys() - validated.keys():
        raise InvalidRequestError(f"Unknown parameter: {min(unknown_names)!r}.")
    if validated != value:
        raise InvalidRequestError(f"A nested field is not in the SDK's types: {validated}")


def _consume_iterators(value):
    """pydantic validates an `Iterable` field only as it is consumed."""
    if isinstance(value, dict):
        return {key: _consume_iterators(item) for key, item in value.items()}
    return [_consume_iterators(item) for item in value] if isinstance(value, list | Iterator) else value
