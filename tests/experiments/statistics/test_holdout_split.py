"""Holdout cases and their exposure. A fake server replaces the model."""

import json
import re
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

import reachlab as rl
from reachlab.cli.main import main
from reachlab.store import database
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_http_error,
    build_tool_call,
    get_tool_descriptions,
)

TOOLS = {"a": "Tool A. Fast.", "b": "Tool B."}
SYSTEM = [{"role": "system", "content": "Be brief."}]


def build_cases(stop, start=0, template="Find q{}x", **fields):
    return [{"query": template.format(index), "expected": "a", **fields} for index in range(start, stop)]


def find_ids(text):
    return set(re.findall(r"\bq(\d+)", text.lower()))


def list_working_ids(lab, cases):
    return find_ids(" ".join(case.query for case in lab.study(cases, "openai:unused").working))


CASES = build_cases(40)


@pytest.fixture
def lab(lab):
    lab.load(TOOLS)
    lab.variant("early", {"a": "Good."})
    return lab


@pytest.fixture(scope="module")
def server():
    with FakeOpenAIServer(
        lambda body: build_tool_call("a" if "Good" in get_tool_descriptions(body)["a"] else "b")
    ) as server:
        yield server


@pytest.fixture
def model(server):
    return server.create_model()


def confirm_late_variant(lab, model, cases=CASES):
    lab.variant("late", {"a": "Good, and written later."})
    return lab.confirm(cases, "late", model)


def test_respelled_cases_keep_their_side(lab):
    edited = build_cases(40, template="FIND  q{}x.", messages=SYSTEM, id="new")
    lab.study(build_cases(60, start=20), "openai:unused")
    assert list_working_ids(lab, CASES) == list_working_ids(lab, edited)
    assert list_working_ids(lab, CASES + edited) == list_working_ids(lab, CASES)


def test_display_and_totals_show_only_working_rows_and_expose_nothing(lab, model):
    result = lab.compare(CASES, model=model)
    assert result.summary["cases"].tolist() == [40, 40]
    assert "the rows omit the 20 that are held out" in repr(result)
    totals = [result.tools, result.orders, result.confusion(), result.arms, result.scores, result.verdict]
    assert find_ids(repr(result) + repr(totals)) <= list_working_ids(lab, CASES)
    rows = re.sub(r'src="[^"]*"', "", result._repr_html_())
    assert find_ids(rows) == list_working_ids(lab, CASES)
    indexes = {trial.case_index for arm in result.arms.values() for trial in arm} | set(
        result.scores[1].fixed
    )
    assert len(indexes) == 40
    assert indexes.isdisjoint(range(40))
    assert confirm_late_variant(lab, model).summary["cases"].tolist() == [20, 20]


@pytest.mark.parametrize(
    "read_rows",
    [
        lambda result, path: result.trials,
        lambda result, path: result.changes,
        lambda result, path: result.scored_trials,
        lambda result, path: result.to_dict(),
        lambda result, path: result.to_html(path / "report.html"),
        lambda result, path: result.expose_cases(),
    ],
    ids=["trials", "changes", "scored_trials", "to_dict", "to_html", "expose_cases"],
)
def test_exposed_cases_confirm_only_earlier_variants(lab, model, tmp_path, read_rows):
    result = lab.compare(CASES, "base", model)
    read_rows(result, tmp_path)
    assert "are held out" not in repr(result)
    with pytest.raises(rl.InputError, match="20 of 20 held-out cases were exposed"):
        confirm_late_variant(lab, model, build_cases(40, template="find q{}x!"))
    renamed = rl.Variant(name="renamed", tools={"a": "Good."})
    assert "(confirmation 1): renamed beats base" in lab.confirm(CASES, renamed, model).verdict


def test_edit_after_exposure_counts_as_later_variant(lab, model):
    lab.compare(CASES, model=model).expose_cases()
    lab.variant("early", {"a": "Good, edited."})
    with pytest.raises(rl.InputError, match="exposed"):
        lab.confirm(CASES, "early", model)
    lab.revert("early", 1)
    lab.load({"a": "The baseline, edited."})
    with pytest.raises(rl.InputError, match="exposed"):
        lab.confirm(CASES, "early", model)


def test_new_cases_confirm_later_variant(lab, model):
    lab.study(CASES, model)
    lab.compare(CASES, model=model).expose_cases()
    result = confirm_late_variant(lab, model, build_cases(70))
    assert result.summary["cases"].tolist() == [15, 15]
    assert "omits 20 held-out cases" in repr(result)


def test_small_comparison_displays_and_exposes_all_rows(lab, model):
    working_ids = list_working_ids(lab, CASES)
    held_out = [case for case in CASES if not find_ids(case["query"]) & working_ids]
    assert len(find_ids(repr(lab.compare(held_out[:5], model=model).show_details()))) == 5
    assert confirm_late_variant(lab, model).summary["cases"].tolist() == [15, 15]


def test_rows_read_after_the_lab_is_closed_are_exposed(lab, model):
    with rl.Lab(lab.folder) as other_lab:
        other_lab.load(TOOLS)
        result = other_lab.compare(CASES, model=model)
    assert len(result.trials) == 80
    with pytest.raises(rl.InputError, match="exposed"):
        confirm_late_variant(lab, model)


def test_ablation_exposes_cases_only_when_rows_are_read(lab, model, server):
    ablation = lab.ablate("a", CASES, model)
    assert not find_ids(repr(ablation))
    workbench = lab.workbench(CASES, model)
    assert confirm_late_variant(lab, model).summary["cases"][0] == 20
    assert len(ablation.comparison.trials) == 120
    workbench.edit_descriptions({"a": "Good, from the workbench."})
    with pytest.raises(rl.InputError, match="exposed"):
        lab.confirm(CASES, workbench.draft, model)


def test_improve_refuses_exposed_cases_before_any_request(lab, model, server):
    lab.compare(CASES, "base", model).expose_cases()
    request_count = server.request_count
    with pytest.raises(rl.InputError, match="exposed"):
        lab.improve(CASES, model, writer=False)
    assert server.request_count == request_count


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--fail-under", "0.5"], 0), (["--json"], 2)])
def test_json_output_exposes_and_text_output_does_not(server, tmp_path, monkeypatch, flags, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS | {"a": "Good."}))
    (tmp_path / "cases.json").write_text(json.dumps(CASES))
    options = ["--tools", "tools.json", "--model", "openai:m"]
    assert main(["compare", "cases.json", *options, *flags]) == 0
    with rl.Lab() as lab:
        lab.variant("late", {"a": "Later."})
    assert main(["confirm", "cases.json", "late", *options]) == status


def test_confirmation_without_replies_is_not_counted(lab, model):
    with FakeOpenAIServer(build_http_error(401)) as unauthorized_server, pytest.raises(rl.ModelError):
        lab.confirm(CASES, "early", unauthorized_server.create_model())
    with FakeOpenAIServer(build_http_error(500)) as failing_server:
        assert "not counted" in lab.confirm(CASES, "early", failing_server.create_model(retries=0)).verdict
    assert lab.study(CASES, model).confirmation_count == 0
    assert "confirmation 1" in confirm_late_variant(lab, model).verdict


@pytest.mark.parametrize(
    "cases",
    [build_cases(40, template="Find q{}"), build_cases(40, template="find q{}.", messages=SYSTEM)],
    ids=["unchanged", "respelled"],
)
def test_format_1_split_and_confirmation_count_are_migrated(tmp_path, monkeypatch, model, cases):
    def compute_fingerprint(case):
        request = [[{"content": case["query"], "role": "user"}], []]
        return sha256(json.dumps(request, separators=(",", ":")).encode()).hexdigest()[:32]

    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", database.MIGRATIONS[:1])
        with closing(database.Database(tmp_path / "old")) as old_database:
            path = old_database.path
    fingerprints = [compute_fingerprint(case) for case in build_cases(40, template="Find q{}")]
    with closing(sqlite3.connect(path)) as connection, connection:
        sides = [(fingerprint, index >= 20) for index, fingerprint in enumerate(fingerprints)]
        connection.executemany("INSERT INTO sides VALUES (?, ?)", sides)
        connection.execute("INSERT INTO confirmations VALUES ('old', 1, ?)", [json.dumps(fingerprints[20:])])
    with rl.Lab(tmp_path / "old") as lab:
        lab.load(TOOLS)
        for spelled_cases in (cases, build_cases(40, template="FIND: q{}?!")):
            assert list_working_ids(lab, spelled_cases) == set(map(str, range(20)))
            assert lab.study(spelled_cases, model).confirmation_count == 1
        assert "confirmation 2" in confirm_late_variant(lab, model, cases).verdict
