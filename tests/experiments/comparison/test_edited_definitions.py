"""An edited copy of the tools is sent and exported exactly, and never changes what runs."""

import copy
import json
import runpy
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

import reachlab as rl
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_tool_call,
    get_tool_descriptions,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*its tool set differs from the baseline")

SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"type": "string", "description": "The unit.", "enum": ["km", "mi"]},
        "start": {"$ref": "#/$defs/Point"},
        "login": {"type": "object", "properties": {"password": {"type": "string", "description": "Old."}}},
    },
    "required": ["unit"],
    "$defs": {"Point": {"type": "array", "items": {"type": "number"}, "description": "A point."}},
}
TOOLS = [
    {"name": "route", "description": "Plan a route.", "inputSchema": SCHEMA},
    {"name": "ping", "description": "Ping.", "inputSchema": {"type": "object", "properties": {}}},
]
ADDED_TOOL = {
    "name": "trace",
    "description": "Trace.",
    "inputSchema": {"type": "object", "properties": {"n": {}}},
}
CHAT_MODEL = rl.Model("openai:m", api="chat")
CASES = [{"query": f"Route number {index}", "expected": "route"} for index in range(40)]


def get_fields(tools):
    return tools[0]["inputSchema"]["properties"]


DEFINITION_EDITS = {
    "nested": lambda tools: get_fields(tools)["login"]["properties"]["password"].update(
        description="New: #1"
    ),
    "enum": lambda tools: get_fields(tools)["unit"]["enum"].append("no"),
    "type": lambda tools: get_fields(tools)["unit"].update(type=["string", "null"]),
    "new_parameter": lambda tools: get_fields(tools).update(days={"type": "integer", "default": 1}),
    "first_parameter": lambda tools: tools[1]["inputSchema"]["properties"].update(host={"type": "string"}),
    "removed_parameter": lambda tools: get_fields(tools).pop("login"),
    "required": lambda tools: tools[0]["inputSchema"].pop("required"),
    "definition": lambda tools: tools[0]["inputSchema"]["$defs"]["Point"].update(minItems=2),
    "key_order": lambda tools: get_fields(tools).update(unit=get_fields(tools).pop("unit")),
    "parameter_description": lambda tools: get_fields(tools)["unit"].update(description="New."),
    "deleted_parameter_description": lambda tools: get_fields(tools)["unit"].pop("description"),
    "deleted_description": lambda tools: tools[0].pop("description"),
    "description_and_schema": lambda tools: tools[0].update(
        description="New.", inputSchema=ADDED_TOOL["inputSchema"]
    ),
}
EDITS = DEFINITION_EDITS | {
    "added_tool": lambda tools: tools.insert(0, ADDED_TOOL),
    "appended_tool": lambda tools: tools.append(ADDED_TOOL),
    "removed_tool": lambda tools: tools.pop(),
    "tool_order": lambda tools: tools.reverse(),
}


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def apply_edit(name):
    EDITS[name](tools := copy.deepcopy(TOOLS))
    return tools


def serialize_tools(tools):
    """Definitions in any of the formats, as text in which key order counts."""
    keys = {"inputSchema": "parameters", "input_schema": "parameters"}
    definitions = [
        {keys.get(key, key): value for key, value in tool.get("function", tool).items()} for tool in tools
    ]
    for definition in definitions:
        definition.setdefault("parameters", {"type": "object", "properties": {}})
    return json.dumps(definitions)


@pytest.mark.parametrize("edit", EDITS)
def test_edit_is_sent_and_exported_exactly(lab, edit):
    lab.load(TOOLS)
    variant, expected = lab.wording(tools := apply_edit(edit)), serialize_tools(tools)
    with FakeOpenAIServer(build_tool_call("route")) as server:
        model = server.create_model()
        assert serialize_tools(lab.request("Hello", variant, model)["tools"]) == expected
        assert lab.estimate(CASES[:1], [variant], model).trials == 2
        comparison = lab.compare(CASES[:1], [variant], model, orders=1)
    assert {serialize_tools(body["tools"]) for body in server.requests} == {serialize_tools(TOOLS), expected}
    assert "edited" in comparison._repr_html_()
    assert serialize_tools(json.loads(lab.export(variant, format="openai").text)) == expected
    assert serialize_tools(json.loads(lab.export(variant, format="mcp").text)["tools"]) == expected
    assert serialize_tools(yaml.safe_load(lab.export(variant).text)["tools"]) == expected


@pytest.mark.parametrize("method", ["explore", "confirm"])
@pytest.mark.parametrize("edit", ["enum", "key_order", "added_tool", "removed_tool"])
def test_edit_reaches_explore_and_confirm(lab, method, edit):
    lab.load(TOOLS)
    with FakeOpenAIServer(build_tool_call("route")) as server:
        getattr(lab, method)(CASES, lab.wording(apply_edit(edit)), model=server.create_model(), orders=1)
    assert {serialize_tools(body["tools"]) for body in server.requests} == {
        serialize_tools(TOOLS),
        serialize_tools(apply_edit(edit)),
    }


@pytest.mark.parametrize("edit", ["enum", "key_order", "added_tool", "removed_tool", "tool_order"])
def test_copies_with_equal_descriptions_are_different_variants(lab, edit):
    lab.load(TOOLS)
    with pytest.raises(rl.InputError, match="Two different variants"):
        lab.estimate(CASES, [lab.wording(TOOLS), lab.wording(apply_edit(edit))], "openai:m")


def test_two_copies_may_add_one_name_with_different_schemas(lab):
    lab.load(TOOLS)
    copies = [[*TOOLS, ADDED_TOOL], [*TOOLS, ADDED_TOOL | {"inputSchema": SCHEMA}]]
    with FakeOpenAIServer(build_tool_call("route")) as server:
        variants = [lab.wording(tools, f"copy {index}") for index, tools in enumerate(copies)]
        lab.compare(CASES[:1], variants, server.create_model(), orders=1)
    assert {serialize_tools(body["tools"]) for body in server.requests} == set(
        map(serialize_tools, [TOOLS, *copies])
    )


@pytest.mark.filterwarnings("ignore:.*The tool is skipped")
@pytest.mark.parametrize("schema", [{"properties": {"x": {"type": "text"}}}, {"$ref": "#/$defs/Deleted"}])
@pytest.mark.parametrize("name", ["route", "new"])
def test_invalid_edited_schema_is_an_error(lab, name, schema):
    lab.load(TOOLS)
    with pytest.raises(rl.InputError, match=f"'{name}'.*not JSON Schema"):
        lab.wording([TOOLS[1], {"name": name, "inputSchema": schema}])
    with pytest.raises(rl.InputError, match=r"'route'.*not JSON Schema"):
        lab.variant("typed", {"route": {"input_schema": schema}})


@pytest.mark.filterwarnings("ignore:.*The tool is skipped")
def test_tool_that_was_invalid_before_the_edit_is_no_error(lab):
    invalid = {"name": "bad", "inputSchema": {"properties": {"x": {"type": "text"}}}}
    Path("tools.json").write_text(json.dumps([*TOOLS, invalid]))
    lab.load("tools.json")
    assert not lab.wording("tools.json").tools


def test_schema_variant_is_stored_with_its_key_order(lab):
    lab.load(TOOLS)
    schemas = [SCHEMA, apply_edit("key_order")[0]["inputSchema"]]
    for schema in schemas:
        lab.variant("typed", {"route": {"input_schema": schema}})
    stored = [revision.variant.tools["route"].input_schema for revision in lab.history("typed")]
    assert json.dumps(stored) == json.dumps(schemas)
    lab.load_variant("short", text="route: {input_schema: {unit: str}, parameters: {unit: The unit.}}")
    presented_schema = lab.request("Hello", "short", CHAT_MODEL)["tools"][0]["function"]["parameters"]
    assert presented_schema["properties"] == {"unit": {"type": "string", "description": "The unit."}}


FILE_SERIALIZERS = {
    "block.yaml": lambda tools: "# Kept.\n" + yaml.safe_dump({"tools": tools}, sort_keys=False),
    "crlf.yaml": lambda tools: FILE_SERIALIZERS["block.yaml"](tools).replace("\n", "  # Kept.\r\n"),
    "indented.json": lambda tools: json.dumps(tools, indent=2),
    "compact.json": json.dumps,
}


@pytest.mark.parametrize("file_name", FILE_SERIALIZERS)
@pytest.mark.parametrize("edit", [*DEFINITION_EDITS, "appended_tool", "removed_tool"])
def test_patch_reproduces_the_edit(lab, program, file_name, edit):
    (path := Path(file_name)).write_bytes(FILE_SERIALIZERS[file_name](TOOLS).encode())
    lab.load(path)
    assert not lab.export(lab.wording(apply_edit(edit)), "edit.patch").unpatched
    subprocess.run([program("git"), "apply", "edit.patch"], check=True, capture_output=True)
    patched = yaml.safe_load(text := path.read_bytes().decode())
    assert serialize_tools(patched["tools"] if path.suffix == ".yaml" else patched) == serialize_tools(
        apply_edit(edit)
    )
    if file_name == "crlf.yaml":
        assert text.count("\n") == text.count("\r\n")
        assert edit == "removed_tool" or "name: ping  # Kept." in text
        assert edit == "description_and_schema" or "type: array  # Kept." in text


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copy_is_stored_whole(lab, edit):
    lab.load(TOOLS)
    lab.variant("stored", lab.wording(tools := apply_edit(edit)))
    assert serialize_tools(lab.request("Hello", "stored", CHAT_MODEL)["tools"]) == serialize_tools(tools)


def test_function_patch_supports_descriptions_but_not_schemas(lab):
    Path("tools.py").write_text('@lab.tool\ndef route(unit: str):\n    """Plan a route."""\n')
    runpy.run_path(str(Path("tools.py").resolve()), {"lab": lab})
    tools = json.loads(lab.export(format="mcp").text)["tools"]
    get_fields(tools)["unit"]["description"] = "The unit."
    assert "unit: The unit." in lab.export(lab.wording(tools), format="patch").text
    get_fields(tools)["unit"]["enum"] = ["km"]
    with pytest.raises(rl.InputError, match=r"schema of route.*signature"):
        lab.export(lab.wording(tools), format="patch")


def test_run_and_serve_show_the_schema_but_validate_against_the_registered_one(lab):
    executed = []
    lab.tool(lambda unit: executed.append(unit), name="route", input_schema=SCHEMA, read_only=True)
    variant = lab.wording(apply_edit("enum")[:1])
    with FakeOpenAIServer(
        build_tool_call("route", unit="no"), build_tool_call("route", unit="km"), build_answer("Done.")
    ) as server:
        run = lab.run("Hello", server.create_model(), variant=variant)
    assert server.requests[0]["tools"][0]["function"]["parameters"]["properties"]["unit"]["enum"][-1] == "no"
    assert get_tool_descriptions(server.requests[0]) == {"route": "Plan a route."}
    assert executed == ["km"] and lab.trace(run.id).answer == "Done."
    lab.grant("route", "guest")
    headers = {"Authorization": f"Bearer {lab.token('guest')}"}
    with lab.serve(variant=variant, port=0) as service:
        assert '"no"' in httpx.get(f"{service.url}/v1/tools", headers=headers).text
        response = httpx.post(f"{service.url}/v1/tools/route", json={"unit": "no"}, headers=headers)
    assert response.json()["status"] == "invalid" and executed == ["km"]


@pytest.mark.parametrize(
    ("properties", "cause"),
    [({"limit": {"default": 1}}, "default 1, but runs with 100"), ({"dry_run": {}}, "lacks 'dry_run'")],
)
def test_misleading_schema_is_not_run_or_served(lab, properties, cause):
    lab.load([{"name": "delete", "inputSchema": {"properties": {"limit": {"default": 100}}}}])
    lab.variant("typed", {"delete": {"input_schema": {"properties": properties}}})
    with pytest.raises(rl.InputError, match=cause):
        lab.run("Hello", "openai:m", variant="typed")
    with pytest.raises(rl.InputError, match=cause):
        lab.serve(variant="typed", port=0)
