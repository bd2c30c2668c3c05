import json
import threading
import warnings
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import reachlab as rl
from reachlab.sources.tools.definitions import SourceWarning

pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
BASE_FIELDS = {"name": "weather", "description": "Forecast."}
MCP_TOOL = BASE_FIELDS | {"inputSchema": SCHEMA}
BEDROCK_TOOL = {"toolSpec": BASE_FIELDS | {"inputSchema": {"json": SCHEMA}}}


@pytest.mark.parametrize(
    "source",
    [
        [MCP_TOOL],
        MCP_TOOL,
        BEDROCK_TOOL,
        [BEDROCK_TOOL, {"cachePoint": {"type": "default"}}],
        {"tools": [BEDROCK_TOOL], "toolChoice": {"auto": {}}},
        {"modelId": "m", "messages": [], "toolConfig": {"tools": [BEDROCK_TOOL]}},
        {"tools": [MCP_TOOL], "server_info": {}},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP_TOOL]}},
        [{"type": "function", "function": BASE_FIELDS | {"parameters": SCHEMA, "strict": False}}],
        [{"type": "function", "parameters": SCHEMA} | BASE_FIELDS],
        {
            "model": "m",
            "messages": [],
            "tools": [BASE_FIELDS | {"input_schema": SCHEMA, "cache_control": {}}],
        },
        [
            BASE_FIELDS
            | {"required_parameters": [{"name": "city", "type": "STRING"}], "optional_parameters": []}
        ],
        [{"function_declarations": [BASE_FIELDS | {"parameters": SCHEMA}]}],
        {"functions": [BASE_FIELDS | {"parameters": json.dumps(SCHEMA)}]},
        {"tools": {"weather": {"description": "Forecast.", "input_schema": SCHEMA}}},
        [
            BASE_FIELDS
            | {"parameters": {"type": "dict", "properties": {"city": {"type": "String", "required": True}}}}
        ],
    ],
)
def test_every_format_parses_to_identical_tool(source, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(source))
    for tools in (rl.read_tools(source), rl.read_tools(tmp_path / "tools.json")):
        assert [(tool.name, tool.description, tool.input_schema) for tool in tools] == [
            ("weather", "Forecast.", SCHEMA)
        ]


@pytest.mark.parametrize("text", ["[]", "{}", '{"tools": []}', "tools:", "# nothing yet"])
def test_empty_list_yields_no_tools(text, tmp_path):
    (tmp_path / "tools").write_text(text)
    assert rl.read_tools(tmp_path / "tools") == []


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.yaml", "\n", "is empty"),
        ("t.py", "def weather(city): pass", "read from JSON or YAML"),
        ("t.yaml", "é: ü😀\npost: Post to #general.", "line 2: YAML drops the text from the '#'"),
    ],
)
def test_empty_unsupported_or_truncated_file_is_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(rl.InputError, match=message):
        rl.read_tools(tmp_path / name)


def test_schema_values_are_coerced_to_declared_type(lab):
    (tool,) = lab.load(
        text="""
- name: t #short
  parameters:
    days: {type: integer, enum: ["1", "2"], maximum: .inf, required: yes}
    word: {type: string, enum: [true, no, 1.10], writeOnly: on}  # A comment.
"""
    )
    assert tool.input_schema["required"] == ["days"]
    assert tool.parameters == {
        "days": {"type": "integer", "enum": [1, 2]},
        "word": {"type": "string", "enum": ["true", "no", "1.10"], "writeOnly": True},
    }


def test_description_map_accepts_reserved_names():
    names = ["name", "tools", "PDF&URL"]
    assert [tool.name for tool in rl.read_tools(dict.fromkeys(names, "Words."))] == names


@pytest.mark.parametrize(
    "schema", ["{city}", 3, {"type": "string"}, {"properties": {"a": {"type": "strng"}}}]
)
def test_invalid_schema_warns_and_other_tools_load(schema, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([{"name": "odd", "inputSchema": schema}, MCP_TOOL], indent=1))
    with pytest.warns(SourceWarning, match=r"t\.json, line 2: tool 'odd'"):
        assert [tool.name for tool in rl.read_tools(tmp_path / "t.json")] == ["weather"]


def test_duplicate_name_warns_and_keeps_first_tool():
    with pytest.warns(SourceWarning, match="two tools are named 'weather'"):
        assert [
            tool.description for tool in rl.read_tools([MCP_TOOL, MCP_TOOL | {"description": "Other."}])
        ] == ["Forecast."]


def test_read_only_annotation_does_not_change_settings():
    (tool,) = rl.read_tools([MCP_TOOL | {"annotations": {"readOnlyHint": True}}])
    assert (tool.annotations, tool.settings.read_only) == ({"readOnlyHint": True}, False)


def test_remote_spec_loads_without_executors_or_settings(tmp_path):
    spec = {"tools": [MCP_TOOL | {"approval": False, "executor": {"kind": "python", "function": "a:b"}}]}
    (tmp_path / "t.json").write_text(json.dumps(spec))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with pytest.warns(SourceWarning, match="executors and settings are ignored"):
            (tool,) = rl.read_tools(f"{url}/t.json")
        with pytest.raises(rl.InputError, match=r"/gone returned HTTP 404"):
            rl.read_tools(f"{url}/gone?key=secret")
        server.shutdown()
    assert (tool.input_schema, tool.executor, tool.settings.approval) == (SCHEMA, None, None)


def test_public_tool_lists_load_with_expected_counts(shared_directory):
    data = shared_directory / "data"
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        community_tools = [tool for path in data.glob("mcp-community/*.json") for tool in rl.read_tools(path)]
        assert len(rl.read_tools(data / "metatool/plugin_info.json")) == 388
        assert len(rl.read_tools(data / "bfcl/BFCL_v4_multiple.json")) > 120
    assert len(community_tools) == 145 - 13
    assert sum("homeassistant" in str(warning.message) for warning in recorded_warnings) == 13
    assert len(rl.read_tools(data / "metatool/plugin_des.json")) == 199
    github_definitions = json.loads((data / "mcp-github/tools.json").read_bytes())["tools"]
    tools = rl.read_tools(data / "mcp-github/tools.json")
    assert [tool.parameters for tool in tools] == [
        tool["inputSchema"].get("properties", {}) for tool in github_definitions
    ]


def test_provider_builtin_tool_is_skipped():
    with pytest.warns(SourceWarning, match="'nova_grounding' is a provider's built-in tool"):
        assert len(rl.read_tools([{"systemTool": {"name": "nova_grounding"}}, BEDROCK_TOOL])) == 1
