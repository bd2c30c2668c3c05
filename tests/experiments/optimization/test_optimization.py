"""The holdout split, `improve`, `ablate` and `suggest_cases`. A fake server replaces the model."""

import json

import pytest

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

TOPICS = {"weather": "rain", "air": "smog", "rate": "euro"}
CASES = [
    {"query": f"{topic} secret{index}x{tool}", "expected": tool}
    for tool, topic in TOPICS.items()
    for index in range(20)
]


def select_by_description(body):
    """Select the first tool, in a fixed order, whose description contains the query's topic."""
    if not (tools := get_tool_descriptions(body)):
        return build_answer("@@@@")
    topic = get_query(body).split()[0]
    return build_tool_call(next((name for name in TOPICS if topic in tools[name]), "weather"))


@pytest.fixture
def lab(lab):
    lab.load(dict.fromkeys(TOPICS, "Looks something up."))
    return lab


@pytest.fixture
def server():
    with FakeOpenAIServer(select_by_description) as server:
        yield server


def list_working_queries(lab, cases):
    return {case.query for case in lab.study(cases, "openai:unused").working}


def test_split_is_stratified_by_tool_and_stable_when_cases_change(lab):
    initial_queries = list_working_queries(lab, CASES[::2])
    assert [
        sum(query_text.startswith(topic) for query_text in initial_queries) for topic in TOPICS.values()
    ] == [5, 5, 5]
    with rl.Lab(lab.folder) as reopened_lab:
        reopened_lab.load(lab.tools())
        assert (
            list_working_queries(reopened_lab, CASES[::-1]) & {case["query"] for case in CASES[::2]}
            == initial_queries
        )
        assert len(list_working_queries(reopened_lab, CASES)) == 30


def test_group_is_never_split_and_working_case_is_never_held_out(lab):
    working_queries = list_working_queries(lab, CASES)
    holdout_query = next(case["query"] for case in CASES if case["query"] not in working_queries)
    pair = {holdout_query, min(working_queries)}
    assert (
        list_working_queries(
            lab, [case | {"group": "g" if case["query"] in pair else None} for case in CASES]
        )
        == working_queries | pair
    )
    assert holdout_query in list_working_queries(lab, CASES)


def test_confirmations_redact_queries_and_widen_intervals(lab, server):
    lab.variant("one", {"air": "smog"})
    lab.variant("two", {"air": "smog!"})
    model = server.create_model()
    assert lab.explore(CASES, "one", model=model).verdict.startswith("Exploratory: one beats base")
    first, second, repeated = (lab.confirm(CASES, name, model) for name in ("one", "two", "one"))
    assert first.verdict == repeated.verdict
    assert first.verdict.startswith("On the held-out cases (confirmation 1): one beats base: +33.3")
    assert "confirmation 2" in second.verdict
    assert second.summary["difference_low"][1] < first.summary["difference_low"][1]
    assert "secret" not in repr(first) + first._repr_html_() + first.trials.to_csv() + str(first.cases)


def test_improve_confirms_rewrite_on_holdout_cases(lab, server):
    with FakeOpenAIServer(build_answer('{"description": "Looks up smog levels in a city."}')) as writer:
        result = lab.improve(CASES, server.create_model(), writer=writer.create_model("writer"))
    assert result.comparison.summary["accuracy"].tolist() == [pytest.approx(1 / 3), 1]
    assert result.comparison.summary["verdict"][1] == "better"
    assert set(result.proposals["move"]) >= {"writer", "contrast", "examples"}
    assert list(lab.variants()) == ["base"]

    held_out = {case["query"] for case in CASES} - list_working_queries(lab, CASES)
    sent_text = json.dumps([writer.requests, [get_tool_descriptions(body) for body in server.requests]])
    assert not any(request in sent_text + repr(result) + result._repr_html_() for request in held_out)
    assert sum(get_query(body) in held_out for body in server.requests) == 2 * len(held_out)
    assert lab.study(CASES, server.create_model()).confirmation_count == 1

    result.accept("better")
    assert lab.variant("better").tools == result.variant.tools


@pytest.mark.parametrize(
    "invalid_reply",
    [
        "",
        "@@@@",
        '{"description": 7}',
        '{"description": "la la la la"}',
        '{"description": "Purple monkey dishwasher."}',
    ],
)
def test_invalid_writer_reply_and_low_max_growth_yield_no_variant(lab, server, invalid_reply):
    with FakeOpenAIServer(build_answer(invalid_reply)) as writer:
        result = lab.improve(
            CASES, server.create_model(), writer=writer.create_model("writer", retries=0), max_growth=1
        )
    assert "Invalid writer output" in repr(result)
    assert "exceeds max_growth=1" in repr(result)
    with pytest.raises(rl.InputError, match="nothing to accept"):
        result.accept()
    assert list(lab.variants()) == ["base"]
    assert lab.study(CASES, server.create_model()).confirmation_count == 0


def test_too_few_cases_raise_before_any_request(lab, server):
    with pytest.raises(rl.InputError, match="Too few cases to split: 6 distinct"):
        lab.improve(CASES[:6], server.create_model())
    assert server.request_count == 0


def test_ablation_identifies_helpful_and_harmful_sentences(lab, server):
    lab.load({"air": "Reports smog, e.g. in Delhi. It is fast. Also good for the euro.", "rate": "The euro."})
    result = lab.ablate("air", CASES, server.create_model())
    assert result.summary[["reading", "own_calls", "calls_taken", "taken_from"]].values.tolist() == [
        ["raises accuracy", 20, 0, ""],
        ["no significant effect", 0, 0, ""],
        ["lowers accuracy", 0, 20, "rate"],
    ]
    assert "1 increased incorrect calls" in repr(result)


def test_generated_cases_are_labelled_grouped_and_never_overwrite_files(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    indexes = iter(range(999))
    with FakeOpenAIServer(
        lambda _: build_answer(json.dumps({"messages": [f"Question {next(indexes)}" for _ in range(3)]}))
    ) as writer:
        generated = lab.suggest_cases(model=writer.create_model())
        assert lab.suggest_cases(model=writer.create_model()).path.name == "suggested_cases_2.csv"
        with pytest.raises(rl.InputError, match="may contain edits"):
            lab.suggest_cases(generated.path, writer.create_model())
    cases = rl.read_cases(generated.path)
    assert {case.id.split(": ")[1] for case in cases} == {"plain", "paraphrase", "near miss", "no tool"}
    assert [case.expected for case in cases if case.group == "air 1"] == [("air",)] * 2
    assert generated.path.read_text(encoding="utf-8-sig").count("model-labelled") == len(cases) == 18


def test_case_generation_without_progress_is_silent_and_truncates_display(lab, tmp_path, capsys):
    indexes = iter(range(999))
    with FakeOpenAIServer(
        lambda _: build_answer(json.dumps({"messages": [f"Question {next(indexes)}" for _ in range(6)]}))
    ) as writer:
        generated = lab.suggest_cases(tmp_path / "new.csv", writer.create_model(), per_tool=6, progress=False)
    assert repr(generated).endswith("... and 10 more in the file")
    assert capsys.readouterr() == ("", "")


def test_invalid_writer_reply_writes_no_case_file(lab, server, tmp_path):
    with pytest.raises(rl.ModelError, match="no valid query"):
        lab.suggest_cases(tmp_path / "cases.csv", server.create_model())
    assert not (tmp_path / "cases.csv").exists()


def test_optimization_commands_run_from_cli(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("REACHLAB_MODEL", "openai:m")
    (tmp_path / "tools.json").write_text(json.dumps(dict.fromkeys(TOPICS, "Looks something up.")))
    rl.write_cases(rl.read_cases(CASES), "cases.csv")
    verdicts = []
    for command in (
        "improve cases.csv --no-writer --accept new",
        "explore cases.csv new",
        "confirm cases.csv new",
        "ablate air cases.csv --variant new",
    ):
        assert main([*command.split(), "--tools", "tools.json", "--json"]) == 0
        verdicts.append(json.loads(capsys.readouterr().out)["verdict"])
    assert verdicts[2] == verdicts[0].replace("improved", "new")
    assert verdicts[3].endswith("on 30 cases.")
