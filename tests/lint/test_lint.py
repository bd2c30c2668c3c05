"""Lint reports vague descriptions and no findings for precise ones."""

import json
from pathlib import Path

import pytest

import reachlab as rl
from reachlab.cli.main import main
from reachlab.lint.similar_tools import find_similar_tools

LOOKALIKES_SPEC = Path(__file__).parents[2] / "tool_specs" / "lookalikes.yaml"
SENTENCES = {
    "en": {
        "opening": "Currency exchange service.",
        "takes": "It takes two ISO codes.",
        "returns": "It returns a number.",
        "when": "Use it when a price is in foreign money.",
        "limits": "It cannot see the past.",
    },
    "zh": {
        "opening": "货币汇率换算服务。",
        "takes": "输入两个货币代码。",
        "returns": "返回一个数字。",
        "when": "当用户问外币价格时使用。",
        "limits": "不支持历史汇率。",
    },
}


def list_check_names(report, tool=None):
    return [finding.check for finding in report if tool in (None, finding.tool)]


def lint_single_tool(lab, description="Convert money between currencies.", **properties):
    lab.load([{"name": "t", "description": description, "input_schema": {"properties": properties}}])
    return lab.lint()


def test_only_vague_descriptions_are_reported(lab):
    lab.load(LOOKALIKES_SPEC)
    base_report = lab.lint()
    assert all("vague" in list_check_names(base_report, tool.name) for tool in lab.tools())
    assert {"lookalike", "returns"} <= set(list_check_names(base_report, "search_docs"))
    assert set(list_check_names(lab.lint("precise"))) == {"parameters"}


@pytest.mark.parametrize("language", SENTENCES)
@pytest.mark.parametrize("omitted_topic", [None, "takes", "returns", "when", "limits"])
def test_strict_mode_reports_exactly_the_missing_topic(lab, language, omitted_topic):
    lint_single_tool(
        lab, " ".join(text for topic, text in SENTENCES[language].items() if topic != omitted_topic), q={}
    )
    assert list_check_names(lab.lint(strict=True)) == [*filter(None, [omitted_topic]), "parameters"]
    assert list_check_names(lab.lint()) == ["parameters"]


def test_vague_and_similar_chinese_descriptions_are_reported(lab):
    lab.load({"a": "查询信息。", "b": "获取相关数据", "c": "查询一个城市未来七天的天气预报。", "d": ""})
    report = lab.lint()
    assert "vague" in list_check_names(report, "a")
    assert "lookalike" in list_check_names(report, "b")
    assert (list_check_names(report, "c"), list_check_names(report, "d"), report.left_out) == (
        [],
        ["missing"],
        [],
    )


@pytest.mark.parametrize(
    "text", ["天気を取得します。", "Получить погоду.", "Obtiene el tiempo de una ciudad."]
)
def test_unsupported_language_is_reported_as_skipped(lab, text):
    lint_single_tool(lab, text, city={})
    report = lab.lint(strict=True)
    assert (list_check_names(report), report.left_out[0]["tools"]) == (["parameters"], ["t"])
    assert "neither English nor Chinese" in repr(report)
    assert "neither English nor Chinese" in report._repr_html_()


@pytest.mark.parametrize(
    ("text", "is_enum"),
    [
        ("One of low, medium or high.", True),
        ("The unit (celsius or fahrenheit).", True),
        ("Use 'asc' (the default) or 'desc'.", True),
        ("How to travel: walk, bike, drive.", True),
        ("Valid values: `open`, `closed`", True),
        ("温度单位，可选值：摄氏、华氏。", True),
        ("排序方式：升序或降序", True),
        ("A city, e.g. 'Oslo' or 'Rome'.", False),
        ("Owner (username or organization)", False),
        ("The id from 'list_items' or 'add_item'.", False),
        ("Can be used to filter or sort the rows.", False),
        ("城市名称，例如：北京、上海或广州", False),
    ],
)
def test_enum_is_detected_in_parameter_description(lab, text, is_enum):
    assert (
        list_check_names(lint_single_tool(lab, x={"type": "string", "description": text}))
        == ["enum"] * is_enum
    )
    assert not lint_single_tool(lab, x={"anyOf": [{"enum": ["a"]}, {"type": "null"}], "description": text})


def test_enum_is_detected_in_tool_description(lab):
    assert list_check_names(
        lint_single_tool(lab, "Fetch the weather forecast. `unit` is one of C, F.", unit={})
    ) == ["enum"]


def test_nested_recursive_parameter_is_reported_once(lab):
    node = {"properties": {"label": {}, "next": {"$ref": "#/$defs/node"}, "size": {"description": "Bytes."}}}
    schema = {
        "properties": {"rows": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
        "$defs": {"node": node},
    }
    lab.load([{"name": "t", "description": "Draw a linked chart.", "input_schema": schema}])
    assert [finding.message for finding in lab.lint()] == ["No description for rows.label."]


def test_cross_reference_suppresses_lookalike_finding(lab):
    lab.load({"tags": "List the git tags of a repository.", "list_refs": "List a repository's git tags."})
    assert list_check_names(lab.lint()) == ["lookalike"]
    lab.variant("apart", {"tags": "List the git tags of a repository. See list_refs."})
    assert not lab.lint("apart")
    tools = list(lab.variant("apart").apply_to_tools(lab.tools()).values())
    assert find_similar_tools(tools, 0.5)[0].has_cross_reference


def test_opposite_actions_are_not_similar():
    assert not find_similar_tools(
        rl.read_tools({"a": "Add a git tag to a commit.", "b": "Remove a git tag from a commit."})
    )


def test_provider_limits_and_token_count_are_reported(lab):
    schema = {"properties": {"x": {"type": "array", "description": "Rows."}}, "oneOf": [{"required": ["x"]}]}
    lab.load([{"name": "a.b", "description": "Draw a bar chart. " * 300, "input_schema": schema}])
    report = lab.lint()
    assert list_check_names(report) == ["provider"] * 4 + ["tokens"]
    assert 1350 < report.tools["tokens"][0] < 1420


def test_findings_grow_linearly_with_identical_tools(lab):
    lab.load({f"t{index}": "Draw a bar chart." for index in range(1000)})
    report = lab.lint()
    assert (list_check_names(report).count("lookalike"), list_check_names(report, "")) == (999, ["provider"])
    assert len(find_similar_tools(lab.tools())) <= 3000


def test_report_renders_as_frame_text_html_and_json(lab):
    assert "no tools" in repr(lab.lint()) and "no tools" in lab.lint()._repr_html_()
    lab.load({"<b>\x1b": "Get data."})
    report = lab.lint()
    assert list(report[report["check"] == "vague"]) == ["tool", "check", "message", "fix"]
    assert "<b>\\x1b" not in report._repr_html_() and "\x1b" not in repr(report) + report._repr_html_()
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["check"] == "vague"


def test_command_exits_nonzero_only_with_fail_flag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert [
        main(arguments) for arguments in (["load", str(LOOKALIKES_SPEC)], ["lint"], ["lint", "--fail"])
    ] == [0, 0, 1]
    assert "get_quote" in capsys.readouterr().out


def test_few_github_tools_have_findings(lab, shared_directory):
    lab.load(shared_directory / "data/mcp-github/tools.json")
    report = lab.lint()
    assert report["tool"].nunique() < 15
    assert "lookalike" in list_check_names(report, "sub_issue_write")


def test_rewritten_descriptions_have_fewer_findings(lab, shared_directory):
    def load_descriptions(name):
        rows = json.loads((shared_directory / f"data/restbench-tmdb/TMDB_{name}.json").read_bytes())
        return {
            row["tool_name"]: row["description"]
            for row in (rows.values() if isinstance(rows, dict) else rows)
        }

    lab.load(load_descriptions("Initial"))
    rewritten_report = lab.lint(lab.variant("draft", load_descriptions("DRAFT")))
    assert "vague" in list_check_names(lab.lint(), "GET_search_movie")
    assert "vague" not in list_check_names(rewritten_report) and len(rewritten_report) < len(lab.lint()) / 3
