"""Group cases into independent sampling units."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any

import orjson

from reachlab.core.case import NO_CALL_LABEL, Case, Message
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError
from reachlab.core.normalization import normalize_group, normalize_text

INSTRUCTION_ROLES = ("system", "developer")
_ID_FIELDS = ("id", "tool_use_id", "call_id")
_MAX_LABEL_COMBINATIONS = 1000


def compute_fingerprint(case: Case) -> str:
    """Hash a case's exact request, without its label or its position in the file."""
    try:
        return compute_digest([case.conversation, sorted(tool.name for tool in case.tools or ())])
    except TypeError as error:
        raise InputError(f"{case.place or 'a case'}: messages is not JSON-serializable: {error}.") from None


def compute_request_key(case: Case) -> str:
    """Hash a request, ignoring letter case, spacing, punctuation, system messages, ids and its tools."""
    messages = case.conversation
    dialogue = [message for message in messages if message.get("role") not in INSTRUCTION_ROLES]
    return compute_digest([_normalize_message(message) for message in dialogue or messages])


def compute_sampling_units(cases: Sequence[Case], request_keys: Sequence[str]) -> list[str]:
    """Return each case's sampling unit as a hash, which also gives a reproducible shuffle.

    A group is one unit. So are the cases with one request key, since their replies are correlated.
    """
    parents: dict[str, str] = {}

    def find_root(name: str) -> str:
        while name in parents:
            name = parents[name]
        return name

    # A group's name sorts first, so adding a paraphrase does not change the unit's hash.
    for case, request_key in zip(cases, request_keys, strict=True):
        if case.group is not None and (group := normalize_group(case.group)):
            first, second = sorted([find_root(" " + group), find_root(request_key)])
            if first != second:
                parents[second] = first
    return [compute_digest(find_root(request_key)) for request_key in request_keys]


def compute_group_means[K](values: Iterable[tuple[K, float]]) -> dict[K, float]:
    """Return the mean of the values for each key."""
    values_by_key = defaultdict(list)
    for key, value in values:
        values_by_key[key].append(value)
    return {key: sum(group) / len(group) for key, group in values_by_key.items()}


def average_by_unit(by_case: Mapping[int, float], units: Sequence[Hashable]) -> list[float]:
    """Return the mean of the case values in each sampling unit. `units` gives each case's unit."""
    return list(compute_group_means((units[index], value) for index, value in by_case.items()).values())


def find_label_conflicts(cases: Sequence[Case], request_keys: Sequence[str]) -> list[list[int]]:
    """For each request with incompatible labels, return the index of the first case with each label.

    Other tools or another system message can justify another label, so such cases do not conflict.
    """
    indexes_by_key = defaultdict(list)
    for index, key in enumerate(request_keys):
        indexes_by_key[key].append(index)
    labels: defaultdict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    for key, indexes in indexes_by_key.items():
        for index in indexes if len(indexes) > 1 else ():
            case = cases[index]
            instructions = [
                _normalize_message(message)
                for message in case.messages
                if message.get("role") in INSTRUCTION_ROLES
            ]
            tools = sorted((tool.name, tool.description) for tool in case.tools or ())
            labels[compute_digest([key, instructions, tools])].setdefault(tuple(sorted(case.expected)), index)
    return [
        list(indexes.values())
        for indexes in labels.values()
        if len(indexes) > 1 and not set.intersection(*map(_list_correct_selections, indexes))
    ]


def _list_correct_selections(labels: tuple[str, ...]) -> set[tuple[str, ...]]:
    combinations = product(*(label.split("|") for label in labels or [NO_CALL_LABEL]))
    return {tuple(sorted(names)) for names in islice(combinations, _MAX_LABEL_COMBINATIONS)}


def _normalize_message(message: Message) -> list[Any]:
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    texts, attachments = [], []
    for part in parts:
        if isinstance(part, dict) and "text" not in part:
            attachments.append({key: value for key, value in part.items() if key not in _ID_FIELDS})
        else:
            texts.append(str(part["text"] if isinstance(part, dict) else part))
    calls = message.get("tool_calls") or ()
    normalized_calls = [_normalize_call(call) for call in calls] if isinstance(calls, list | tuple) else calls
    return [message.get("role"), normalize_text(" ".join(texts)), attachments, normalized_calls]


def _normalize_call(call: Any) -> Any:
    function = call.get("function", call) if isinstance(call, dict) else call
    if not isinstance(function, dict):
        return function
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        with suppress(orjson.JSONDecodeError):
            arguments = orjson.loads(arguments)
    serialized = orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS).decode()
    return [function.get("name"), normalize_text(serialized)]
