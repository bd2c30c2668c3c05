"""Unusual and invalid input to experiments. A fake server replaces the model."""

from typing import Literal

import pytest
from pydantic import BaseModel

import reachlab as rl
from reachlab.core.errors import ProviderError
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

TOPICS = {"weather": "rain", "air": "smog"}
TOOLS = [{"name": name, "description": "Looks something up. It is fast."} for name in TOPICS]
CASES = [
    {"query": f"{topic} secret{index}", "expected": tool}
    for tool, topic in TOPICS.items()
    for index in range(30)
]
PRECISE_DESCRIPTION = "Looks up smog levels in a city."


def select_by_description(body):
    topic = get_query(body).split()[0]
    return build_tool_call(
        "air" if topic == "smog" and topic in get_tool_descriptions(body)["air"] else "weather"
    )


@pytest.fixture
def lab(lab):
    lab.load(TOOLS)
    return lab


@pytest.fixture
def server():
    with FakeOpenAIServer(select_by_description) as server:
        yield server


def build_single_case(**fields):
    return [{"query": "rain", "expected": "weather", **fields}]


def build_variant(name, text):
    return rl.Variant(name=name, tools={"air": text})


INVALID_CALLS = [
    (lambda lab, model: lab.compare(CASES, 5, model), "no variant is named 5"),
    (
        lambda lab, model: lab.compare(CASES, [build_variant("base", "x")], model),
        "different variants are named 'base'",
    ),
    (
        lambda lab, model: lab.compare(CASES, [build_variant("v", "x"), build_variant("v", "y")], model),
        "variants are named 'v'",
    ),
    (lambda lab, model: lab.compare(CASES, model=model, cluster=5), "Dask client"),
    (
        lambda lab, model: lab.compare(build_single_case(query="a\ud83d"), model=model),
        "item 1: query: .* lone surrogate",
    ),
    (
        lambda lab, model: lab.compare(build_single_case(group="\ud83d"), model=model),
        "item 1: group: .* lone surrogate",
    ),
    (
        lambda lab, model: lab.compare(
            build_single_case(messages=[{"role": "system", "content": "\ud83d"}]), model=model
        ),
        "item 1",
    ),
    (
        lambda lab, model: lab.compare(build_single_case(arguments={"n": {"$any": 5}}), model=model),
        "takes a list",
    ),
    (lambda lab, model: lab.variant("v", {"air": "\ud83d"}), "lone surrogate"),
    (lambda lab, model: lab.variant(" ", {"air": "x"}), "name must not be empty"),
    (lambda lab, model: lab.request("rain", model=model, order="first"), "non-negative integer"),
    (lambda lab, model: lab.explore(CASES, ["v"], model=model), "no variant is named"),
    (lambda lab, model: lab.improve(CASES, model, max_growth="lots"), "number of tokens"),
    (lambda lab, model: lab.improve(CASES, model, max_trials=10), "applies to one comparison"),
    (
        lambda lab, model: lab.confirm(CASES, build_variant("v", "x"), model, max_trials=10),
        "all the held-out cases",
    ),
    (lambda lab, model: rl.Model("openai:m", prices=(1, -2)), "price is -2"),
    (lambda lab, model: lab.ablate(lab.tools()[0], CASES, model), "no tool is named"),
    (lambda lab, model: lab.suggest_cases(5, model), "Expected a file path"),
    (lambda lab, model: lab.suggest_cases(model=model, per_tool="3"), "positive integer"),
    (lambda lab, model: lab.export("base", 5), "Expected a file path"),
    (lambda lab, model: lab.workbench(CASES, model).edit_descriptions({"ayr": "x"}), "Did you mean 'air'"),
    (lambda lab, model: lab.workbench(CASES, model).edit_descriptions({"air": 5}), "valid string"),
]


@pytest.mark.parametrize(("action", "message"), INVALID_CALLS, ids=[message for _, message in INVALID_CALLS])
def test_invalid_input_raises_before_any_request(lab, server, action, message):
    with pytest.raises(rl.InputError, match=message):
        action(lab, server.create_model())
    assert server.request_count == 0


def test_inline_variants_override_stored_variants(lab, server, tmp_path):
    lab.variant("v", {"air": "Vague."})
    model = server.create_model()
    result = lab.compare(CASES, {"v": {"air": PRECISE_DESCRIPTION}}, model)
    assert result.summary["accuracy"].tolist() == [0.5, 1]
    assert result.confusion("v", model).loc["air", "air"] == 30
    result.to_html(tmp_path / "absent" / "report.html")
    with pytest.raises(rl.InputError, match="cannot be written"):
        result.to_html(tmp_path / "absent" / "report.html" / "report.html")


def test_tool_named_none_is_distinct_from_no_call(lab):
    lab.load({"none": "Does nothing."})
    with FakeOpenAIServer(build_tool_call("none")) as server:
        result = lab.compare(build_single_case(expected="none"), model=server.create_model())
    assert result.confusion().loc["none"].to_dict() == {"none": 0, "none()": 1}
    assert result.tools.set_index("tool").loc["none", "recall"] == 0
    assert "shown as none()" in repr(result)


def test_context_overflow_in_one_variant_does_not_affect_others(lab):
    def reject_long_description(body):
        context_error = build_http_error(
            400, "Maximum context length exceeded.", code="context_length_exceeded"
        )
        return context_error if get_tool_descriptions(body)["air"] == "long" else select_by_description(body)

    with FakeOpenAIServer(reject_long_description) as server:
        result = lab.compare(
            CASES,
            [build_variant("long", "long"), build_variant("v", PRECISE_DESCRIPTION)],
            server.create_model(concurrency=2),
        )
    assert result.summary["provider_errors"].tolist() == [0, 60, 0]


def test_mock_result_accepts_integer_beyond_64_bits(lab):
    with FakeOpenAIServer(build_tool_call("weather"), build_answer("Done.")) as server:
        cases = build_single_case(canned={"weather": 10**30})
        result = lab.compare(cases, model=server.create_model(), results={"air": 10**30})
    assert result.summary["accuracy"].tolist() == [1]
    assert server.requests[1]["messages"][-1]["content"] == str(10**30)


class Reading(BaseModel):
    unit: Literal["C", "F"] | None = None
    city: str = ""


@pytest.mark.parametrize(
    ("actual", "is_correct"), [({"unit": "C", "city": "OSLO"}, 1), ({"unit": "c", "city": "Oslo"}, 0)]
)
def test_enum_behind_reference_requires_exact_spelling(lab, actual, is_correct):
    @lab.tool
    def weather(reading: Reading) -> None:
        """Get the weather."""

    cases = build_single_case(arguments={"reading": {"unit": "C", "city": "Oslo"}})
    with FakeOpenAIServer(build_tool_call("weather", reading=actual)) as server:
        assert lab.compare(cases, model=server.create_model()).summary["argument_accuracy"][0] == is_correct


def test_per_case_tools_can_be_optimized(tmp_path, server):
    cases = [case | {"tools": [*TOOLS, {"name": f"only_{index}"}]} for index, case in enumerate(CASES)]
    model = server.create_model()
    with rl.Lab(tmp_path / "empty") as lab:
        lab.improve(cases, model, writer=False).accept("new")
        assert lab.ablate("air", cases, model, variant="new").summary["own_calls"].tolist() == [0, 0, 15]
        all_tools_variant = rl.Variant(name="all", tools={f"only_{index}": "x" for index in range(60)})
        assert lab.explore(cases, all_tools_variant, model=model).summary["cases"].tolist() == [30, 30]
        lab.confirm(cases, all_tools_variant, model).to_html(tmp_path / "report.html")
        workbench = lab.workbench(cases, model)
        workbench.edit_descriptions({"air": PRECISE_DESCRIPTION})
        assert list(workbench.compute_diffs()) == ["air"]
        conflicting_cases = build_single_case(
            tools=[TOOLS[0], {"name": "air", "description": "Another tool."}]
        )
        with pytest.raises(rl.InputError, match="several tools named 'air'"):
            lab.ablate("air", cases + conflicting_cases, model)


def test_ablation_excludes_new_paraphrases_of_holdout_cases(lab, server):
    cases = [case | {"group": case["query"]} for case in CASES]
    working_groups = {case.group for case in lab.study(cases, server.create_model()).working}
    paraphrases = [case | {"query": case["query"] + "?"} for case in cases]
    ablation = lab.ablate("air", cases + paraphrases, server.create_model())
    assert {case.group for case in ablation.comparison.cases} == working_groups


def test_invented_tool_name_does_not_leak_holdout_query(lab):
    with FakeOpenAIServer(lambda body: build_tool_call(get_query(body).replace(" ", "_"))) as server:
        result = lab.confirm(CASES, build_variant("v", PRECISE_DESCRIPTION), server.create_model())
    assert result.summary["invented_tool"].tolist() == [30, 30]
    assert "secret" not in result.trials.to_csv()


def test_provider_outage_raises_in_ablate_and_improve(lab):
    def fail_unless_baseline(body):
        return (
            select_by_description(body)
            if get_tool_descriptions(body)["air"] == TOOLS[1]["description"]
            else build_http_error(500)
        )

    with FakeOpenAIServer(fail_unless_baseline) as server:
        with pytest.raises(ProviderError, match="Too many trials failed to evaluate"):
            lab.ablate("air", CASES, server.create_model(retries=0))
        with pytest.raises(ProviderError, match="Too many trials failed to propose"):
            lab.improve(CASES, server.create_model(retries=0), writer=False)


@pytest.mark.parametrize(
    "reply",
    [
        PRECISE_DESCRIPTION,
        f'"{PRECISE_DESCRIPTION}"',
        f"**Description:** {PRECISE_DESCRIPTION}",
        f'Here is a better one:\n\n"{PRECISE_DESCRIPTION}"\n\nIt now names smog.',
        f'Sure! {{"description": "{PRECISE_DESCRIPTION}"}} Enjoy.',
    ],
)
def test_writer_reply_is_parsed_from_plain_text(lab, server, reply):
    with FakeOpenAIServer(build_answer(reply)) as writer:
        result = lab.improve(CASES, server.create_model(), writer=writer.create_model("writer"))
    assert [proposal.descriptions for proposal in result.evaluated if proposal.strategy == "writer"] == [
        {"air": PRECISE_DESCRIPTION}
    ]


def test_truncated_writer_reply_is_rejected(lab, server):
    with FakeOpenAIServer(build_answer('{"description": "Looks up smog levels in a')) as writer:
        result = lab.improve(CASES, server.create_model(), writer=writer.create_model("writer"))
    assert "Invalid writer output" in repr(result)


def test_invalid_writer_api_key_fails_after_one_request(lab, tmp_path):
    with (
        FakeOpenAIServer(build_http_error(401)) as writer,
        pytest.raises(rl.ModelError, match="access was denied"),
    ):
        lab.suggest_cases(tmp_path / "cases.csv", writer.create_model())
    assert writer.request_count == 1
