"""Exported specs and tool lists round-trip to the variant."""

import json
import re
import sys
from functools import partial
from importlib import import_module

import pytest
from pydantic import SecretStr

import reachlab as rl
from reachlab.cli.main import main
from reachlab.core.errors import InputError
from reachlab.executors.environment import Environment

SPEC = """
tools:
  - name: math.double
    description: Old.
    version: "1.10"
    examples: [Twice 4?]
    input_schema: {type: object, properties: {n: {type: integer}}}
    executor: {kind: python, function: "exported_math:double"}
    read_only: true
    timeout: 20
    rules: [n < 100]
    fallback: {value: null}
    confine: {n: data}
  - name: ping
    description: "no"
"""
OVERRIDES = {"math.double": {"description": "Double: 两倍\n'it'", "parameters": {"n": "1.10"}}}


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    (directory / "exported_math.py").write_text("def double(n: int):\n    'Old.'\n    return 2 * n\n")
    (directory / "tools.yaml").write_text(SPEC.replace("    confine: {n: data}\n", ""))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield directory
    sys.modules.pop("exported_math", None)


@pytest.mark.parametrize("path", ["project/new.yaml", "far/away/new.json"])
def test_exported_spec_round_trips_and_runs(lab, project, path):
    lab.load(project / "tools.yaml")
    variant = lab.variant("best", OVERRIDES)
    lab.export("best", path)
    with rl.Lab("other") as other_lab:
        other_lab.load(path)
        for old, new in zip(lab.tools(), other_lab.tools(), strict=True):
            assert new.model_dump(exclude={"root"}) == variant.apply_to_tool(old).model_dump(exclude={"root"})
        assert other_lab.call("math.double", {"n": 4}).value == 8
        assert other_lab.call("math.double", {"n": 400}).status == "denied"


def test_importable_function_is_exported_by_reference(lab, project, tmp_path):
    sys.path.insert(0, str(project))
    double = import_module("exported_math").double
    lab.tool(double)
    lab.tool(double, name="confined", confine={"n": "data"})
    lab.tool(partial(double, n=1), name="fixed")
    export = lab.export("base", "out/new.yaml")
    plain_tool, confined_tool, partial_tool = rl.read_tools("out/new.yaml")
    assert (plain_tool.executor["function"], plain_tool.directory) == ("exported_math:double", project)
    assert (confined_tool.directory / confined_tool.settings.confine["n"]).resolve() == tmp_path / "data"
    assert partial_tool.executor is None and "fixed has no executor" in repr(export)


def test_name_overrides_and_system_prompt_export_as_variant(lab, project):
    lab.load(project / "tools.yaml")
    variant = lab.variant("best", {"ping": {"name": "check_line"}}, system="Be brief.")
    with rl.Lab("other") as other_lab:
        other_lab.load(text=lab.export("best").text)
        assert other_lab.variant("best") == variant
    assert json.loads(lab.export("best", format="mcp").text)["tools"][1]["name"] == "check_line"
    assert "Be brief." in repr(lab.export("best", format="openai"))


def test_tool_lists_match_sdk_formats_and_omit_executors(lab, project):
    from mcp.types import ListToolsResult

    lab.load(project / "tools.yaml")
    variant = lab.variant("best", OVERRIDES)
    mcp, openai = (
        lab.export("best", f"{format_name}.json", format_name) for format_name in ("mcp", "openai")
    )
    assert len(ListToolsResult.model_validate_json(mcp.text).tools) == 2
    assert json.loads(openai.text)[0]["function"]["name"] == "math_double"
    assert "math.double as math_double" in repr(openai)
    for export in (mcp, openai):
        reloaded_tool, expected_tool = rl.read_tools(export.path)[0], variant.apply_to_tool(lab.tools()[0])
        assert (reloaded_tool.description, reloaded_tool.input_schema) == (
            expected_tool.description,
            expected_tool.input_schema,
        )
        assert "exported_math" not in export.text


@pytest.mark.parametrize(
    "arguments",
    [
        ["https://me:hunter22@example.com/x"],
        ["https://example.com/x?api_key=hunter22&b=1"],
        ["-H", "Authorization: Bearer hunter22"],
        ["--token", "hunter22"],
        ["--password=hunter22"],
        ["from-the-environment"],
    ],
)
def test_secrets_are_redacted_from_export(lab, monkeypatch, arguments):
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    lab.tool(name="t", executor={"kind": "shell", "command": ["echo", *arguments]}, isolation="process")
    export = lab.export()
    assert "hunter22" not in export.text and "from-the-environment" not in export.text
    assert "[secret]" in export.text and "[secret]" in export.notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "http", "url": "https://example.com", "headers": {"Authorization": "Bearer hunter22"}},
        {"kind": "http", "url": "https://example.com", "headers": {"X-Api-Key": "hunter22"}},
        {"kind": "http", "url": "https://example.com", "cookies": {"session": "hunter22"}},
        {"kind": "http", "url": "https://example.com", "query": {"apikey": "hunter22"}},
        {"kind": "mcp", "command": "serve", "args": ["postgres://me:hunter22@localhost/db"]},
        {"kind": "mcp", "command": "serve", "env": {"ANYTHING": SecretStr("hunter22")}},
    ],
)
def test_credential_is_replaced_by_environment_variable(lab, monkeypatch, options):
    lab.tool(name="t", executor=options)
    export = lab.export()
    assert "hunter22" not in repr(export)
    monkeypatch.setenv(re.search(r"Set (\w+)", export.notes[0])[1], "hunter22")
    executor = lab.load(text=export.text)[0].executor
    restored = Environment().expand_variables(json.dumps(executor))
    assert restored == json.dumps(options, default=SecretStr.get_secret_value)
    assert (lab.export().text, lab.export().notes) == (export.text, [])


def test_non_secret_arguments_are_not_redacted(lab):
    command = ["sort", "--key={n}", "--token", "{n}", "max_tokens=5"]
    lab.tool(
        name="t",
        input_schema={"properties": {"n": {"type": "string"}}, "required": ["n"]},
        executor={"kind": "shell", "command": command},
        isolation="process",
    )
    assert (
        rl.read_tools(json.loads(lab.export("base", lab.folder / "a.json").text))[0].executor["command"]
        == command
    )


def test_invalid_export_leaves_source_file_unchanged(lab, project):
    with pytest.raises(InputError, match="no tools"):
        lab.export()
    lab.load(project / "tools.yaml")
    original_text = (project / "tools.yaml").read_text()
    for arguments, message in [
        (("base", project / "tools.yaml"), "Export a patch"),
        (("base", "a.txt"), "give a format"),
        (("base", None, "opnai"), "Did you mean 'openai'"),
        (("base", project / "tools.yaml" / "a.json"), "cannot be written"),
    ]:
        with pytest.raises(InputError, match=message):
            lab.export(*arguments)
    assert (project / "tools.yaml").read_text() == original_text


def test_command_writes_json_to_stdout_and_notes_to_stderr(project, capsys):
    main(["load", str(project / "tools.yaml")])
    capsys.readouterr()
    assert main(["export", "base", "--format", "openai"]) == 0
    output = capsys.readouterr()
    assert len(json.loads(output.out)) == 2 and "math_double" in output.err
