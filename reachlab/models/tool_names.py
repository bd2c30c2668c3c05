"""Tool names on the wire, where OpenAI allows 64 letters, digits, dashes and underscores."""

import re
from collections import Counter
from hashlib import sha256

from reachlab.models.backend import ToolSet

_MAX_NAME_LENGTH = 64
_INVALID_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_CONTROL_TOKEN_SUFFIX = re.compile(r"<[|｜].*", re.DOTALL)
_NAMESPACE = re.compile(r"^(?:functions?|tools?|default_api)[./:]")
_CALL_SUFFIX = re.compile(r"(?::\d+|\(\))$")


def sanitize_name(name: str) -> str:
    """Replace the invalid characters in `name`, and truncate it to `_MAX_NAME_LENGTH`."""
    return _INVALID_CHARACTER.sub("_", name)[:_MAX_NAME_LENGTH] or "_"


def build_wire_names(tool_set: ToolSet) -> dict[str, str]:
    """Map each tool name to a unique valid name, independently of tool order. Valid names are unchanged.

    >>> build_wire_names(ToolSet([rl.Tool(name="math.sum"), rl.Tool(name="ping")]))
    {'math.sum': 'math_sum', 'ping': 'ping'}
    """
    names = {name: sanitize_name(name) for name in tool_set.tools}
    name_counts = Counter(names.values())
    # A model reads the name, so a hash is added only on a collision.
    for name in sorted(
        name for name, wire_name in names.items() if wire_name != name and name_counts[wire_name] > 1
    ):
        name_hash = sha256(name.encode(errors="replace"))
        while (
            wire_name := f"{names[name][: _MAX_NAME_LENGTH - 7]}_{name_hash.hexdigest()[:6]}"
        ) in name_counts:
            name_hash.update(b"+")
        names[name], name_counts[wire_name] = wire_name, 1
    return names


def _build_name_lookup(tool_set: ToolSet) -> dict[str, str]:
    return {name: name for name in tool_set.tools} | {
        wire_name: name for name, wire_name in tool_set.compute_cached(build_wire_names).items()
    }


def resolve_tool_name(raw_name: str, tool_set: ToolSet, repairs: list[str]) -> str:
    """Return the tool that `raw_name` matches exactly, ignoring a namespace or token; else `raw_name`."""
    lookup = tool_set.compute_cached(_build_name_lookup)
    if raw_name in lookup:
        return lookup[raw_name]
    stripped_name = _CONTROL_TOKEN_SUFFIX.sub("", raw_name).strip()
    for name in (
        stripped_name,
        _NAMESPACE.sub("", stripped_name),
        _CALL_SUFFIX.sub("", _NAMESPACE.sub("", stripped_name)),
    ):
        if name in lookup:
            repairs.append("name wrapped in a namespace or token")
            return lookup[name]
    return raw_name
