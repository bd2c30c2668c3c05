"""`to_markdown`, `to_junit` and `assert_no_regression`."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import reachlab as rl
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.markdown import format_code, format_sentence
from tests.support.scripted_selection import build_scripted_cases

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "@ada #12 GH-3 www.a.test *b* <i>&amp; [c](d) a|b \\| `` ` $x$ :tada: ]]> \x00\x1b\ufffe\n# e"
FRAGMENTS = st.sampled_from([*MARKUP.split(" "), *"_~-+=>.,;:() \n\\`", "1.", "a", "    "])
CORRECT_CASES = build_scripted_cases(19, "air", "air:Oslo", arguments={"city": "Oslo"})
UNCHANGED_MISS = build_scripted_cases(1, "rate", "weather")
REGRESSIONS = {
    "tool selection": build_scripted_cases(1, "air", "air", "weather", id="broken"),
    "argument accuracy": build_scripted_cases(
        1, "air", "air:Oslo", "air:Rome", arguments={"city": "Oslo"}, id="broken"
    ),
}


def list_inline_tokens(markdown):
    return [child for token in PARSER.parse(markdown) for child in token.children or ()]


def read_junit(comparison, tmp_path, **options):
    """Write the file, and check the rules that Ant's JUnit.xsd and Jenkins' junit-10.xsd both impose."""
    path = tmp_path / "missing" / "junit.xml"
    comparison.to_junit(path, **options)
    root = ElementTree.parse(path).getroot()
    assert (root.tag, root.attrib) == ("testsuites", {})
    for index, suite in enumerate(root):
        tests = suite.findall("testcase")
        tags = ["properties", *["testcase"] * len(tests), "system-out", "system-err"]
        assert (suite.tag, [child.tag for child in suite]) == ("testsuite", tags)
        attributes = dict(suite.attrib)
        assert all(attributes.pop(name).strip() for name in ("name", "package", "hostname"))
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", attributes.pop("timestamp"))
        assert re.fullmatch(r"\d+\.\d{3}", attributes.pop("time"))
        assert {name: int(value) for name, value in attributes.items()} == {
            "id": index,
            "tests": len(tests),
            "failures": len(suite.findall("testcase/failure")),
            "skipped": len(suite.findall("testcase/skipped")),
            "errors": 0,
        }
        assert all(set(entry.attrib) == {"name", "value"} for entry in suite.find("properties"))
        assert len({test.get("name") for test in tests}) == len(tests)
        for test in tests:
            assert set(test.attrib) == {"name", "classname", "time"} and len(test) <= 1
            assert all(set(result.attrib) == {"type", "message"} for result in test)
    return root


def list_failed_tests(root):
    return [(test.get("classname"), test.get("name")) for test in root.findall(".//testcase[failure]")]


def test_passing_gate_has_no_failure_despite_misses(lab, model, tmp_path):
    comparison = lab.compare(
        CORRECT_CASES + UNCHANGED_MISS + build_scripted_cases(1, "air", "error"), model=model
    )
    comparison.assert_no_regression()
    assert "**The gate passed.**" in comparison.to_markdown()
    root = read_junit(comparison, tmp_path)
    assert list_failed_tests(root) == []
    assert [suite.get("tests") for suite in root] == ["1", "21", "21"]
    assert [result.get("type") for result in root[2].iter("skipped")] == ["wrong_tool", "provider_error"]


@pytest.mark.parametrize("metric", REGRESSIONS)
def test_observed_drop_fails_in_every_format(lab, model, tmp_path, metric):
    comparison = lab.compare(CORRECT_CASES + UNCHANGED_MISS + REGRESSIONS[metric], model=model)
    assert comparison.summary["verdict"][1] == "undecided"
    with pytest.raises(AssertionError, match=f"new on openai:scripted drops .* points in {metric}"):
        comparison.assert_no_regression()
    markdown = comparison.to_markdown(tmp_path / "comments" / "report.md")
    assert "**The gate failed.**" in markdown and metric in markdown
    assert (tmp_path / "comments" / "report.md").read_text(encoding="utf-8") == markdown
    assert list_failed_tests(read_junit(comparison, tmp_path)) == [
        ("gate", "CI gate"),
        ("new on openai:scripted", "broken"),
    ]
    assert list_failed_tests(read_junit(comparison, tmp_path, fail_on_regression=False)) == []


def test_must_pass_miss_is_a_junit_failure_even_if_the_baseline_misses_it(lab, model, tmp_path):
    cases = CORRECT_CASES + build_scripted_cases(1, "rate", "weather", must_pass=True, id="critical")
    root = read_junit(lab.compare(cases, model=model), tmp_path)
    assert list_failed_tests(root) == [("gate", "CI gate"), ("new on openai:scripted", "critical")]


def test_unfinished_comparison_fails(lab, model):
    with pytest.raises(AssertionError, match="did not finish"):
        lab.compare(CORRECT_CASES, model=model, max_trials=10).assert_no_regression()


def test_baseline_alone_needs_fail_under(lab, model, tmp_path):
    comparison = lab.compare(CORRECT_CASES + UNCHANGED_MISS, "base", model)
    with pytest.raises(AssertionError, match="no variant to check"):
        comparison.assert_no_regression()
    assert "The gate" not in comparison.to_markdown()
    comparison.assert_no_regression(fail_under=0.95)
    with pytest.raises(AssertionError, match=r"scores 95\.0%"):
        comparison.assert_no_regression(fail_under=0.96)
    assert len(list_failed_tests(read_junit(comparison, tmp_path, fail_under=0.96))) == 2
    with pytest.raises(rl.InputError, match="fail_under must be a fraction from 0 to 1"):
        comparison.to_markdown(fail_under=80)


def test_user_text_stays_text(lab, server, tmp_path):
    cases = build_scripted_cases(1, "air", "air", "none", text=MARKUP) * 2
    comparison = lab.compare(cases, {MARKUP: {"air": "NEW."}}, server.create_model("<b>@model"))
    markdown = comparison.to_markdown()
    tokens = list_inline_tokens(markdown)
    assert {token.type for token in tokens} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not re.search(r"[@#<$|]|www|GH-|tada", "".join(t.content for t in tokens if t.type == "text"))
    query = escape_invisible(" ".join(cases[0]["query"].split()))
    assert query in [token.content for token in tokens]
    blocks = [token.content.strip() for token in PARSER.parse(markdown) if token.type == "html_block"]
    assert all(re.fullmatch(r"<details><summary>[\w ()]+</summary>|</details>", block) for block in blocks)
    failure = read_junit(comparison, tmp_path)[2].find("testcase/failure")
    assert f"Query: {escape_invisible(cases[0]['query'])}" in failure.text


@given(st.lists(FRAGMENTS, min_size=1, max_size=8).map("".join).filter(str.strip))
def test_escaped_text_renders_as_itself(text):
    expected = escape_invisible(" ".join(text.split()))
    for markdown in (format_code(text), format_sentence(text)):
        tokens = list_inline_tokens(markdown)
        assert PARSER.parse(markdown)[0].type == "paragraph_open"
        assert {token.type for token in tokens} <= {"text", "code_inline"}
        assert "".join(token.content for token in tokens) == expected


def test_markdown_fits_in_a_github_comment(lab, model):
    cases = build_scripted_cases(25, "air", "none", text="\u200b" * 300)
    markdown = lab.compare(cases, model=model).to_markdown()
    assert 60_000 < len(markdown) <= 65_536
    assert markdown.endswith("|\n\nThe rest exceeds a comment's size limit.\n")
