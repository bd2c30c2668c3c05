"""A variant that changes the tool set: where it is defined, stored and exported, and where it is refused."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_tool_call,
    get_tool_descriptions,
)
from tests.support.star_tools import MERGE, SET_STAR, TOOLS

pytestmark = pytest.mark.filterwarnings("ignore:.*its tool set differs from the baseline")
CASES = [{"query": f"Star number {index}", "expected": "star"} for index in range(40)]


@pytest.fixture(autouse=True)
def _write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("edited.json").write_text(json.dumps([TOOLS[2], SET_STAR]))
    Path("merged.yaml").write_text(yaml.safe_dump(MERGE, sort_keys=False))


@pytest.fixture
def run_command(capsys):
    def run_line(line, status=0):
        assert main(line.split()) == status
        return "".join(capsys.readouterr())

    run_line("load tools.json")
    return run_line


def list_exported_names(lab, variant):
    return [tool["name"] for tool in json.loads(lab.export(variant, format="mcp").text)["tools"]]


def test_python_spec_document_and_edited_copy_give_one_variant(lab):
    lab.load(text=yaml.safe_dump({"tools": TOOLS, "variants": {"spec": MERGE}}, sort_keys=False))
    lab.load_variant("document", "merged.yaml")
    lab.variant("copy", lab.wording("edited.json"), label_map=MERGE["label_map"])
    expected = lab.variant("python", **MERGE).serialize_changes()
    assert [lab.variant(name).serialize_changes() for name in ("spec", "document", "copy")] == [expected] * 3
    assert list_exported_names(lab, lab.load_variant("list", "edited.json")) == ["issue_write", "set_star"]


def test_history_and_revert_keep_the_tool_set(lab):
    lab.load(TOOLS)
    merged = lab.variant("v", **MERGE)
    lab.variant("v", remove_tools=["unstar"], tool_order=["issue_write"])
    assert list_exported_names(lab, "v") == ["issue_write", "star"]
    with rl.Lab(lab.folder) as reopened_lab:
        assert reopened_lab.history("v")[0].variant == merged == reopened_lab.revert("v", 1)
    assert list_exported_names(lab, "v") == ["issue_write", "set_star"]


def test_added_function_keeps_only_its_definition(lab):
    def set_star(repo: str, starred: bool = True):
        """Star or unstar a repository."""

    lab.load(TOOLS)
    (tool,) = lab.variant("v", add_tools=[set_star]).add_tools
    assert (list(tool.parameters), tool.function) == (["repo", "starred"], None)


def test_misspelled_section_is_reported_with_its_line(lab):
    with pytest.raises(rl.InputError, match=r"line 2.*Did you mean 'remove_tools'"):
        lab.load_variant("v", text="star: New.\nremove_tool: [unstar]")


def test_command_builds_a_variant_in_steps(run_command):
    Path("added.json").write_text(json.dumps([SET_STAR]))
    run_command("variant v --add-tools added.json --remove-tools star,unstar --label-map star=set_star")
    output = run_command("variant v --label-map unstar=set_star --rename-parameter issue_write.title=name")
    assert "adds set_star and removes star, unstar; maps 2 labels" in output
    revisions = [row["revision"] for row in json.loads(run_command("history v --json"))["changes"]]
    assert revisions == [1] * 4 + [2] * 2
    listing = run_command("tools --variant v")
    assert "set_star" in listing and "name?" in listing and "Call unstar" not in listing
    assert "label_map entry 'star'" in run_command("variant v --label-map star=missing", 2)
    assert "maps 2 labels" in run_command(
        "variant w --wording edited.json --label-map star=set_star,unstar=set_star"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "confirm cases.json merged.yaml",
        "confirm cases.json edited.json",
        "confirm cases.json --wording edited.json --label-map star=set_star",
        "explore cases.json edited.json",
        "compare cases.json edited.json",
    ],
)
def test_command_takes_a_file_as_a_variant(run_command, monkeypatch, arguments):
    Path("cases.json").write_text(json.dumps(CASES))
    with FakeOpenAIServer(build_tool_call("star")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run_command(f"{arguments} --model openai:m --orders 1")
    assert list(get_tool_descriptions(server.requests[-1])) == ["issue_write", "set_star"]


def test_methods_take_a_path_as_a_variant(lab):
    lab.load(TOOLS)
    assert list_exported_names(lab, Path("edited.json")) == ["issue_write", "set_star"]
    assert "set_star" in repr(lab.lint("edited.json", strict=True))
    workbench = lab.workbench(CASES, "openai:m", variant="merged.yaml")
    workbench.edit_descriptions({"set_star": "New."})
    workbench.save_draft("kept")
    assert json.loads(lab.export("kept", format="mcp").text)["tools"][1]["description"] == "New."
    with pytest.raises(rl.InputError, match=r"Did you mean 'edited\.json'"):
        lab.export("editted.json")
    Path("short.yaml").write_text("star: New.")
    with pytest.raises(rl.InputError, match="overrides or a whole tool list"):
        lab.export("short.yaml")


def wrap_for_openai(tool):
    fields = {"name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"]}
    return {"type": "function", "function": fields}


def key_by_name(tools):
    return {tool["name"]: {key: tool[key] for key in ("description", "inputSchema")} for tool in tools}


SERIALIZERS = {
    "mcp.json": lambda tools: json.dumps({"tools": tools}, indent=2),
    "openai.json": lambda tools: json.dumps(list(map(wrap_for_openai, tools))),
    "keyed.json": lambda tools: json.dumps(key_by_name(tools), indent=2),
    "list.yaml": lambda tools: yaml.safe_dump({"tools": tools}, sort_keys=False),
    "keyed.yaml": lambda tools: "# Kept.\n" + yaml.safe_dump({"tools": key_by_name(tools)}, sort_keys=False),
}


@pytest.mark.parametrize("file_name", SERIALIZERS)
def test_patch_merges_tools_in_the_format_of_the_file(lab, program, file_name):
    (path := Path(file_name)).write_text(SERIALIZERS[file_name](TOOLS))
    lab.load(path)
    export = lab.export(lab.variant("merged", **MERGE), "merge.patch")
    subprocess.run([program("git"), "apply", "merge.patch"], check=True, capture_output=True)
    assert path.read_text() == SERIALIZERS[file_name]([TOOLS[2], SET_STAR])
    assert export.notes == [
        "To use the cases with the exported tools, relabel star as set_star, unstar as set_star."
    ]


def test_patched_spec_still_loads(lab, program):
    variants = {"merged": MERGE, "other": {"issue_write": "New."}}
    (path := Path("spec.yaml")).write_text(yaml.safe_dump({"tools": TOOLS, "variants": variants}))
    lab.load(path)
    with pytest.raises(rl.InputError, match=r"spec\.yaml would no longer load: variant 'other'"):
        lab.export(lab.variant("v", remove_tools=["issue_write"]), format="patch")
    lab.export("merged", "merge.patch")
    subprocess.run([program("git"), "apply", "merge.patch"], check=True, capture_output=True)
    loaded = lab.load(path)
    assert ([tool.name for tool in loaded], loaded.variants) == (["issue_write", "set_star"], ["other"])


def test_patch_does_not_remove_a_function(lab):
    lab.tool(lambda: None, name="ping")
    with pytest.raises(rl.InputError, match="removes ping, and a patch neither writes nor deletes"):
        lab.export(lab.variant("v", remove_tools=["ping"]), format="patch")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"add_tools": [SET_STAR]}, "adds set_star, which no registered executor implements"),
        ({"tools": {"send": {"rename_parameters": {"count": "n"}}}}, "renames 'count' to 'n'"),
        ({"tools": {"send": {"input_schema": {"count": "int", "cc": "str"}}}}, "lacks 'cc', so a call"),
        ({"tools": {"send": {"input_schema": {}}}}, "omits 'count', which the executor requires"),
        ({"tools": {"send": {"input_schema": {"count": "str"}}}}, "type string, but the executor requires"),
    ],
)
def test_unreachable_calls_are_refused_by_run_and_serve(lab, fields, cause):
    @lab.tool
    def send(count: int):
        """Send."""

    lab.variant("v", **fields)
    with pytest.raises(rl.InputError, match=cause):
        lab.run("Hello", "openai:m", variant="v")
    with pytest.raises(rl.InputError, match=cause):
        lab.serve(variant="v", port=0)


def test_subset_is_run_and_served_from_a_file(lab):
    for tool in TOOLS:
        lab.tool(lambda **_: "Done.", name=tool["name"], input_schema=tool["inputSchema"], read_only=True)
        lab.grant(tool["name"], "guest")
    Path("subset.json").write_text(json.dumps([TOOLS[2], TOOLS[0]]))
    with FakeOpenAIServer(build_tool_call("star", repo="a"), build_answer("Starred.")) as server:
        run = lab.run("Hello", server.create_model(), variant="subset.json")
    assert list(get_tool_descriptions(server.requests[0])) == ["issue_write", "star"]
    assert lab.trace(run.id).answer == "Starred."
    headers = {"Authorization": f"Bearer {lab.token('guest')}"}
    with lab.serve(variant="subset.json", port=0) as service:
        listing = httpx.get(f"{service.url}/v1/tools", headers=headers).text
    assert "unstar" not in listing and listing.index("issue_write") < listing.index('"star"')
