"""A definition never loses its parameters, or anything else that a model sees, without a message."""

import subprocess
import sys

import pytest
from pydantic import BaseModel

import reachlab as rl

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FIELDS = {"name": "weather", "description": "Get the forecast."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


class ToolModel(BaseModel):
    name: str = "weather"
    description: str = "Get the forecast."
    args_schema: type = BaseModel


class CallableTool:
    def __init__(self):
        self.inputs = SCHEMA["properties"]

    def __call__(self, *args, sanitize=False, **kwargs): ...


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (FIELDS | {"args": SCHEMA["properties"]}, "'args'"),
        (FIELDS | {"arguments": ["city"], "parameters": None}, "'arguments'"),
        (FIELDS | {"body": SCHEMA}, "'body'"),
        (FIELDS | SCHEMA, "'properties'"),
        (FIELDS | {"city": "string"}, "'city'"),
        (ToolModel(), "'args_schema'"),
        (CallableTool(), "outside its signature"),
    ],
)
def test_parameters_in_an_unknown_form_are_an_error_with_its_location(entry, cause):
    with pytest.raises(rl.InputError, match=f"item 2: .*{cause}"):
        rl.read_tools([{"name": "ping"}, entry])


@pytest.mark.parametrize(
    "fields",
    [
        {"parameters_json_schema": SCHEMA},
        {"params_json_schema": SCHEMA},
        {"optional_parameters": [{"name": "city", "type": "string"}]},
        {"required_parameters": [{"name": "city", "type": "string"}], "optional_parameters": None},
    ],
)
def test_parameters_under_another_known_name_are_read(fields):
    assert rl.read_tools([FIELDS | fields])[0].parameters == SCHEMA["properties"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("strict", True),
        ("input_examples", [{"city": "Oslo"}]),
        ("examples", [{"city": "Oslo"}]),
        ("defer_loading", True),
        ("allowed_callers", ["code_execution_20250825"]),
        ("response", SCHEMA),
    ],
)
def test_field_that_is_not_sent_gets_one_warning(key, value):
    entries = [FIELDS | {"name": name, "parameters": SCHEMA, key: value} for name in "ab"]
    with pytest.warns(UserWarning, match=f"'{key}' of 'a', 'b' is not sent") as warnings:
        assert len(rl.read_tools(entries)) == 2
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([FIELDS, {"type": "bash_20250124", "name": "bash"}], "item 2: 'bash_20250124' is a provider's"),
        ([{"functionDeclarations": [FIELDS], "googleSearch": {}}], "'googleSearch' is a provider's"),
        ([{"type": "namespace", "name": "sky", "tools": [FIELDS]}], "'namespace' of 'sky' is not sent"),
    ],
)
def test_built_in_tools_and_namespaces_are_reported(entries, message):
    with pytest.warns(UserWarning, match=message):
        assert [tool.name for tool in rl.read_tools(entries)] == ["weather"]


def test_custom_tool_takes_its_text_as_a_parameter():
    entry = {"type": "custom", "custom": FIELDS | {"format": {"type": "grammar"}}}
    with pytest.warns(UserWarning, match="free text"), pytest.warns(UserWarning, match="'format'"):
        assert rl.read_tools([entry])[0].parameters == {"input": {"type": "string"}}


def test_request_with_both_functions_and_tools():
    with pytest.raises(rl.InputError, match="both 'functions' and 'tools'"):
        rl.read_tools({"functions": [{"name": "ping"}], "tools": [FIELDS]})


def test_no_framework_is_imported_without_one_of_its_objects(tmp_path):
    script = """
import sys, reachlab as rl
def ping(host: str): ...
lab = rl.Lab()
lab.load([ping, {"name": "pong"}])
lab.variant("new", {"ping": "Check the line."})
lab.export("new", format="patch")
packages = {"langchain", "langchain_core", "langgraph", "pydantic_ai", "agents", "fastmcp", "mcp"}
assert packages.isdisjoint(sys.modules), packages & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
