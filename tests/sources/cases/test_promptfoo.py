import json

import pytest
import yaml

import reachlab as rl

TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
NAME_TRANSFORM = "output[0].function.name"


def read_assertions(*assertions):
    (case,) = rl.read_cases([{"vars": {"question": "Where?", "wanted": "track"}, "assert": list(assertions)}])
    assert case.query == "Where?"
    return case


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("assertion_type", "value", "expected"),
    [
        ("tool-call-f1", ["track", "notify"], ("track", "notify")),
        ("tool-call-f1", "track, notify", ("track", "notify")),
        ("tool-call-f1", "{{ wanted }}", ("track",)),
        ("trajectory:tool-used", "track", ("track",)),
        ("trajectory:tool-used", {"name": "track", "min": 2}, ("track", "track")),
        ("trajectory:tool-sequence", {"steps": ["notify", {"name": "track"}]}, ("notify", "track")),
        ("javascript", "output[0].function.name === 'track'", ("track",)),
        ("javascript", 'return output?.[0]?.name == "track";', ("track",)),
        ("javascript", "output.some((call) => call.function.name === 'track')", ("track",)),
        ("python", "output[0]['function']['name'] == 'track'", ("track",)),
        ("finish-reason", "stop", ()),
        ("not-is-valid-openai-tools-call", None, ()),
    ],
)
def test_assertion_gives_the_expected_tools(assertion_type, value, expected):
    case = read_assertions({"type": assertion_type, "value": value})
    assert (case.expected, case.ordered) == (expected, "sequence" in assertion_type)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "assertion",
    [
        {"type": "trajectory:tool-args-match", "value": {"name": "track", "args": {"number": 7}}},
        {"type": "javascript", "value": "JSON.parse(output[0].function.arguments).number === 7"},
        {"type": "equals", "value": {"number": 7}, "transform": "JSON.parse(output[0].function.arguments)"},
    ],
)
def test_assertion_gives_the_expected_arguments(assertion):
    case = read_assertions(
        {"type": "is-valid-openai-tools-call"},
        {"type": "equals", "value": "track", "transform": NAME_TRANSFORM},
        {"type": "not-trajectory:tool-used", "value": ["delete"]},
        assertion,
    )
    assert (case.expected, case.arguments, case.forbidden) == (("track",), ({"number": 7},), ("delete",))


@pytest.mark.parametrize(
    "assertion",
    [
        {"type": "contains", "value": "track"},
        {"type": "javascript", "value": f"{NAME_TRANSFORM} !== 'track'"},
        {"type": "javascript", "value": f"{NAME_TRANSFORM} === 'track' || output.length === 0"},
        {"type": "javascript", "value": "!output.some(call => call.name === 'track')"},
        {"type": "not-equals", "value": "track", "transform": NAME_TRANSFORM},
    ],
)
def test_unread_assertion_is_never_a_label(assertion):
    with pytest.raises(rl.InputError, match="item 1: no assertion of this promptfoo test names the expected"):
        read_assertions(assertion)
    with pytest.warns(UserWarning, match=rf"assertions are ignored.*{assertion['type']} \(1\)"):
        assert read_assertions(assertion, {"type": "tool-call-f1", "value": "notify"}).expected == ("notify",)


def test_configuration_supplies_the_prompt_tools_and_test_files(tmp_path):
    prompt = [{"role": "system", "content": "Be {{tone}}."}, {"role": "user", "content": "Find {{item}}."}]
    (tmp_path / "prompt.json").write_text(json.dumps(prompt))
    (tmp_path / "tools.yaml").write_text(yaml.safe_dump([TOOL]))
    (tmp_path / "more.csv").write_text('item,__expected,__description\n"a ""box""",tool-call-f1: track,x\n')
    test = {"vars": {"item": ["mug", "cup"]}, "assert": [{"type": "tool-call-f1", "value": ["track"]}]}
    config = {
        "prompts": ["file://prompt.json"],
        "providers": ["echo", {"id": "openai:chat:m", "config": {"tools": "file://tools.yaml"}}],
        "defaultTest": {"vars": {"tone": "brief"}},
        "tests": [test, "file://mo*.csv"],
    }
    (tmp_path / "promptfooconfig.yaml").write_text(yaml.safe_dump(config))
    cases = rl.read_cases(tmp_path / "promptfooconfig.yaml")
    assert [case.query for case in cases] == ["Find mug.", "Find cup.", 'Find a "box".']
    assert {(c.messages[0]["content"], c.expected, c.tools[0].name) for c in cases} == {
        ("Be brief.", ("track",), "track")
    }
    assert cases[2].place.endswith("more.csv, row 2")
    assert [case.query for case in rl.read_cases(tmp_path / "more.csv")] == ['a "box"']


@pytest.mark.parametrize(
    ("prompt", "variables", "message"),
    [
        ("Find {{item}}", {"other": "mug"}, "the prompt has '{{item}}'"),
        ("{% if a %}x{% endif %}", {"a": "mug"}, "the prompt has '{% if"),
        ("{{item}}", {"item": "file://a.txt"}, "the variable 'item' refers to a file"),
        (None, {"city": "Oslo", "day": "today"}, "the request is not identifiable"),
    ],
)
def test_request_that_cannot_be_rendered_is_an_error(prompt, variables, message):
    test = {"vars": variables, "assert": [{"type": "tool-call-f1", "value": "track"}]}
    with pytest.raises(rl.InputError, match=message):
        rl.read_cases({"prompts": prompt, "tests": [test]})
