"""After `git apply`, the source files parse to the variant and are otherwise unchanged."""

import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reachlab as rl

YAML_SOURCE = """\
# 我的工具
tools:
  - name: a  # first
    description: 'Old a.'  # stays
    input_schema:
      type: object
      properties:
        x: {type: string}
        y:
          type: object
          properties:
            z:
              description: Old z.
  - name: b
    description: >-  # folded
      Old
      b.

  - name: c
    input_schema: {properties: {x: {}}}
variants:
  kept: {a: Old a.}"""
OVERRIDES = {
    "a": {"description": "It's new.", "parameters": {"x": "An x, or two", "y": "no", "y.z": "New z."}},
    "b": "New b.",
    "c": {"description": "New c.", "parameters": {"x": "X"}},
}
PATCHED_YAML = """\
# 我的工具
tools:
  - name: a  # first
    description: 'It''s new.'  # stays
    input_schema:
      type: object
      properties:
        x: {type: string, description: "An x, or two"}
        y:
          type: object
          description: "no"
          properties:
            z:
              description: New z.
  - name: b
    description: >-  # folded
      New b.

  - name: c
    description: New c.
    input_schema: {properties: {x: {description: X}}}
variants:
  kept: {a: Old a.}"""
PYTHON_SOURCE = '''\
from typing import Annotated

def google(x: str, y: int = 1):  # 注释
    """Old.

    Args:
        x (str): Old x,
            on two lines.

    Returns:
        A thing.
    """
    return x

def numpy(x, y):
    """
    Old.

    Parameters
    ----------
    x : str
        Old x.
    """

def sphinx(x, y):
    r\'\'\'Old.

    :param x: Old x.
    :type x: str
    :returns: A thing.
    \'\'\'

def bare(x, y):
    return x

def noted(x: Annotated[str, "Old x."], y):
    "Old."

lab.tool(google), lab.tool(numpy), lab.tool(sphinx), lab.tool(bare), lab.tool(noted)

@lab.tool(description='Old.')
def overridden(x, y):
    """For people."""
'''


@pytest.fixture
def apply_patch(tmp_path, monkeypatch, program):
    """Return a function that exports a patch and runs the `git apply` command from its summary."""
    program("git")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def apply_patch(lab, variant):
        export = lab.export(variant, "fix.patch")
        if export.path:
            subprocess.run(
                shlex.split(export.summary.partition("with: ")[2]), check=True, capture_output=True
            )
        return export

    return apply_patch


def write_file(name, text):
    Path(name).write_bytes(text.encode())
    return Path(name)


def summarize_tools(tools):
    return [(tool.name, tool.description, tool.input_schema) for tool in tools]


def register_script_tools(lab, path):
    runpy.run_path(str(path.resolve()), {"lab": lab})
    return lab.tools()


@pytest.mark.parametrize(
    ("name", "transform_text"),
    [
        ("tools.yaml", str),
        ("my tools.yaml", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("../outside.yml", lambda text: text + "\n"),
    ],
)
def test_yaml_patch_preserves_comments_quotes_and_line_endings(lab, apply_patch, name, transform_text):
    lab.load(path := write_file(name, transform_text(YAML_SOURCE)))
    assert not apply_patch(lab, lab.variant("best", OVERRIDES)).unpatched
    assert path.read_bytes().decode() == transform_text(PATCHED_YAML)
    assert "already match best" in repr(apply_patch(lab, "best"))


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "Old 😀", "b": null}',
        '{"result": {"tools": [{"name":"b"},'
        '{"name":"a","description":"\\ud83d\\ude00\\/","inputSchema":{}}]}}',
        '[\n\t{\n\t\t"type": "function",'
        '\n\t\t"function": {\n\t\t\t"name": "a"\n\t\t}\n\t},\n\t{"name": "b"}\n]\n',
    ],
)
def test_json_tool_list_is_patched(lab, apply_patch, text):
    lab.load(path := write_file("tools.json", text))
    variant = lab.variant("best", {"a": 'A "新" \\ text', "b": "Two\nlines"})
    assert not apply_patch(lab, variant).unpatched
    assert summarize_tools(rl.read_tools(path)) == summarize_tools(map(variant.apply_to_tool, lab.tools()))


def test_bedrock_request_is_patched(lab, apply_patch):
    tool = '{"toolSpec": {"name": "a", "inputSchema": {"json": {"properties": {"x": {"type": "string"}}}}}}'
    lab.load(path := write_file("request.json", f'{{"toolConfig": {{"tools": [{tool}]}}}}'))
    variant = lab.variant("best", {"a": {"description": "New.", "parameters": {"x": "An x."}}})
    assert not apply_patch(lab, variant).unpatched
    assert summarize_tools(rl.read_tools(path)) == summarize_tools(map(variant.apply_to_tool, lab.tools()))


def test_openapi_operation_is_patched(lab, apply_patch):
    operation = "{operationId: ping, summary: Old., parameters: [{name: host, in: query, schema: {}}]}"
    text = f"openapi: 3.1.0\nservers: [url: 'https://example.com']\npaths:\n  /ping:\n    get: {operation}\n"
    lab.load(path := write_file("api.yaml", text))
    variant = lab.variant(
        "best", {"ping": {"description": "New. And more.", "parameters": {"host": "Where."}}}
    )
    assert not apply_patch(lab, variant).unpatched
    assert summarize_tools(rl.read_tools(path)) == summarize_tools(map(variant.apply_to_tool, lab.tools()))


def test_aliased_yaml_value_is_not_patched(lab, apply_patch):
    lab.load(path := write_file("t.yaml", "tools:\n  a: &same Old.\n  b: *same\n  c: Old.\n"))
    export = apply_patch(lab, lab.variant("best", {"b": "New b.", "c": "New c."}))
    assert [tool.description for tool in rl.read_tools(path)] == ["Old.", "Old.", "New c."]
    assert "anchor" in repr(export) and "New b." in repr(export)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_docstring_style_is_patched(lab, apply_patch, newline):
    tools = register_script_tools(lab, path := write_file("tools.py", PYTHON_SOURCE.replace("\n", newline)))
    parameters = {"x": "New x, it's long. " * 9 + "End.", "y": "New y."}
    overrides = {
        tool.name: {
            "description": tool.description.replace("Old.", 'New \\d "新"') or "New.",
            "parameters": parameters,
        }
        for tool in tools
    }
    export = apply_patch(lab, variant := lab.variant("best", overrides))
    assert (export.unpatched, export.notes) == ([], [])
    assert summarize_tools(register_script_tools(lab, path)) == summarize_tools(
        map(variant.apply_to_tool, tools)
    )
    for expected_text in (
        "# 注释",
        "x (str): New x",
        "    Returns:\n        A thing.",
        ":type x: str",
        "For people.",
    ):
        assert expected_text in path.read_text("utf-8")
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(newline.encode())


def test_removed_docstring_sections_become_comments(lab, apply_patch):
    register_script_tools(lab, path := write_file("tools.py", PYTHON_SOURCE))
    export = apply_patch(lab, lab.variant("best", {"google": "New."}))
    google_tool = register_script_tools(lab, path)[0]
    assert (google_tool.description, google_tool.parameters["x"]["description"]) == (
        "New.",
        "Old x, on two lines.",
    )
    assert '    """\n    # Returns:\n    #     A thing.\n    return x' in path.read_text("utf-8")
    assert "became comments" in repr(export)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.text("ab 新\"'\\\n#:-{>\t\x85", min_size=1, max_size=12).map(str.strip).filter(bool))
def test_arbitrary_text_round_trips_or_is_listed_as_unpatched(lab, apply_patch, text):
    tools = [
        *lab.load(write_file("t.yaml", YAML_SOURCE)),
        *register_script_tools(lab, write_file("t.py", PYTHON_SOURCE))[3:],
    ]
    overrides = {"description": text, "parameters": {"x": text}}
    export = apply_patch(
        lab, lab.variant("any", {tool.name: text if tool.name == "b" else overrides for tool in tools})
    )
    unpatched_fields = {(item.tool, item.part) for item in export.unpatched}
    assert not {name for name, _ in unpatched_fields} & {"a", "b", "c"}
    for old, new in zip(
        tools, [*rl.read_tools("t.yaml"), *register_script_tools(lab, Path("t.py"))[3:]], strict=True
    ):
        assert new.description == (old.description if (old.name, "description") in unpatched_fields else text)
        if old.name != "b" and (old.name, "parameter x") not in unpatched_fields:
            assert new.parameters["x"]["description"] == text


def test_unpatchable_changes_are_listed_with_reasons(lab, apply_patch):
    exec(compile("@lab.tool\ndef cell(): 'Old.'", "<cell>", "exec"), {"lab": lab})
    lab.load({"live": "Old."})
    register_script_tools(lab, write_file("t.py", "def f(): 'Old.'\nlab.tool(f), lab.tool(f, name='g')"))
    overrides = {"cell": "<b>New</b>", "live": {"name": "shown", "description": "New."}, "g": "New."}
    export = apply_patch(lab, lab.variant("best", overrides, system="Be brief."))
    assert (export.path, export.text, len(export.unpatched)) == (None, "", 5)
    for expected_text in ("notebook cell", "<b>New</b>", "a server", "shown", "same docstring", "Be brief."):
        assert expected_text in repr(export)
    assert "<b>New" not in export._repr_html_()


def test_secret_in_diff_context_is_redacted_from_display(lab, apply_patch, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "very-secret-value")
    lab.load(write_file("t.yaml", "# very-secret-value\na: Old.\n"))
    export = apply_patch(lab, lab.variant("best", {"a": "New."}))
    assert "very-secret-value" not in repr(export) + export._repr_html_() + str(export.to_dict())
    assert "do not share" in repr(export)


def test_every_description_of_github_tool_list_is_patched(lab, apply_patch, shared_directory):
    lab.load(
        path := write_file("tools.json", (shared_directory / "data/mcp-github/tools.json").read_text("utf-8"))
    )
    overrides = {
        tool.name: {"description": "New.", "parameters": dict.fromkeys(tool.parameters, "P.")}
        for tool in lab.tools()
    }
    variant = lab.variant("best", overrides)
    assert not apply_patch(lab, variant).unpatched
    assert summarize_tools(rl.read_tools(path)) == summarize_tools(map(variant.apply_to_tool, lab.tools()))
