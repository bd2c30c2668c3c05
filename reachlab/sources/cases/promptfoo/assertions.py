"""Derive a case's expected calls from promptfoo's assertions. Code in an assertion is matched, never run."""

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.conversations.values import decode_json_text

_CALL = r"output(?:\.tool_calls)?(?:\.(?P<index>\d))?(?:\.function|\.functionCall)?"
_NAME_PATH = re.compile(rf"{_CALL}\.name")
_ARGUMENT_PATH = re.compile(
    rf"(?:JSON\.parse\(|json\.loads\()?{_CALL}\.(?:arguments|input|args)\)?(?:\.(?P<argument>\w+))?"
)
_SUBSCRIPT = re.compile(r"""\??\.?\[['"]?(\w+)['"]?\]""")
_COMPARISON = re.compile(r"(?P<path>[^=!<>]+?) ?===? ?(?P<value>.+)")
_ANY_CALL = re.compile(
    r"output(?:\.tool_calls)?\.some\(\(?(\w+)\)? ?=> ?\1(?:\.function)?\.name ?===? ?(.+)\)"
)
# reachlab checks every call against its tool's schema, as these assertions do.
_SCHEMA_ASSERTIONS = ("is-valid-openai-tools-call", "is-valid-function-call", "is-valid-openai-function-call")
_MAX_CALL_COUNT = 100


@dataclass
class Expectation:
    """What the assertions of one test require of the tool calls."""

    call_counts: Counter[str] = field(default_factory=Counter)
    sequence: list[str] = field(default_factory=list)
    names_by_index: dict[int, str] = field(default_factory=dict)
    arguments: dict[str | int, dict[str, Any]] = field(default_factory=dict)
    """The expected arguments, by tool name or by the call's index in the reply."""
    forbidden: list[str] = field(default_factory=list)
    expects_no_call: bool = False
    unread_types: list[str] = field(default_factory=list)

    def add_assertion(self, assertion: Any, transform: Any = None) -> None:
        """Add one assertion. `transform` is the test's expression that selects part of the output."""
        if not isinstance(assertion, dict) or "type" not in assertion:
            raise InputError(f"an assertion should be like {{type: ..., value: ...}}, not {assertion!r:.60}.")
        assertion_type, value = str(assertion["type"]), assertion.get("value")
        if assertion_type == "assert-set" and assertion.get("threshold") is None:
            for child in assertion.get("assert") or ():
                self.add_assertion(child, transform)
        elif not self._read_assertion(assertion_type, value, assertion.get("transform") or transform):
            self.unread_types.append(assertion_type)

    def build_case_fields(self) -> dict[str, Any] | None:
        """Return the fields that the assertions determine, or `None` if they name no expected tool."""
        indexes = sorted(self.names_by_index)
        names = self.sequence or [self.names_by_index[index] for index in indexes]
        call_counts = self.call_counts | Counter(self.names_by_index.values())
        names = names + list((call_counts - Counter(names)).elements())
        if names and self.expects_no_call:
            raise InputError("the assertions expect both a tool call and no call. Remove one of them.")
        if not names:
            return {"expected": [], "forbidden": self.forbidden} if self.expects_no_call else None
        positions = dict(enumerate(indexes)) if indexes and not self.sequence else {}
        arguments = [
            self.arguments.get(positions.get(position, position), {})
            | (self.arguments.get(name, {}) if name not in names[:position] else {})
            for position, name in enumerate(names)
        ]
        return {
            "expected": names,
            "arguments": [item or None for item in arguments] if any(arguments) else None,
            "ordered": bool(self.sequence),
            "forbidden": self.forbidden,
        }

    def _read_assertion(self, assertion_type: str, value: Any, transform: Any) -> bool:
        match assertion_type, value:
            case "tool-call-f1", str() | list():
                names = (
                    str(item).strip() for item in (value.split(",") if isinstance(value, str) else value)
                )
                self.call_counts |= Counter(dict.fromkeys(filter(None, names), 1))
            case "trajectory:tool-used", {"max": 0}:
                self.forbidden += _list_tool_names(value)
            case "trajectory:tool-used", {"min": int(call_count)} if call_count <= _MAX_CALL_COUNT:
                self.call_counts |= Counter(dict.fromkeys(_list_tool_names(value), call_count))
            case "trajectory:tool-used", _:
                self.call_counts |= Counter(dict.fromkeys(_list_tool_names(value), 1))
            case "not-trajectory:tool-used", _:
                self.forbidden += _list_tool_names(value)
            case "trajectory:tool-sequence", _:
                self.sequence = _list_tool_names(value.get("steps") if isinstance(value, dict) else value)
            case "trajectory:tool-args-match", {"args": dict(arguments)} | {"arguments": dict(arguments)}:
                (name,) = _list_tool_names(value)
                self.call_counts |= Counter([name])
                self.arguments.setdefault(name, {}).update(arguments)
            case ("finish-reason", "stop") | ("not-finish-reason", "tool_calls"):
                self.expects_no_call = True
            case "equals", _ if transform:
                return self._read_comparison(_normalize_code(str(transform)), value)
            case "javascript" | "python", str() if not transform:
                return self._read_code(_normalize_code(value))
            case _ if assertion_type.removeprefix("not-") in _SCHEMA_ASSERTIONS:
                self.expects_no_call |= assertion_type.startswith("not-")
            case _:
                return (assertion_type, value) == ("finish-reason", "tool_calls")
        return True

    def _read_code(self, code: str) -> bool:
        """Read each comparison in a conjunction. Return whether all of them were understood."""
        if re.search(r"\|\||\bor\b|\bif\b|[?;]", re.sub(r"""'[^']*'|"[^"]*\"""", "", code)):
            return False
        is_complete = True
        for clause in re.split(r" ?&& ?| and (?=json|output)", code):
            if match := _ANY_CALL.fullmatch(clause):
                name = _parse_literal(match[2])
                self.call_counts |= Counter([name] if isinstance(name, str) else [])
                is_complete &= isinstance(name, str)
            elif (match := _COMPARISON.fullmatch(clause)) and (
                value := _parse_literal(match["value"])
            ) is not None:
                is_complete &= self._read_comparison(match["path"], value)
            else:
                is_complete = False
        return is_complete

    def _read_comparison(self, path: str, value: Any) -> bool:
        if (match := _NAME_PATH.fullmatch(path)) and isinstance(value, str):
            self.names_by_index[int(match["index"] or 0)] = value
            return True
        if match := _ARGUMENT_PATH.fullmatch(path):
            arguments = {match["argument"]: value} if match["argument"] else decode_json_text(value)
            if isinstance(arguments, dict):
                self.arguments.setdefault(int(match["index"] or 0), {}).update(arguments)
                return True
        return False


def _list_tool_names(value: Any) -> list[str]:
    names = [
        item.get("name") if isinstance(item, dict) else item
        for item in (value if isinstance(value, list) else [value])
    ]
    if not all(isinstance(name, str) and name for name in names):
        raise InputError(
            f"an assertion should name its tools exactly, not {value!r:.60}. Replace any pattern."
        )
    return [str(name) for name in names]


def _normalize_code(code: str) -> str:
    """Write each subscript as an attribute, so that one pattern matches both JavaScript and Python."""
    code = " ".join(code[:10_000].split()).removeprefix("return ").removesuffix(";")
    return _SUBSCRIPT.sub(r".\1", code).replace("?.", ".")


def _parse_literal(text: str) -> Any:
    """Return the string, number or boolean that `text` spells, or `None`."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return None
    return value if isinstance(value, str | int | float) else None
