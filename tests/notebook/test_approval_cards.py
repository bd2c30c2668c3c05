"""Approval cards, driven by the messages that their front end sends."""

import pytest

import reachlab as rl
from reachlab.notebook.approval_cards import ApprovalCardList
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call
from tests.support.sample_tools import DONE, SampleTools
from tests.support.waiting import wait_until


@pytest.fixture
def sample_tools(lab):
    tools = SampleTools().register_tools(lab)
    lab.grant("send_mail", "bot")
    return tools


def create_cards(lab):
    cards = ApprovalCardList(lab, lambda: None)
    cards.refresh_cards()
    return cards


def send_click(widget, **message):
    widget._handle_custom_msg({"texts": None, "reason": "", **message}, [])


def test_card_shows_fields_and_applies_only_its_first_click(lab, sample_tools):
    ticket = lab.call("send_mail", {"to": "ann", "text": "Hi,\n<Bye>"}, "bot").ticket
    [card] = create_cards(lab).widget.children
    assert '<dt>text</dt><dd class="rl-string">Hi,\n&lt;Bye&gt;</dd>' in card.value
    send_click(card, decision="approve", texts=["bo", "Hi"], action_id="first")
    assert (card.handled_action_id, card.options["locked"]) == ("first", True)
    send_click(card, decision="reject")
    assert wait_until(lambda: lab.ticket(ticket).outcome) == 'ok: "sent to bo"'
    assert sample_tools.sent == ["bo"]


def test_truncated_list_states_its_total(lab, sample_tools):
    tickets = [lab.call("send_mail", {"to": str(index)}, "bot").ticket for index in range(21)]
    cards = create_cards(lab)
    assert cards.widget.children[-1].value.startswith("Showing the first 20 of 21.")
    lab.reject(tickets[0])
    cards.refresh_cards()
    assert [card.kind for card in cards.widget.children] == ["card"] * 20


@pytest.mark.parametrize(("resume", "expected_status"), [(True, "answered"), (False, "cancelled")])
def test_run_decided_after_restart_is_listed_until_resumed(lab, resume, expected_status):
    with FakeOpenAIServer(build_tool_call("send_mail", to="ann"), DONE) as server:
        with rl.Lab(lab.folder) as first_lab:
            SampleTools().register_tools(first_lab)
            run = first_lab.run("Mail Ann.", server.create_model())
        assert lab.approvals().resumable_runs == []
        lab.approve(run.ticket)
        listing = lab.approvals()
        assert listing.to_dict() == {"tickets": [], "resumable_runs": [run.id]}
        assert f"resume {run.id}" in repr(listing) and f"resume {run.id}" in listing._repr_html_()
        [card] = create_cards(lab).widget.children
        send_click(card, resume=True)
        assert "needs its tools" in card.error_message
        sample_tools = SampleTools().register_tools(lab)
        wait_until(lambda: lab.ticket(run.ticket).outcome)
        send_click(card, resume=resume)
        wait_until(lambda: lab.trace(run.id).status == expected_status)
    assert [call.status for call in lab.trace(run.id).calls] == ["ok"]
    assert (lab.approvals().resumable_runs, sample_tools.sent) == ([], ["ann"])
