import pytest

from reachlab.notebook.dashboard import DashboardView
from tests.support.sample_tools import SampleTools
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _display_dashboard(lab, widgets):
    SampleTools().register_tools(lab)
    lab.grant("*", "bot")
    view = DashboardView(lab)
    yield
    view.close()


def list_banned_tools(lab):
    return sorted(ban["tool"] for ban in lab.dashboard().bans)


def find_ban(lab, tool):
    return next(ban for ban in lab.dashboard().bans if ban["tool"] == tool)


@pytest.mark.parametrize("lifted_tool", ["get_rate", "*"])
def test_repeated_lift_removes_only_its_own_ban(lab, widgets, lifted_tool):
    tools = {"*", "get_rate", "send_mail"}
    lab.ban(tools, "bot")
    ban = find_ban(lab, lifted_tool)
    assert not widgets.send_message("dashboard", lift=ban).error_message
    assert "nothing was lifted" in widgets.send_message("dashboard", lift=ban).error_message
    assert list_banned_tools(lab) == sorted(tools - {lifted_tool})


def test_stale_lift_keeps_replacement_ban(lab, widgets):
    lab.ban("get_rate", "bot", reason="A test.")
    stale_ban = find_ban(lab, "get_rate")
    lab.ban("get_rate", "bot", reason="An incident.")
    widget = widgets.send_message("dashboard", lift=stale_ban)
    assert "An incident." in widget.value
    assert list_banned_tools(lab) == ["get_rate"]


def test_truncated_table_has_total_and_expands(lab, widgets):
    lab.ban([f"tool_{index}" for index in range(45)], "bot")
    assert "Showing 30 of 45 rows." in repr(lab.dashboard())
    html = widgets.send_message("dashboard", view=1, shown=True).value
    assert (html.count("data-ban="), html.count("Showing 30 of 45 rows.")) == (30, 1)
    html = widgets.send_message("dashboard", expand="bans").value
    assert (html.count("data-ban="), html.count("Showing")) == (45, 0)


def test_ticket_is_decided_on_its_card(lab, widgets):
    pending = lab.call("send_mail", {"to": "eve"}, agent="bot")
    widgets.send_message("dashboard", view=1, shown=True)
    card = widgets.find_widget(kind="card")
    assert "eve" in card.value
    widgets.send_message("card", decision="reject", texts=None, reason="Unknown recipient.")
    wait_until(lambda: card.comm is None)
    ticket = lab.ticket(pending)
    assert (ticket.state, ticket.reason) == ("rejected", "Unknown recipient.")


def test_new_card_ignores_a_click_aimed_at_the_controls_that_it_displaces(lab, widgets, monkeypatch):
    monkeypatch.setattr("reachlab.notebook.approval_cards._MOVED_CARD_LOCK_SECONDS", 60)
    lab.call("send_mail", {"to": "eve"}, agent="bot")
    widgets.send_message("dashboard", view=1, shown=True)
    assert widgets.find_widget(kind="card").options["locked"]
