import re

from hypothesis import given
from hypothesis import strategies as st

import reachlab as rl
from reachlab.models.backend import ToolSet
from reachlab.models.tool_names import build_wire_names, resolve_tool_name

similar_names = st.text("a._ é", min_size=1, max_size=3)
name_lists = st.lists(
    st.text(min_size=1) | similar_names | similar_names.map(lambda suffix: "x" * 63 + suffix),
    unique=True,
    max_size=12,
)


def build_tool_set(names):
    return ToolSet(rl.Tool(name=name) for name in names)


@given(name_lists)
def test_wire_names_are_valid_unique_order_independent_and_reversible(names):
    tool_set = build_tool_set(names)
    wire_names = build_wire_names(tool_set)
    assert wire_names == build_wire_names(build_tool_set(reversed(names)))
    assert len(set(wire_names.values())) == len(names)
    for name, wire_name in wire_names.items():
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", wire_name)
        assert wire_name == name or not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name)
        assert resolve_tool_name(wire_name, tool_set, []) == name


def test_valid_name_is_kept_when_it_equals_another_tools_hashed_name():
    hashed_name = build_wire_names(build_tool_set(["a.b", "a_b"]))["a.b"]
    wire_names = build_wire_names(build_tool_set(["a.b", "a_b", hashed_name]))
    assert wire_names[hashed_name] == hashed_name != wire_names["a.b"]


def test_registered_namespace_is_not_stripped():
    assert resolve_tool_name("functions.pay", build_tool_set(["pay", "functions.pay"]), []) == "functions.pay"
