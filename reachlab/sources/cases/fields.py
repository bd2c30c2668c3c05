"""Build a `Case` from the fields of one row, independent of the file format."""

import ast
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from reachlab.core.case import Case, Message
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.normalization import normalize_group
from reachlab.core.tool import Tool
from reachlab.sources.cases.expectations import expand_numerals, parse_flag, parse_labels
from reachlab.sources.formats.documents import Document, check_depth, parse_json_cell
from reachlab.sources.formats.yaml_values import Numeral
from reachlab.sources.tools.definitions import DefinitionReader

# Column aliases of each field, by rank. An alias is used only if none of an earlier rank is present.
_FIELD_ALIASES = {
    "query": (
        "query",
        "request prompt question utterance user_query user_input user_message input",
        "user_request user_prompt user_question user_utterance",
        "text instruction",
    ),
    "expected": (
        "expected",
        "expected_tool expected_tools expected_function correct_tool gold_tool target_tool",
        "tool tool_name function_name",
        "label target gold ground_truth",
    ),
    "messages": ("messages", "history conversation prior_messages"),
    "arguments": ("arguments", "expected_arguments expected_args args"),
    "group": ("group", "group_id paraphrase_group"),
    "tools": ("tools", "functions"),
    "ordered": ("ordered", "in_order"),
    "forbidden": ("forbidden", "forbidden_tools"),
    "canned": ("canned", "canned_results"),
    "must_pass": ("must_pass",),
    "id": ("id", "case_id"),
}
_FIELD_AND_RANK_BY_ALIAS = {
    name.replace("_", ""): (field, rank)
    for field, ranks in _FIELD_ALIASES.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}
_ROLES = ("system", "developer", "user", "assistant", "tool")


def _match_column(column: Any) -> tuple[str, int] | None:
    """Return the case field that `column` names, and the rank of that alias."""
    return _FIELD_AND_RANK_BY_ALIAS.get(re.sub(r"[\W_]", "", str(column)[:100]).casefold())


def find_field_columns(names: Iterable[Any], field: str) -> list[Any]:
    """Return the members of `names` that are aliases of `field`, at the best rank that any of them has."""
    ranks = {name: match[1] for name in names if (match := _match_column(name)) and match[0] == field}
    return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def is_header(cells: Iterable[Any]) -> bool:
    """Return whether `cells` include both a query column and a label column."""
    fields = {field_and_rank[0] for cell in cells if (field_and_rank := _match_column(cell))}
    return bool(fields & {"query", "messages"} and fields & {"expected", "tools"})


@lru_cache(maxsize=256)
def map_columns(names: tuple[Any, ...]) -> dict[str, int]:
    """Map each case field to its index in `names`. Unrecognized columns are ignored."""
    candidates_by_field: dict[str, list[tuple[int, int]]] = {}
    for index, name in enumerate(names):
        if field_and_rank := _match_column(name):
            candidates_by_field.setdefault(field_and_rank[0], []).append((field_and_rank[1], index))
    column_indexes = {}
    for field, candidates in candidates_by_field.items():
        (rank, column_indexes[field]), *alternatives = sorted(candidates)
        if alternatives and alternatives[0][0] == rank:
            conflicting_names = f"{names[column_indexes[field]]!r} and {names[alternatives[0][1]]!r}"
            raise InputError(
                f"both {conflicting_names} could be the {field}. Name only one of them {field!r}."
            )
    if "expected" not in column_indexes and "tools" in column_indexes:
        column_indexes["expected"] = column_indexes.pop("tools")
    for field in ("expected",) if "messages" in column_indexes else ("query", "expected"):
        if field not in column_indexes:
            available = ", ".join(f"{name!r:.40}" for name in names[:12]) or "nothing"
            raise InputError(
                f"a case needs 'query' and 'expected', but {field!r} is not among {available}. "
                f"Rename the column of {'requests' if field == 'query' else 'expected tools'} to {field!r}."
            )
    # Ignoring a misspelling of one of these columns would silently change the score.
    unknown_names = [str(name)[:100].strip().casefold() for name in names if not _match_column(name)]
    for field in {"arguments", "group", "forbidden", "must_pass"} - column_indexes.keys():
        for mistyped in get_close_matches(field, unknown_names, n=1, cutoff=0.85):
            raise InputError(f"unknown column {mistyped!r}. Did you mean {field!r}? If not, rename it.")
    return column_indexes


class CaseBuilder:
    """Builds the cases of one source. Cases with an identical tool definition share one `Tool`."""

    def __init__(self) -> None:
        self._tool_cache: dict[str, Tool] = {}

    def build_case(self, fields: Mapping[str, Any], location: str) -> Case:
        try:
            expected = parse_labels(_parse_tool_names(fields["expected"]))
            query, messages = _parse_request(
                fields.get("query"), _parse_json_field(fields.get("messages"), "messages")
            )
            group = _parse_text(fields.get("group"), "group")
            case: dict[str, Any] = {
                "query": query,
                "expected": expected,
                "messages": messages,
                "arguments": _parse_arguments(
                    _parse_json_field(fields.get("arguments"), "arguments"), expected
                ),
                "group": group if normalize_group(group) else None,
                "id": _parse_text(fields.get("id"), "id") or None,
                "place": location,
            }
            for field in ("ordered", "must_pass"):
                if flag_text := _parse_text(fields.get(field), field):
                    case[field] = parse_flag(flag_text, field)
            if isinstance(forbidden := fields.get("forbidden"), list | tuple) or _parse_text(
                forbidden, "forbidden"
            ):
                case["forbidden"] = _parse_tool_names(forbidden)
            if canned := _parse_json_field(fields.get("canned"), "canned"):
                case["canned"] = canned
            tools = _parse_json_field(fields.get("tools"), "tools")
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        if tools is not None:
            case["tools"] = self._read_case_tools(
                tools if isinstance(tools, (list, tuple)) else [tools], location
            )
        return Case.parse_fields(case, location)

    def _read_case_tools(self, entries: Iterable[Any], location: str) -> list[Tool]:
        tools: dict[str, Tool] = {}
        for entry in entries:
            if (
                not isinstance(tool := entry, Tool)
                and (tool := self._tool_cache.get(key := repr(entry))) is None
            ):
                parsed_tools = DefinitionReader(
                    Document(entry, location), [entry], (), trusted=False
                ).read_tools()
                if len(parsed_tools) != 1:
                    raise InputError(f"{location}: one of the case's own tools cannot be read: {key:.80}")
                tool = self._tool_cache[key] = parsed_tools[0]
            if tools.setdefault(tool.name, tool) != tool:
                raise InputError(f"{location}: two of the case's own tools are named {tool.name!r}.")
        return list(tools.values())


def _parse_text(value: Any, field: str) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:
        return ""
    if isinstance(value, (list, tuple, dict)):
        raise InputError(f"{field!r} should be text, not {value!r:.60}.")
    return str(value)


def _parse_json_field(value: Any, field: str) -> Any:
    """Return `value` as a list or mapping, parsing a cell's JSON or Python literal (as pandas writes)."""
    if value is None:
        return None
    if not isinstance(value, (list, tuple, dict)):
        if not (text := _parse_text(value, field)):
            return None
        try:
            value = parse_json_cell(text)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            try:
                value = ast.literal_eval(text[: 2**20])
            except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
                raise InputError(f"{field!r} should be JSON, but is {text!r:.60} ({error}).") from None
    check_depth([value], repr(field))
    return value


def _parse_tool_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _parse_json_field(value, "expected")
    if isinstance(value, (list, tuple)):
        names = [_parse_text(name, "expected") for name in value]
        if not names:
            return ()
    else:
        names = [
            name for segment in re.split("[;；]", _parse_text(value, "expected")) if (name := segment.strip())
        ]
    if not names or not all(names):
        raise InputError("'expected' is empty. Name the expected tool, or write none if no call is expected.")
    if any(name.lower() == "none" for name in names):
        if len(names) > 1:
            raise InputError("'expected' has both none and a tool. Keep one or the other.")
        return ()
    return tuple(names)


def _parse_request(query: Any, messages: Any) -> tuple[str, list[Message]]:
    """Return the query text, and the full conversation if it has more than that one message."""
    if isinstance(query, list) and not messages:
        query, messages = None, query
    text = _parse_text(query, "query")
    if messages:
        if not isinstance(messages, (list, tuple)) or not all(
            isinstance(message, dict) for message in messages
        ):
            raise InputError('\'messages\' should be a list of {"role": ..., "content": ...}.')
        messages = [_validate_message(message) for message in messages]
        last_user_text = next(
            (_get_message_text(message) for message in reversed(messages) if message["role"] == "user"), ""
        )
        # After an assistant message the query is a new turn, even if it repeats the last user message.
        if text and (text != last_user_text.strip() or messages[-1]["role"] == "assistant"):
            return text, [*messages, {"role": "user", "content": text}]
        if any(message["role"] == "user" for message in messages):
            return last_user_text, [] if last_user_text and messages == [
                {"role": "user", "content": last_user_text}
            ] else messages
        if not text and all(message["role"] == "system" for message in messages):
            return _get_message_text(messages[-1]), messages
    if not text:
        raise InputError("'query' is empty. Write the request, or delete the case.")
    return text, []


def _validate_message(message: Message) -> Message:
    if message.get("role") not in _ROLES:
        raise InputError(f"in 'messages', {format_unknown_name('role', str(message.get('role')), _ROLES)}")
    if "content" not in message and "tool_calls" not in message:
        raise InputError(f"in 'messages', a message has no 'content': {message!r:.60}.")
    content = message.get("content")
    return message | {"content": str(content)} if type(content) in (int, float, Numeral) else message


def _get_message_text(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "\n".join(
            str(content_part["text"])
            for content_part in content
            if isinstance(content_part, dict) and "text" in content_part
        )
    return str(content)


def _parse_arguments(value: Any, expected: tuple[str, ...]) -> list[Any]:
    if value is None or value in ([], ()) or (value == {} and len(expected) != 1):
        return []
    if isinstance(value, dict):
        is_keyed_by_tool = len(expected) == len(set(expected)) > 1 and value.keys() <= set(expected)
        value = [value.get(name) for name in expected] if is_keyed_by_tool else [value]
    if not isinstance(value, (list, tuple)) or not all(
        arguments is None or isinstance(arguments, dict) for arguments in value
    ):
        raise InputError(f'\'arguments\' should be an object such as {{"city": "Oslo"}}, not {value!r:.60}.')
    if len(value) != len(expected):
        raise InputError(
            f"'expected' has {len(expected)} calls but 'arguments' has {len(value)}. "
            "Give a list with an object (or null) for each call."
        )
    return [expand_numerals(arguments) for arguments in value]
