import pytest

from reachlab.notebook.review import ReviewView
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call
from tests.support.sample_tools import SampleTools

TOOL_NAMES = ("get_rate", "get_rates", "send_mail")


@pytest.fixture
def review(lab, widgets):
    """A displayed review of three imported calls to get_rate: i3, i2 and i1, in that order."""
    tools = [{"name": name, "description": "A tool."} for name in TOOL_NAMES]
    reply = {"role": "assistant", "function_call": {"name": "get_rate", "arguments": "{}"}}
    lab.import_log(
        [
            {"tools": tools, "messages": [{"role": "user", "content": f"Request {index}"}, reply]}
            for index in range(3)
        ]
    )
    ReviewView(review := lab.review())
    return review


def get_expected_tools(lab):
    return dict(lab.picks(only="marked")[["id", "expected"]].fillna("").to_numpy().tolist())


@pytest.mark.parametrize(
    ("message", "expected_labels"), [({"verdict": "right"}, {"i3": "get_rate"}), ({"move": 1}, {})]
)
def test_repeated_message_acts_once(lab, widgets, review, message, expected_labels):
    for _ in range(2):
        widgets.send_message("review", pick="i3", **message)
    assert (review.current.id, get_expected_tools(lab)) == ("i2", expected_labels)


def test_stale_message_labels_the_selection_that_it_names(lab, widgets, review):
    review.move_position(2)
    widgets.send_message("review", pick="i3", should_be="none")
    assert get_expected_tools(lab) == {"i3": "none"}


@pytest.mark.usefixtures("review")
@pytest.mark.parametrize(
    ("typed_tool", "expected_tool"),
    [("", ""), ("se", "send_mail"), ("none", "none"), ("get_rate; se", "get_rate;send_mail")],
)
def test_wrong_stores_typed_tool(lab, widgets, typed_tool, expected_tool):
    widgets.send_message("review", pick="i3", verdict="wrong", typed_tool=typed_tool)
    assert get_expected_tools(lab) == {"i3": expected_tool}


@pytest.mark.parametrize(
    ("verdict", "typed_tool", "expected_error"),
    [
        ("wrong", "get", "'get' matches get_rate, get_rates."),
        ("wrong", "nope", "no tool is named 'nope'"),
        ("right", "send_mail", "cannot be marked right"),
    ],
)
def test_invalid_typed_tool_stores_nothing(lab, widgets, review, verdict, typed_tool, expected_error):
    widget = widgets.send_message("review", pick="i3", verdict=verdict, typed_tool=typed_tool)
    assert expected_error in widget.error_message
    assert (review.current.id, get_expected_tools(lab)) == ("i3", {})


@pytest.mark.usefixtures("review")
def test_review_shows_label_that_was_set_elsewhere(lab, widgets):
    lab.mark("i2", should_be="send_mail")
    html = widgets.send_message("review", pick="i3", move=1).value
    assert "Marked wrong, should be send_mail" in html
    assert "2 of 3. 1 marked. Unlabelled: 2 calls." in html


def test_review_ends_with_accuracy_and_next_steps(widgets, review):
    widgets.send_message("review", pick="i3", verdict="right")
    widgets.send_message("review", pick="i2", verdict="wrong")
    widgets.send_message("review", finish=True)
    for output in (repr(review), review._repr_html_()):
        assert "1 of 2 marked picks right: 50.0%" in output
        assert "marked-cases cases.jsonl" in output
        assert "expected tool of 1 wrong pick" in output
        assert "remaining 1 pick" in output


@pytest.mark.usefixtures("review")
def test_state_filter_does_not_limit_final_accuracy(lab):
    lab.mark("i1", "right")
    lab.mark("i2", "wrong")
    wrong_only = lab.review(only="wrong")
    wrong_only.label_current(should_be="send_mail")
    assert wrong_only.to_dict()["accuracy"] == lab.accuracy().headline
    assert lab.accuracy().headline.startswith("1 of 2 marked picks right")


def test_empty_review_says_how_to_get_traffic(lab):
    assert "`import-log`" in repr(lab.review())


def test_review_separates_approver_edit_from_model_arguments(lab):
    SampleTools().register_tools(lab)
    with FakeOpenAIServer(build_tool_call("send_mail", to="eve"), build_answer("Sent.")) as server:
        lab.approve(lab.run("Mail it", server.create_model()).ticket, {"to": "bob"}, by="admin")
    review = lab.review(kind="call")
    assert review.to_dict()["pick"]["output"] == '{"to": "eve"}'
    assert 'admin changed the arguments to {"to": "bob"}' in repr(review)
    assert "admin changed the arguments to" in review._repr_html_()
