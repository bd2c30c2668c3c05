"""Calls that a server left in a reply's text, in the notation of the model's own chat template."""

import ast
import re
from typing import Any

from reachlab.models.backend import Offer
from reachlab.models.parsing.lenient_json import (
    TOKEN,
    UnreadableError,
    closing,
    literal,
    python_tree,
    read_value,
    read_values,
    same,
)
from reachlab.models.tool_names import resolve

Written = tuple[str, Any]
"""A name and its arguments, as the model wrote them."""

_NAME = r"[^\s<>\[\]{}\"'`]{1,200}+"
_QUOTED = r"(?P<fence>```++|~~~++)(?s:.*?)(?:(?P=fence)|\Z)|``[^\n]{1,2000}?``|`[^`\n]++`|^[ ]{0,3}>[^\n]*+"
# Each of these stands between a call's name and its arguments' JSON.
_HEADS = (
    rf"\[TOOL_CALLS\]\s*+({_NAME})(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?",
    rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?({_NAME})(?:<｜tool▁sep｜>)?",
    rf"<\|tool_call_begin\|>\s*+({_NAME})\s*+<\|tool_call_argument_begin\|>",
    rf"(?:<\|start\|>assistant\s*+)?(?:<\|channel\|>\w++\s*+)?to=({_NAME})[^{{\n]{{0,80}}?<\|message\|>",
)
_ELEMENT = (
    rf"<function=({_NAME})>|<invoke name=\"({_NAME})\">"
    rf"|<tool_call>\s*+([\w.-]{{1,200}}+)\s*+(?=<arg_key>|</tool_call>)"
)
_WRAPPER = (
    r"<(?:tool_calls?|function_calls?|TOOLCALL|minimax:tool_call)>|\[TOOL_CALLS\]|<｜tool▁calls▁begin｜>"
    r"|<\|(?:python_tag|tool_call|python_start|tool_call_start|tool_calls_section_begin)\|>"
)
_OPENING = re.compile(
    rf"(?P<quoted>{_QUOTED})|(?P<head>{'|'.join(_HEADS)})|(?P<element>{_ELEMENT})|(?P<wrapper>{_WRAPPER})",
    re.M,
)
_BEFORE_JSON = re.compile(r"\s*+(?:(```)(?:json)?\s*+)?(?=[{\[])")
_NEXT_JSON = re.compile(r"[\s;,]*+(?=\{)")
_FENCE_END = re.compile(r"\s*+```")
_ENDING = re.compile(
    r"(?:\s*+(?:</(?:tool_calls?|function_calls?|TOOLCALL|minimax:tool_call|function|invoke)>|\[/TOOL_CALLS\]"
    r"|<\|(?:call|end|eo[mt]_id|im_end|/tool_call|\w{1,30}_end)\|>|<｜[\w▁]{1,30}(?:end|sentence)｜>|</s>))++"
)
_PARAMETER = re.compile(
    rf"\s*+(?:<parameter(?:=| name=\")({_NAME})\"?>(.*?)</parameter>"
    rf"|<arg_key>({_NAME})</arg_key>\s*+<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)
_ALL_FENCED = re.compile(r"```\w*+\s*+((?:(?!\n```).)*+)\n?```", re.DOTALL)
_PYTHON_CALL = re.compile(r"\[?\s*+([\w.]{1,200})\(")
_JSON_CALL = re.compile(r"\[?\s*+\{\s*+[\"'](?:name|tool)[\"']\s*+:\s*+[\"']([^\"']{1,200})[\"']")
_LAST_TOKENS = re.compile(rf"(?:{TOKEN})\s*+\Z")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")


def lift_calls(text: str, offer: Offer, repairs: list[str]) -> tuple[list[Written], str]:
    """The calls in `text`, and the prose that is left. A quoted example is prose."""
    fenced = _ALL_FENCED.fullmatch(text)
    inner = fenced[1].strip() if fenced else text
    if bare := _bare_calls(inner, offer, repairs):
        return bare, ""
    calls, prose = _marked_calls(inner, offer, repairs)
    if not calls or (fenced and any(prose)):
        return [], text
    if prose[0] and prose[-1]:
        raise UnreadableError("it stands in the middle of prose, where it may be only an example")
    return calls, "\n".join(filter(None, prose))


def as_call(value: Any) -> Written:
    """The name and arguments in a call that is written as one JSON object."""
    if isinstance(value, dict):
        if isinstance(value.get("function"), dict):
            value = value["function"]
        name = value.get("name") or value.get("tool") or value.get("function") or value.get("recipient_name")
        given = [value[key] for key in _ARGUMENT_KEYS if key in value]
        others = value.keys() - {"name", "tool", "function", "recipient_name", "type", "id"}
        if isinstance(name, str) and (len(given) == 1 or not others):
            return name, given[0] if given else None
    raise UnreadableError('it is not of the form {"name": ..., "arguments": {...}}')


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict) and isinstance(value.get("tool_calls"), list):
        value = value["tool_calls"]
    return value if isinstance(value, list) else [value]


def _calls_in(value: Any) -> list[Written]:
    return [as_call(item) for item in _items(value)]


def _bare_calls(text: str, offer: Offer, repairs: list[str]) -> list[Written]:
    """Calls that are the whole text. With no markup, it takes an offered name or `arguments`."""

    def offered(name: str) -> bool:
        return resolve(name, offer, []) in offer.tools

    text = _LAST_TOKENS.sub("", text).rstrip()
    if (opening := _PYTHON_CALL.match(text)) and offered(opening[1]) and text.endswith((")", "]")):
        try:
            tree = python_tree(text)
        except UnreadableError:
            return []
        return _python_calls(tree)
    if not text.startswith(("{", "[")):
        return []
    try:
        values = read_values(text, repairs)
        if any(_is_definition(item) for value in values for item in _items(value)):
            return []
        distinct = values[:1] if all(same(value, values[0]) for value in values[1:]) else values
        calls = [call for value in distinct for call in _calls_in(value)]
    except UnreadableError:
        if (opening := _JSON_CALL.match(text)) and offered(opening[1]):
            raise
        return []
    if any(given is None for _, given in calls):
        return []
    return calls if '"arguments"' in text or any(offered(name) for name, _ in calls) else []


def _is_definition(value: Any) -> bool:
    """A tool's definition has a name and `parameters` too."""
    value = value.get("function", value) if isinstance(value, dict) else value
    if not isinstance(value, dict):
        return False
    schema = value.get("parameters")
    return "description" in value or (isinstance(schema, dict) and schema.keys() >= {"type", "properties"})


def _python_calls(tree: ast.expr) -> list[Written]:
    calls = []
    for node in tree.elts if isinstance(tree, ast.List) else [tree]:
        if not isinstance(node, ast.Call) or node.args:
            raise UnreadableError("each argument needs its name")
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        given = literal(ast.Dict(keys, [keyword.value for keyword in node.keywords]))
        match node.func:
            case ast.Name(id=name):
                calls.append((name, given))
            case ast.Attribute(value=ast.Name(id=space), attr=name):
                calls.append((f"{space}.{name}", given))
            case _:
                raise UnreadableError("it does not begin with a tool's name")
    return calls


def _marked_calls(text: str, offer: Offer, repairs: list[str]) -> tuple[list[Written], list[str]]:
    """The calls, and the prose before, between and after them."""
    calls: list[Written] = []
    prose: list[str] = []
    position = prose_start = 0
    while match := _OPENING.search(text, position):
        position = match.end()
        if match["quoted"] or _in_quotes_or_indented(text, match.start()):
            continue
        found: list[Written] = []
        if match["wrapper"]:
            following = _OPENING.match(text, _past_space(text, position))
            if not following or following["quoted"]:
                found, position = _wrapped(text, position, repairs)
                if not found:
                    if match.start() == 0 or text[match.start() - 1] == "\n" or position == len(text):
                        raise UnreadableError("its opening tag is followed by no call")
                    continue  # Prose that mentions the tag.
        else:
            name = next(group for group in reversed(match.groups()) if group)
            if match["element"] and not _BEFORE_JSON.match(text, position):
                given, position = _parameters(text, position, resolve(name, offer, []), offer)
            else:
                given, position = _json_at(text, position, repairs)
            found = [(name, given)]
        calls += found
        prose.append(text[prose_start : match.start()].strip())
        prose_start = position = ending.end() if (ending := _ENDING.match(text, position)) else position
        if found and text.startswith(("{", "}", "]", ","), _past_space(text, position)):
            raise UnreadableError("there is more JSON after its end")
    return calls, [*prose, text[prose_start:].strip()]


def _in_quotes_or_indented(text: str, start: int) -> bool:
    return text.endswith(('"', "'", "“", "\n\n    ", "\n\n\t"), 0, start)


def _past_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _json_at(text: str, position: int, repairs: list[str]) -> tuple[Any, int]:
    if not (before := _BEFORE_JSON.match(text, position)):
        raise UnreadableError("its arguments are missing")
    end = closing(text, before.end())
    fence = _FENCE_END.match(text, end) if before[1] else None
    return read_value(text[before.end() : end], repairs), fence.end() if fence else end


def _wrapped(text: str, position: int, repairs: list[str]) -> tuple[list[Written], int]:
    """The calls after a tag that names no tool."""
    start = _past_space(text, position)
    if opening := _PYTHON_CALL.match(text, start):
        end = closing(text, start if text[start] == "[" else opening.end() - 1)
        return _python_calls(python_tree(text[start:end])), end
    if not _BEFORE_JSON.match(text, position):
        return [], position
    value, position = _json_at(text, position, repairs)
    calls = _calls_in(value)
    while more := _NEXT_JSON.match(text, position):
        again, position = _json_at(text, more.end(), repairs)
        calls += [] if same(again, value) else _calls_in(again)
    return calls, position


def _parameters(text: str, position: int, name: str, offer: Offer) -> tuple[dict[str, Any], int]:
    """Arguments written as XML elements, whose types only the tool's schema can tell."""
    schemas = offer.tools[name].parameters if name in offer.tools else {}
    given: dict[str, Any] = {}
    while match := _PARAMETER.match(text, position):
        key, written = (match[1], match[2]) if match[1] else (match[3], match[4])
        value = _typed(written.removeprefix("\n").removesuffix("\n"), schemas.get(key))
        if "<parameter" in written or not same(given.setdefault(key, value), value):
            raise UnreadableError(f"the parameter {key!r} is not closed, or is given twice")
        position = match.end()
    if not _ENDING.match(text, position):
        raise UnreadableError("it breaks off before its closing tag")
    return given, position


def _typed(written: str, schema: Any) -> Any:
    if not isinstance(schema, dict) or _takes_text(schema, written):
        return written
    try:
        return read_value(written, [])
    except UnreadableError:
        return written


def _takes_text(schema: dict[str, Any], written: str) -> bool:
    choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
    return any(
        "string" in choice.get("type", ()) or written in choice.get("enum", ())
        for choice in choices
        if isinstance(choice, dict)
    )
