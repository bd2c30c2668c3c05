"""Planning, caching, budgets and reports of `lab.compare`. A fake server replaces the model."""

import asyncio
import json
import math
from pathlib import Path

import pandas as pd
import pytest

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    build_tool_calls,
    get_query,
    get_tool_descriptions,
)

CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}}}
TOOLS = [
    {"name": name, "description": "Vague.", "input_schema": CITY_SCHEMA}
    for name in ("weather", "air", "rate")
]


def build_cases(case_count, tool="air"):
    return [{"query": f"{tool} {index}", "expected": tool} for index in range(case_count)]


def select_by_description(body):
    """Select the tool that the query names, but `weather` for `air` unless its description has "smog"."""
    expected = get_query(body).split()[0]
    return build_tool_call(
        expected if expected != "air" or "smog" in get_tool_descriptions(body)["air"] else "weather"
    )


@pytest.fixture
def lab(lab):
    lab.load(TOOLS)
    lab.variant("precise", {"air": "Reports smog."})
    return lab


@pytest.fixture
def server():
    with FakeOpenAIServer(select_by_description) as server:
        yield server


def test_report_starts_with_verdict_and_has_documented_columns(lab, server):
    result = lab.compare(build_cases(10) + build_cases(30, "rate"), model=server.create_model())
    assert repr(result).splitlines()[0] == (
        "precise beats base: +25.0 points (95% interval +8.9 to +38.7), 40 cases, 10 fixed, 0 broken."
    )
    assert list(result.summary.columns[:8]) == [
        *("variant", "accuracy", "low", "high", "difference", "difference_low", "difference_high", "verdict")
    ]
    assert result.summary[["variant", "accuracy", "verdict"]].values.tolist() == [
        ["base", 0.75, "base"],
        ["precise", 1.0, "better"],
    ]
    assert len(result.trials) == server.request_count == 80
    assert result.confusion().loc["air", "weather"] == 10
    assert result.confusion("precise").loc["air", "air"] == 10
    assert set(result.changes["change"]) == {"fixed"}
    base = result.tools.query("variant == 'base'").set_index("tool")
    assert (base.loc["air", "recall"], base.loc["weather", "precision"], base.loc["rate", "recall"]) == (
        0,
        0,
        1,
    )


def test_comparison_executes_no_tool(lab, server):
    executions = []
    lab.tool(lambda: executions.append(1), name="rate", description="Vague.", read_only=True)
    assert lab.compare(build_cases(3, "rate"), model=server.create_model()).summary["accuracy"].tolist() == [
        1,
        1,
    ]
    assert executions == []


def test_misses_are_classified_and_repairs_counted_separately(lab):
    responses = {
        "wrong_tool": ("air", build_tool_call("rate")),
        "no_call": ("air", build_answer("Hm.")),
        "needless_call": ("none", build_tool_call("air")),
        "invented_tool": ("air", build_tool_call("smog")),
        "malformed": ("air", build_tool_call("air", '{"city": "Par')),
        "correct": ("air", build_tool_call("functions.air")),
    }
    cases = [{"query": name, "expected": expected} for name, (expected, _) in responses.items()]
    with FakeOpenAIServer(lambda body: responses[get_query(body)][1]) as server:
        result = lab.compare(cases, "base", server.create_model())
    assert result.trials["outcome"].tolist() == list(responses)
    assert result.summary.loc[0, [*list(responses)[:5], "repaired"]].tolist() == [1] * 6
    assert result.verdict.startswith("base is right in 16.7% of 6 cases")


@pytest.mark.parametrize(
    ("expected", "arguments", "actual_calls", "is_correct"),
    [
        (["air"], [{"city": "Paris"}], [("air", {"city": " paris", "unit": "C"})], True),
        (["air"], [{"city": "Paris"}], [("air", {"city": "Rome"})], False),
        (["air"], [{"unit": "C"}], [("air", {"unit": "c"})], False),
        (["air"], [{"city": 1}], [("air", {"city": True})], False),
        (["air"], [{"unit": {"$any": ["C"], "$optional": True}}], [("air", {})], True),
        (["air"], [{"city": "Paris"}], [("air", {"city": "Paris"}), ("air", {"city": "Rome"})], False),
        (
            ["air", "air"],
            [{"city": {"$any": ["Rome", "Oslo"]}}, {"city": "Rome"}],
            [("air", {"city": "Rome"}), ("air", {"city": "Oslo"})],
            True,
        ),
    ],
)
def test_arguments_are_scored_separately_from_selection(lab, expected, arguments, actual_calls, is_correct):
    with FakeOpenAIServer(build_tool_calls(*actual_calls)) as server:
        result = lab.compare(
            [rl.Case(query="?", expected=expected, arguments=arguments)], "base", server.create_model()
        )
    assert result.summary.loc[0, ["accuracy", "argument_accuracy"]].tolist() == [1, is_correct]


def test_all_expected_tools_must_be_selected(lab):
    with FakeOpenAIServer(
        lambda body: build_tool_calls(*[(name, {}) for name in get_query(body).split()])
    ) as server:
        cases = [{"query": text, "expected": "air;rate"} for text in ("rate air", "air", "air rate weather")]
        assert lab.compare(cases, "base", server.create_model()).trials["correct"].tolist() == [
            True,
            False,
            False,
        ]


def test_tool_expected_twice_must_be_called_twice(lab):
    pairs = [("air", "air;air"), ("air air", "air;air"), ("air air air", "air;air"), ("air  air", "air")]
    with FakeOpenAIServer(
        lambda body: build_tool_calls(*[(name, {}) for name in get_query(body).split()])
    ) as server:
        result = lab.compare(
            [{"query": query_text, "expected": expected} for query_text, expected in pairs],
            "base",
            server.create_model(),
        )
    assert result.trials["outcome"].tolist() == ["wrong_tool", "correct", "correct", "correct"]
    assert result.confusion().to_dict("index") == {
        "air": {"air": 1, "air;air": 0},
        "air;air": {"air": 1, "air;air": 2},
    }


def test_notes_report_identical_variant_and_ignored_multi_step_fields(lab, server):
    lab.variant("shipped", {"air": "Vague."})
    notes = lab.compare(build_cases(3), model=server.create_model()).to_dict()["notes"]
    assert [note.split(" sent")[0] for note in notes if "exactly" in note] == ["shipped"]
    assert not any("whole runs" in note for note in notes)
    task = {"query": "air", "expected": "air", "forbidden": "rate"}
    assert "apply only to whole runs" in repr(lab.compare([task], "base", server.create_model()))


def test_overridden_name_scores_as_its_tool_and_registered_name_as_invented(lab):
    lab.variant("renamed", {"air": {"name": "smog", "parameters": {"city": "Where."}}}, system="Be brief.")
    with FakeOpenAIServer(lambda body: build_tool_call(get_query(body))) as server:
        cases = [{"query": name, "expected": "air"} for name in ("smog", "air")]
        trials = lab.compare(cases, "renamed", server.create_model(), orders=1).trials
        assert lab.request("smog", "renamed", server.create_model()) in server.requests
    assert trials["outcome"].tolist() == ["invented_tool", "correct", "correct", "invented_tool"]
    request_body = lab.request("smog", "renamed", server.create_model())
    assert request_body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert request_body["tools"][1]["function"]["parameters"]["properties"]["city"]["description"] == "Where."


def test_unknown_expected_tool_raises_before_any_request(lab, server, tmp_path):
    (tmp_path / "cases.csv").write_text("query,expected\na,air\nb,wether\n")
    with pytest.raises(rl.InputError, match=r"cases.csv, row 3: .*'wether'. Did you mean 'weather'\?"):
        lab.compare(tmp_path / "cases.csv", model=server.create_model())
    assert server.request_count == 0


def test_tool_order_is_constant_across_variants_and_repeats_measure_flips(lab):
    with FakeOpenAIServer(lambda body: build_tool_call(next(iter(get_tool_descriptions(body))))) as server:
        single_repeat = lab.compare(build_cases(40), model=server.create_model())
        orders = {}
        for body in server.requests:
            orders.setdefault(get_query(body), set()).add(tuple(get_tool_descriptions(body)))
        two_repeats = lab.compare(build_cases(40), model=server.create_model(), repeats=2)
        single_order = lab.compare(build_cases(40, "weather"), model=server.create_model(), orders=1)
    assert all(len(case_orders) == 1 for case_orders in orders.values())
    assert set(single_repeat.trials["order"]) == {0, 1, 2, 3}
    assert single_repeat.summary["order_flips"].isna().all()
    assert (two_repeats.summary["order_flips"] > 0.5).all()
    assert single_order.summary["accuracy"].tolist() == [1, 1]


def test_repeats_groups_and_duplicates_do_not_narrow_intervals(lab, server):
    baseline_summary = lab.compare(build_cases(4), model=server.create_model()).summary
    grouped = [case | {"group": str(index % 4)} for index, case in enumerate(build_cases(40))]
    for comparison in (
        lab.compare(build_cases(4), model=server.create_model(), repeats=5),
        lab.compare(build_cases(4) * 10, model=server.create_model()),
        lab.compare(grouped, model=server.create_model()),
    ):
        pd.testing.assert_frame_equal(comparison.summary.iloc[:, :8], baseline_summary.iloc[:, :8])
        assert "more case" in comparison.verdict
    assert baseline_summary["verdict"].tolist() == ["base", "undecided"]


def test_unchanged_comparison_is_cached_after_reopening_lab(lab, server):
    first = lab.compare(build_cases(12), model=server.create_model())
    with rl.Lab(lab.folder) as reopened_lab:
        reopened_lab.load(TOOLS)
        second = reopened_lab.compare(build_cases(12)[::-1], model=server.create_model())
    assert (server.request_count, second.verdict) == (24, first.verdict)
    assert second.trials["cached"].all()
    assert second.summary["latency_ms"].isna().all()
    assert "24 of 24 trials came from the cache" in repr(second)
    lab.compare(build_cases(12), model=server.create_model(), refresh=True)
    lab.compare(build_cases(12), model=server.create_model("another"))
    assert server.request_count == 72


def test_interrupted_comparison_resumes(lab):
    async def cancel_comparison(model):
        task = asyncio.ensure_future(lab.acompare(build_cases(20), model=model))
        while server.request_count < 11:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        task.cancel()

    with FakeOpenAIServer(
        *[select_by_description] * 10, lambda _: asyncio.Event().wait(), select_by_description
    ) as server:
        asyncio.run(cancel_comparison(server.create_model(concurrency=1)))
        assert lab.compare(build_cases(20), model=server.create_model()).trials["cached"].sum() == 10
        assert server.request_count == 41 + 6  # The drift check samples six of the cached trials.


def test_provider_failures_are_unscored_and_retried_on_rerun(lab):
    failing_queries = {"air 0"}
    with FakeOpenAIServer(
        lambda body: (
            build_http_error(500) if get_query(body) in failing_queries else select_by_description(body)
        )
    ) as server:
        model = server.create_model(retries=0)
        few_failures = lab.compare(build_cases(20), model=model)
        assert few_failures.summary.loc[1, ["accuracy", "cases", "provider_errors", "verdict"]].tolist() == [
            1,
            19,
            1,
            "better",
        ]
        failing_queries.add("air 20")
        many_failures = lab.compare(build_cases(21), model=model)
        assert many_failures.verdict.startswith("No verdict on precise: provider failures took 9.5%")
        assert many_failures.summary["verdict"].tolist() == ["base", "undecided"]
        failing_queries.clear()
        assert (~lab.compare(build_cases(21), model=model).trials["cached"]).sum() == 4


def test_provider_outage_stops_requests_and_result_still_renders(lab):
    with FakeOpenAIServer(build_http_error(500)) as server:
        result = lab.compare(build_cases(500), model=server.create_model(retries=0, concurrency=4))
    assert server.request_count < 40
    assert math.isnan(result.summary.loc[0, "accuracy"])
    assert "No verdict" in repr(result)
    assert "No verdict" in result._repr_html_()
    assert result.to_dict()["summary"][0]["accuracy"] is None


def test_invalid_api_key_fails_after_one_request(lab):
    with FakeOpenAIServer(build_http_error(401, "Bad key.")) as server, pytest.raises(rl.ModelError):
        lab.compare(build_cases(50), model=server.create_model())
    assert server.request_count == 1


def test_each_model_and_variant_gets_a_corrected_verdict(lab, server):
    lab.variant("terse", {"air": "Air."})
    with FakeOpenAIServer(build_tool_call("air")) as other_server:
        result = lab.compare(
            build_cases(20), model=[server.create_model("a"), other_server.create_model("b")]
        )
    assert result.summary["verdict"].tolist() == [
        "base",
        "better",
        "undecided",
        "base",
        "undecided",
        "undecided",
    ]
    assert result.verdict.startswith("precise beats base on openai:a")
    assert "are adjusted for 4 comparisons" in repr(result)
    assert "terse on openai:b" in result._repr_html_()


def test_variants_of_unregistered_tools_are_excluded(lab, server):
    with rl.Lab(lab.folder) as other_lab:
        other_lab.load([{"name": "rate", "description": "Vague."}])
        assert other_lab.compare(build_cases(2, "rate"), model=server.create_model()).summary[
            "variant"
        ].tolist() == ["base"]


def test_per_case_tools_need_no_registration(server, tmp_path):
    case_tools = tuple(rl.read_tools(TOOLS))
    with rl.Lab(tmp_path / "empty") as lab:
        lab.variant("precise", {"air": "Reports smog."})
        cases = [rl.Case(query=f"air {index}", expected=["air"], tools=case_tools) for index in range(8)]
        assert lab.compare(cases, model=server.create_model()).summary["accuracy"].tolist() == [0, 1]


def test_early_stopping_saves_trials_and_is_reported(lab, server):
    result = lab.compare(
        build_cases(100) + build_cases(100, "rate"), model=server.create_model(), stop_early=True
    )
    assert (result.stop_reason, result.summary["verdict"][1]) == ("early", "better")
    assert server.request_count <= 80
    assert "are adjusted for early stopping" in repr(result)


def test_estimate_sends_no_request_and_excludes_cached_trials(lab, server):
    model = server.create_model(prices=(1, 2))
    estimate = lab.estimate(build_cases(10), model=model)
    assert (estimate.trials, estimate.requests, server.request_count) == (20, 20, 0)
    assert estimate.cost == pytest.approx(
        (estimate.input_tokens + 2 * estimate.output_tokens) / 1e6, rel=0.01
    )
    lab.compare(build_cases(10), "base", model)
    assert lab.estimate(build_cases(10), model=model).requests == 10


@pytest.mark.parametrize("budget", [{"max_trials": 21}, {"max_tokens": 2300}, {"max_cost": 0.0023}], ids=str)
def test_budget_stop_leaves_complete_pairs(lab, server, budget):
    result = lab.compare(build_cases(100), model=server.create_model(prices=(1, 1)), **budget)
    assert (result.stop_reason, server.request_count) == (
        "budget",
        20,
    )  # Each scripted reply is billed 110 tokens.
    assert result.summary["cases"].tolist() == [10, 10]


def test_report_escapes_markup(lab, tmp_path):
    markup = "<script>alert(1)</script> $x^$ \x1b[31m"
    lab.variant(markup, {"air": f"smog {markup}"})
    with FakeOpenAIServer(select_by_description) as server:
        result = lab.compare([{"query": f"air {markup}", "expected": "air"}], model=server.create_model())
    result.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    assert page.count("<script") == page.count("</script") == 2  # The explorer and its payload.
    assert "&lt;script&gt;" in page
    assert page.count('src="') == page.count('src="data:image/png') == 5
    assert "\x1b" not in repr(result)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--wording good.json --fail-on-regression --fail-under 0.9", 0),
        ("--wording vague.json --fail-on-regression", 1),
        ("--wording vague.json --fail-under 0.5", 1),
        ("--wording vague.json", 0),
        ("--fail-on-regression", 1),
    ],
)
def test_compare_command_exit_status_follows_gate_flags(
    server, tmp_path, monkeypatch, capsys, options, status
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    (tmp_path / "vague.json").write_text(json.dumps(TOOLS))
    (tmp_path / "good.json").write_text(json.dumps([tool | {"description": "smog"} for tool in TOOLS]))
    pd.DataFrame(build_cases(10)).to_csv("cases.csv", index=False)
    assert main(f"compare cases.csv --tools good.json --model openai:m --json {options}".split()) == status
    assert json.loads(capsys.readouterr().out)["summary"][0]["accuracy"] == 1


def test_edited_copy_can_add_and_remove_tools(tmp_path):
    cases = [{"query": f"Use {name}", "expected": name} for name in ("kept", "old", "new")]

    def call_requested_tool(body):
        name = body["messages"][-1]["content"].split()[1]
        return build_tool_call(name) if name in get_tool_descriptions(body) else build_answer("No.")

    with rl.Lab(tmp_path) as lab, FakeOpenAIServer(call_requested_tool) as server:
        lab.load({"kept": "Kept.", "old": "Old."})
        with pytest.warns(UserWarning, match="adds new|lacks old"):
            edited = lab.wording({"kept": "Kept.", "new": "New."})
        result = lab.compare(cases, [edited], server.create_model())
    assert {frozenset(get_tool_descriptions(body)) for body in server.requests} == {
        frozenset(names) for names in (("kept", "old"), ("kept", "new"))
    }
    row = result.summary.iloc[1]
    assert (row.fixed, row.broken) == (1, 1) and "edited" in result._repr_html_()


def test_demo_uses_model_option(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with FakeOpenAIServer(build_answer("No.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert main(["demo", "--model", "openai:m"]) == main(["demo", "--model", "openai:m"]) == 0
    trials = [body for body in server.requests if get_tool_descriptions(body)]
    assert len(trials) == 2 * len(rl.read_cases(Path(__file__).parents[3] / "data/lookalikes.csv"))
    assert capsys.readouterr().out.startswith("precise against base is undecided")
