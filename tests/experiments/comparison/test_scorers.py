"""Alternatives, argument matchers and scorers. Each query is the JSON of the calls that the model makes."""

import json
import sys
from pathlib import Path

import pytest

import reachlab as rl
from reachlab.cli.main import main
from reachlab.core.errors import InputError
from reachlab.models.backend import Reply, ToolCall
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_calls, get_query

TOOLS = [{"name": name, "description": f"Tool {name}."} for name in "abc"]


def build_case(expected, *calls, **fields):
    pairs = [[call, {}] if isinstance(call, str) else call for call in calls]
    return {"query": json.dumps(pairs), "expected": expected, **fields}


def respond(body):
    calls = json.loads(get_query(body))
    return (
        build_tool_calls(*calls)
        if calls and body["messages"][-1]["role"] == "user"
        else build_answer("Done.")
    )


@pytest.fixture
def server():
    with FakeOpenAIServer(respond) as server:
        yield server


@pytest.fixture
def compare(lab, server):
    lab.load(TOOLS)
    model = server.create_model()
    return lambda cases, variants=None, **options: lab.compare(cases, variants, model, **options)


def list_outcomes(comparison):
    return list(comparison.trials["outcome"])


def test_alternatives_accept_one_of_several_tools(compare):
    examples = [
        ("a|b", "a", "correct"),
        ("a | b", "b", "correct"),
        ("a|b", "c", "wrong_tool"),
        ("a|b", "ab", "wrong_tool"),
        ("a|b", "", "no_call"),
        ("a|b;c", "cb", "correct"),
        ("a|b;a", "ab", "correct"),
        ("a|b;a|b", "aab", "correct"),
        ("a|b;c", "ab", "wrong_tool"),
        ("a|none", "", "correct"),
        ("None|a", "a", "correct"),
        ("a|none", "b", "wrong_tool"),
    ]
    result = compare([build_case(expected, *calls) for expected, calls, _ in examples])
    assert list_outcomes(result) == [outcome for *_, outcome in examples]


def test_alternative_that_was_called_is_no_confusion(compare):
    result = compare([build_case("a|b", "b"), build_case("b", "b")])
    assert result.confusion().loc["b", "b"] == 2
    assert not any("conflicting" in note for note in result.notes)


def test_tool_name_containing_separator_is_one_tool(lab, compare):
    lab.load([{"name": "a|b", "description": "Both."}])
    assert list_outcomes(compare([build_case("a|b", "a")])) == ["wrong_tool"]


def test_unknown_alternative_is_rejected(compare, server):
    with pytest.raises(InputError, match="no tool is named 'missing'"):
        compare([build_case("a|missing", "a")])
    assert server.request_count == 0


def test_whole_runs_accept_alternatives(compare):
    cases = [build_case("a|b;c", *calls, ordered=True) for calls in ("bc", "cb", "ab")]
    cases += [build_case("a|none")]
    results = dict.fromkeys("abc", "ok")
    assert list_outcomes(compare(cases, results=results)) == [
        "correct",
        "wrong_order",
        "missing_call",
        "correct",
    ]
    assert list_outcomes(compare(cases, results=results, scorer="first_call")) == [
        "correct",
        "missing_call",
        "correct",
        "correct",
    ]


def test_scorer_and_mock_results_follow_label_map(lab, compare, server):
    lab.variant(
        "merged",
        add_tools=[{"name": "ab", "description": "Both."}],
        remove_tools=["a", "b"],
        label_map={"a": "ab", "b": "ab"},
    )
    labels = []

    def record_label(case, calls):
        labels.append(case.expected)
        return (calls[0].name,) == case.expected

    result = compare(
        [build_case("a|b", "ab")], ["merged"], results={"a": "From a.", "b": "From b."}, scorer=record_label
    )
    assert list(result.trials["correct"]) == [False, True]
    assert labels == [("a|b",), ("ab",)]
    assert "From a." in [request["messages"][-1]["content"] for request in server.requests]


def test_patterns_and_tolerances(compare):
    examples = [
        ({"$pattern": r"^INV-\d+$"}, "INV-12", True),
        ({"$pattern": r"^INV-\d+$"}, "inv-12", False),
        ({"$pattern": "(?i)oslo"}, "Near Oslo, Norway", True),
        ({"$pattern": "1"}, 1, False),
        ({"$pattern": r"^(a+)+\1$"}, "a" * 60 + "!", False),
        ({"$approx": 0.3, "$tolerance": 0.1}, 0.4, True),
        ({"$approx": 0.3, "$tolerance": 0.1}, 0.41, False),
        ({"$approx": -200, "$tolerance": "5%"}, -190, True),
        ({"$approx": -200, "$tolerance": "5%"}, -189, False),
        ({"$approx": 1, "$tolerance": 1}, True, False),
        ({"$approx": 1, "$tolerance": 1}, "1", False),
        ([{"$any": [0, {"$pattern": "^x"}]}], ["xy"], True),
        ({"$regex": "^x"}, {"$regex": "^x"}, True),
    ]
    cases = [
        build_case("a|b", ["b", {"value": actual}], arguments={"value": expected})
        for expected, actual, _ in examples
    ]
    assert list(compare(cases).trials["arguments_correct"]) == [is_match for *_, is_match in examples]


def test_rescoring_sends_no_request(compare, server):
    cases = [
        build_case("a", ["a", {"unit": "km"}], arguments={"unit": "km"}),
        build_case("a", ["a", {"unit": "mi"}], arguments={"unit": "km"}),
        build_case("b;c", "b"),
        build_case("b;c", "c", "b"),
        build_case("none"),
    ]
    assert list_outcomes(compare(cases)) == ["correct", "correct", "wrong_tool", "correct", "correct"]
    request_count = server.request_count
    by_arguments = compare(cases, scorer="arguments")
    assert list_outcomes(by_arguments) == ["correct", "wrong_arguments", "wrong_tool", "correct", "correct"]
    assert by_arguments.summary[["accuracy", "wrong_arguments"]].values.tolist() == [[0.6, 1]]
    assert list_outcomes(compare(cases, scorer="first_call")) == [
        "correct",
        "correct",
        "correct",
        "wrong_tool",
        "correct",
    ]
    by_function = compare(
        cases, scorer=lambda case, calls: calls and calls[0].arguments.pop("unit", 0) == "mi"
    )
    assert list(by_function.trials["correct"]) == [False, True, False, False, False]
    assert by_function.trials["arguments"][1] == '[{"unit": "mi"}]'
    assert by_function.summary["scorer_rejected"][0] == 3
    assert server.request_count == request_count


def test_scorer_is_another_look_only_if_it_changes_a_result(compare):
    def get_look_number(scorer):
        cases = [build_case("a", ["a", {"index": index}]) for index in range(10)]
        return compare(cases, {"new": {"a": "New."}}, scorer=scorer).scores[1].look_number

    scorers = ["selection", "arguments", lambda case, calls: True, lambda case, calls: False, "selection"]
    assert list(map(get_look_number, scorers)) == [1, 1, 1, 2, 1]


def test_hint_names_first_call_when_model_makes_one_call_at_a_time(compare):
    def has_hint(cases, **options):
        return 'Use scorer="first_call"' in repr(compare(cases, **options))

    sequences = [build_case("a;b", "a"), build_case("b;c", "b")]
    assert has_hint([*sequences, build_case("c", "c")])
    assert not has_hint(sequences, scorer="first_call")
    assert not has_hint([*sequences, build_case("c", "c"), build_case("none")])
    assert not has_hint([build_case("a;b", "a", "b")])


async def score_asynchronously(case, calls):
    return True


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("argument", "no scorer is named 'argument'. Did you mean 'arguments'"),
        (3, "no scorer is named 3"),
        (lambda case: True, r"<lambda> must accept the arguments \(case, calls\)"),
        (score_asynchronously, "score_asynchronously must return a bool"),
        ("absent_module:score", "scorer 'absent_module:score' cannot be imported: No module named"),
        ("json:absent", "scorer 'json:absent' cannot be imported"),
    ],
)
def test_invalid_scorer_is_rejected_before_any_request(compare, server, scorer, message):
    with pytest.raises(InputError, match=message):
        compare([build_case("a", "a")], scorer=scorer)
    assert server.request_count == 0


@pytest.mark.parametrize(
    ("scorer", "message"),
    [(lambda case, calls: calls[1], "raised IndexError"), (lambda case, calls: None, "returned None")],
)
def test_failing_scorer_names_case_and_keeps_replies(compare, server, scorer, message):
    with pytest.raises(InputError, match=f"the cases.*scorer .*<lambda> {message}"):
        compare([build_case("a", "a")], scorer=scorer)
    assert compare([build_case("a", "a")]).summary["cached"][0] == server.request_count == 1


def test_command_line_imports_scorer(tmp_path, monkeypatch, server, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("cases.json").write_text(json.dumps([build_case("a", "b", must_pass=True)]))
    Path("lenient_scorers.py").write_text("def has_call(case, calls):\n    return len(calls) > 0\n")
    command = "compare cases.json --tools tools.json --model openai:m --fail-under 0"
    assert main(command.split()) == 1
    assert "fails 1 must-pass case (cases.json" in capsys.readouterr().err
    assert main([*command.split(), "--scorer", "lenient_scorers:has_call"]) == 0


class NameOnlyModel(rl.Model):
    """Omits the arguments of a name-only request, and keys it separately, as the embedded model does."""

    def __init__(self):
        super().__init__("local")
        self.requests = []

    async def get_identity(self):
        return "name-only"

    def build_body(self, request):
        return json.dumps([request.messages, request.name_only]).encode()

    async def generate_reply(self, request, on_text=None):
        self.requests.append(request)
        ((name, arguments),) = json.loads(request.messages[-1]["content"])
        call = ToolCall("call_0", name, None if request.name_only else arguments)
        return Reply("calls", {"role": "assistant"}, (call,))


NAME_ONLY_CASES = [build_case("a", [name, {"unit": "km"}]) for name in "ab"]


def uses_kilometers(case, calls):
    return calls[0].name == "a" and calls[0].arguments == {"unit": "km"}


def test_name_only_replies_are_requested_again_only_for_their_arguments(lab):
    lab.load(TOOLS)
    model = NameOnlyModel()
    for scorer in ("selection", "arguments", "first_call", lambda case, calls: calls[0].name == "a"):
        assert lab.compare(NAME_ONLY_CASES, model=model, scorer=scorer).summary["accuracy"][0] == 0.5
    assert [request.name_only for request in model.requests] == [True, True]
    result = lab.compare(NAME_ONLY_CASES, model=model, scorer=uses_kilometers)
    assert list(result.trials["correct"]) == [True, False]
    assert [request.name_only for request in model.requests] == [True, True, False]
    assert "replies to 1 case hold only a tool's name" in repr(result)


def test_full_replies_serve_built_in_scorers(lab):
    lab.load(TOOLS)
    model = NameOnlyModel()
    for scorer in (uses_kilometers, "selection"):
        assert lab.compare(NAME_ONLY_CASES, model=model, scorer=scorer).summary["accuracy"][0] == 0.5
    assert [request.name_only for request in model.requests] == [False, False]
