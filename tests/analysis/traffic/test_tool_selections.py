import json

import pytest
from scipy.stats import binomtest

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call, build_tool_calls
from tests.support.sample_tools import SampleTools


@pytest.fixture(autouse=True)
def _register_sample_tools(lab):
    SampleTools().register_tools(lab)


def run_with_replies(lab, *replies, query="Go", **options):
    with FakeOpenAIServer(*replies, build_answer("Done.")) as server:
        return lab.run(query, server.create_model(), **options)


def test_label_can_be_changed_and_cleared(lab):
    run = run_with_replies(lab, build_tool_call("get_rate", base="USD"))
    [result] = run.calls
    for arguments, label in [
        (("right",), "right"),
        ((False,), "wrong"),
        (("wrong", "none"), "wrong, should be none"),
        ((None, ["send_mail", "get_rate"]), "wrong, should be get_rate;send_mail"),
        ((None, "get_rate"), "right"),
    ]:
        lab.mark(result, *arguments)
        assert lab.get_labels(run) == {str(result.id): label}
    lab.mark(result.id, "clear")
    assert lab.get_labels(run) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, "wrong", "send_mial"), "Did you mean 'send_mail'"),
        ((1, "wrong", "get_rate"), "not the arguments"),
        ((1, "right", "none"), "cannot be marked right"),
        ((1, "wrong", ""), "or none"),
        ((1, "rihgt"), "Did you mean 'right'"),
        ((1,), "Pass verdict='right'"),
        ((99, "right"), "No pick has the id"),
    ],
)
def test_invalid_label_is_rejected(lab, arguments, message):
    run_with_replies(lab, build_tool_call("get_rate", base="USD"))
    with pytest.raises(rl.InputError, match=message):
        lab.mark(*arguments)
    assert lab.picks(only="marked").empty


def test_filter_accepts_names_or_runs_and_warns_on_typo(lab):
    first, second, _ = (run_with_replies(lab, build_tool_call("get_rate", base="USD")) for _ in range(3))
    assert set(lab.picks(run=[first, second.id]).run) == {first.id, second.id}
    assert list(lab.calls(run=first).run) == [first.id]
    with pytest.warns(UserWarning, match="Did you mean 'get_rate'"):
        assert lab.accuracy(tool="get_rat").empty
    with pytest.raises(rl.InputError, match="last=-1 is invalid"):
        lab.picks(last=-1)
    with pytest.raises(rl.InputError, match="must be a ticket, not a run"):
        lab.approve(first)


def test_picks_have_the_last_user_message_as_query(lab):
    run_with_replies(lab, build_tool_call("get_rate", base="USD"), query="Dollar rate?")
    lab.call("get_rate", {"base": "EUR"}, "other")
    messages = [
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Yen rate?"},
        {"role": "assistant", "tool_calls": [{"id": "c1", "name": "get_rate", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "c1", "content": "0.007"},
        {"role": "assistant", "content": "It is 0.007."},
    ]
    lab.import_log([messages])
    queries = lab.picks()["query"].fillna("").tolist()
    assert queries == ["", "Hi", "Yen rate?", "Yen rate?", "Dollar rate?", "Dollar rate?", ""]


def test_accuracy_counts_unlabelled_and_has_no_verdict(lab):
    lab.variant("precise", {"get_rate": "A rate."})
    lab.call("get_rate", {"base": "USD"})  # The owner's direct call is not a model's selection.
    for verdict in ("right", "right", "wrong", "clear"):
        lab.mark(run_with_replies(lab, build_tool_call("get_rate", base="USD")).calls[0], verdict)
    lab.mark(run_with_replies(lab, variant="precise"), "wrong", "get_rate")
    report = lab.accuracy("variant")
    assert report[["variant", "marked", "right", "unlabelled", "unlabelled_answers"]].to_numpy().tolist() == [
        ["base", 3, 2, 1, 4],
        ["precise", 1, 0, 0, 0],
    ]
    assert [report.low[0], report.high[0]] == pytest.approx(binomtest(2, 3).proportion_ci(method="wilson"))
    assert "verdict" not in report
    assert "Unlabelled: 1 call and 4 answers" in repr(report)
    assert "<img" in report._repr_html_()
    confusion = lab.confusion(variant="precise")
    assert confusion.to_numpy().tolist() == [["get_rate", "none", 1]]
    assert confusion.plot().get_supylabel() == "expected"


def test_selections_in_one_conversation_widen_interval(lab):
    for verdict in ("right", "wrong"):
        for result in run_with_replies(
            lab, build_tool_calls(*[("get_rate", {"base": str(index)}) for index in range(5)])
        ).calls:
            lab.mark(result, verdict)
    assert lab.accuracy().low[0] < binomtest(5, 10).proportion_ci(method="wilson").low - 0.1


def test_case_history_excludes_variant_overrides(lab, tmp_path):
    lab.variant("renamed", {"get_rate": {"name": "fx"}}, system="Be odd.")
    run = run_with_replies(lab, build_tool_call("fx", base="USD"), query="Mail the rate", variant="renamed")
    lab.mark(run.calls[0], "right")
    lab.mark(run, "wrong", "send_mail")
    first, second = cases = lab.marked_cases()
    assert (first.query, first.expected, first.messages) == ("Mail the rate", ("get_rate",), ())
    assert [message["role"] for message in second.messages] == ["user", "assistant", "tool"]
    assert second.messages[1]["tool_calls"][0]["function"]["name"] == "get_rate"
    assert first.group == second.group
    reloaded_cases = rl.read_cases(rl.write_cases(cases, tmp_path / "cases.csv"))
    assert [case.conversation for case in reloaded_cases] == [case.conversation for case in cases]
    with FakeOpenAIServer(build_tool_call("get_rate", base="USD")) as server:
        assert lab.compare(cases, ["base"], server.create_model()).summary.accuracy[0] == 0.5


def test_rejection_is_not_used_as_label(lab):
    with FakeOpenAIServer(build_tool_call("send_mail", to="eve"), build_answer("No.")) as server:
        run = lab.run("What is a euro?", server.create_model())
        lab.reject(run.ticket, "use get_rate")
    run_with_replies(lab, build_tool_call("get_rate", base="USD"))
    cases = lab.marked_cases()
    assert cases == []
    assert cases.unfinished[["expected", "why"]].to_numpy().tolist() == [["", "rejected: use get_rate"]]
    assert lab.accuracy()[["marked", "unlabelled", "rejected"]].to_numpy().tolist() == [[0, 2, 1]]
    assert rl.read_cases(cases.unfinished.assign(expected="get_rate"))[0].query == "What is a euro?"
    review = lab.review()
    assert "Rejected: use get_rate" in repr(review)
    review.label_current(should_be="get_rate")
    assert [case.expected for case in lab.marked_cases()] == [("get_rate",)]


def test_review_shows_other_calls_of_same_reply(lab):
    run_with_replies(lab, build_tool_calls(("get_rate", {"base": "USD"}), ("get_rat", {})))
    review = lab.review(tool="get_rate")
    assert "Picked <b>get_rate</b>, along with get_rat</p>" in review._repr_html_()
    assert review.to_dict()["pick"]["sibling_tools"] == ["get_rat"]
    assert "along with" not in lab.review(kind="answer")._repr_html_()


def test_reply_becomes_case_when_all_calls_are_labelled(lab):
    first, second = run_with_replies(
        lab, build_tool_calls(("get_rate", {"base": "USD"}), ("get_rate", {"base": "EUR"}))
    ).calls
    lab.mark(first, "right")
    assert lab.marked_cases().unfinished["id"].tolist() == [str(second.id)]
    lab.mark(second, "wrong", "none")
    assert [case.expected for case in lab.marked_cases()] == [("get_rate",)]


def test_pruning_retains_labelled_history(lab):
    lab.mark(run_with_replies(lab, build_tool_call("get_rate", base="USD")), "wrong", "send_mail")
    run_with_replies(lab, build_tool_call("get_rate", base="EUR"))
    cases_before = list(lab.marked_cases())
    lab.prune("now")
    with rl.Lab(lab.folder) as reopened_lab:
        SampleTools().register_tools(reopened_lab)
        assert reopened_lab.marked_cases() == cases_before != []


def test_dashboard_is_rebuilt_only_after_change(lab):
    lab.grant("*", "<b>bot</b>")
    lab.call("get_rate", {"base": "USD"}, agent="<b>bot</b>")
    lab.call("send_mail", {"to": "eve"}, agent="<b>bot</b>")
    dashboard = lab.dashboard()
    assert dashboard.headline == "2 tools, 1 open ticket, 0 bans."
    assert (dashboard.tools[0]["calls"], dashboard.tools[0]["breaker"]) == (1, "closed")
    assert "<b>bot" not in dashboard._repr_html_()
    assert lab.dashboard(dashboard) is dashboard
    with rl.Lab(lab.folder) as other_lab:
        assert other_lab.dashboard().tools[0]["state"] == "not loaded here"
        other_lab.call("nothing", {})
    assert lab.dashboard(dashboard).calls[0]["tool"] == "nothing"


def test_traffic_commands_print_expected_output(lab, tmp_path, capsys):
    def run_command(*arguments):
        assert main([*map(str, arguments), "--lab", str(lab.folder)]) == 0
        return capsys.readouterr().out

    run_with_replies(lab, build_tool_call("get_rate", base="USD"), query="A dollar?")
    assert "Request: A dollar?" in run_command("review", "--kind", "call")
    assert "should be send_mail" in run_command("mark", 1, "wrong", "--should-be", "send_mail")
    assert json.loads(run_command("picks", "--only", "wrong", "--json"))[0]["expected"] == "send_mail"
    assert "0 of 1 marked pick right" in run_command("accuracy", "--by", "week")
    assert "1 of 1 marked pick wrong" in run_command("confusion")
    assert "1 case." in run_command("marked-cases", tmp_path / "cases.jsonl")
    assert rl.read_cases(tmp_path / "cases.jsonl")[0].expected == ("send_mail",)
    assert "Recent calls" in run_command("dashboard")
    (tmp_path / "log.json").write_text(
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]'
    )
    assert "0 calls and 1 answer" in run_command("import-log", tmp_path / "log.json")
