"""Parse model-generated JSON: repair unambiguous deviations, and reject truncated or ambiguous text."""

import ast
import json
import re
from typing import Any

import orjson

_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_STRUCTURE = re.compile(rf"""{_STRING}|[][{{}}()"']""", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"""({_STRING}|["'].*)|(?<![\[{{,\s])\s*+,(?=\s*+[]}}])""", re.DOTALL)
_NEXT_TO_STRING = re.compile(rf"""(?:{_STRING})(\s*+["'])?|["'].*|(#)""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}

CONTROL_TOKEN = r"<[|｜][^<>\s]{1,40}[|｜]>|</s>|<end_of_turn>|<eos>"
"""A chat template's control token."""
_IGNORED_TEXT = re.compile(rf"(?:[\s,;]|```(?:json|python)?|{CONTROL_TOKEN}|</tool_call>|</function>)*+")


class ParseError(ValueError):
    """The text is invalid or ambiguous. The message is sent to the model."""


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if not is_same_json(members[key], value):
                raise ParseError(f"{key!r} is given twice, with different values")
    return members


def _parse_finite_float(number: str | float) -> float:
    if not abs(value := float(number)) < float("inf"):
        raise ParseError(f"{number} is not a finite number")
    return value


_decode_json = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_float=_parse_finite_float,
    parse_constant=_parse_finite_float,
    strict=False,
).decode


def is_same_json(first: Any, second: Any) -> bool:
    """Whether two values are the same JSON, in which `1` is not `true`."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def find_bracket_end(text: str, start: int) -> int:
    """Return the index after the bracket that closes the one at `start`."""
    depth = 0
    for match in _STRUCTURE.finditer(text, start):
        token = match[0]
        if token in ('"', "'"):
            break
        depth += (token in "[{(") - (token in "]})")
        if depth == 0:
            return match.end()
    raise ParseError("the JSON breaks off before its end")


def parse_value(text: str, repairs: list[str]) -> Any:
    """Parse one JSON value, allowing a trailing comma or Python literal syntax. Append to `repairs`."""
    try:
        try:
            return _decode_json(text)
        except json.JSONDecodeError:
            repaired_text = _TRAILING_COMMA.sub(lambda match: match[1] or "", text)
        try:
            value = _decode_json(repaired_text)
            repairs.append("trailing comma")
        except json.JSONDecodeError:
            value = evaluate_literal(parse_python_expression(text))
            repairs.append("Python notation")
    except ParseError:
        raise
    except RecursionError, ValueError:
        raise ParseError("the JSON is too large or too deep") from None
    return value


def parse_values(text: str, repairs: list[str]) -> list[Any]:
    """Parse the consecutive objects or arrays in `text`, ignoring code fences and control tokens."""
    values, position = [], 0
    while (ignored := _IGNORED_TEXT.match(text, position)) and (start := ignored.end()) < len(text):
        if text[start] not in "{[":
            raise ParseError("there is text outside the JSON object")
        position = find_bracket_end(text, start)
        values.append(parse_value(text[start:position], repairs))
    return values


def parse_python_expression(text: str) -> ast.expr:
    """Parse `text` as a Python expression, without evaluating it."""
    # In "C:\new\dir" the invalid escape \d suggests that \n is not an intended escape either.
    if any(match[1] not in "\\'\"bfnrtux" for match in _ESCAPE.finditer(text)):
        raise ParseError("a backslash is not escaped")
    # Python would join ["a" "b"] into one string, and skip whatever follows a #.
    if any(match[1] or match[2] for match in _NEXT_TO_STRING.finditer(text)):
        raise ParseError("it is not valid JSON")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ParseError("it is not valid JSON") from None


def evaluate_literal(node: ast.expr | None) -> Any:
    """Convert the Python literal `node` to a JSON value."""
    match node:
        case ast.Constant(value=float(number)):
            return _parse_finite_float(number)
        case ast.Constant(value=str() | int() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return -evaluate_literal(ast.Constant(number))
        case ast.Name(id=name) if name in _JSON_CONSTANTS:
            return _JSON_CONSTANTS[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [evaluate_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [key.id if isinstance(key, ast.Name) else evaluate_literal(key) for key in keys]
            pairs = list(zip(names, map(evaluate_literal, values), strict=True))
            if all(isinstance(key, str) for key, _ in pairs):
                return _build_object(pairs)
    raise ParseError("it is not valid JSON")


def parse_arguments(
    raw_arguments: Any, has_required_parameters: bool, repairs: list[str]
) -> tuple[dict[str, Any], str]:
    """Return a call's arguments and their JSON text. Empty ones are an error if `has_required_parameters`."""
    value = raw_arguments
    for encoding_depth in range(3):
        if not isinstance(value, str):
            break
        if encoding_depth:
            repairs.append("arguments encoded twice")
        value = _parse_single_value(value, has_required_parameters, repairs)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        repairs.append("arguments inside a list")
        value = value[0]
    if value is None or value == []:
        if has_required_parameters:
            raise ParseError("they are empty, and the tool has required parameters")
        repairs.append("empty arguments")
        value = {}
    if not isinstance(value, dict):
        raise ParseError("they are not a JSON object")
    try:
        return value, orjson.dumps(value).decode()
    except orjson.JSONEncodeError as error:
        raise ParseError(f"they cannot be stored as JSON ({error})") from None


def _parse_single_value(text: str, has_required_parameters: bool, repairs: list[str]) -> Any:
    if not text.strip():
        return None
    try:
        return parse_value(text, repairs)
    except ParseError:
        values = parse_values(text, repairs)
    if has_required_parameters and len(values) > 1 and values[0] == {}:
        del values[0]  # A placeholder that some servers stream first; it cannot be a call of this tool.
    if not all(is_same_json(value, values[0]) for value in values[1:]):
        raise ParseError("they hold several different objects, so make one call for each")
    repairs.append("arguments repeated" if len(values) > 1 else "marks around the arguments")
    return values[0] if values else None
