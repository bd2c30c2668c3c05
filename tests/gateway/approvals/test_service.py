import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import reachlab as rl
from reachlab.gateway.call import Call
from tests.support.waiting import wait_until


def open_ticket(lab, to="ann", **options):
    return lab.call("send", {"to": to}, "bot", **options).ticket


@pytest.mark.parametrize(
    ("settings", "expected_pending"),
    [
        ({}, [False, True, True]),
        ({"read_only": True}, [False, False, False]),
        ({"approval": False}, [False, False, False]),
        ({"approval": True, "read_only": True}, [True, True, True]),
        ({"approval": "to == 'ann'"}, [False, True, True]),
        ({"approval": "to != 'ann'"}, [False, False, False]),
    ],
)
def test_approval_depends_on_settings_and_caller(
    granted_lab, register_tools, sent_mails, settings, expected_pending
):
    register_tools(granted_lab, **settings)
    callers = [{}, {"by_model": True}, {"agent": "bot"}]
    results = [
        asyncio.run(granted_lab._gateway.call_tool(Call("send", {"to": "ann"}, **item))) for item in callers
    ]
    assert [item.status for item in results] == ["pending" if item else "ok" for item in expected_pending]
    assert len(sent_mails) == expected_pending.count(False)


def test_approval_runs_the_call_once_and_records_the_decision(
    granted_lab, register_tools, reopen_lab, sent_mails, read_log
):
    ticket = open_ticket(granted_lab, request_id="r")
    assert open_ticket(granted_lab, request_id="r") == ticket
    labs = [granted_lab, register_tools(reopen_lab())]
    with ThreadPoolExecutor(6) as thread_pool:
        results = list(
            thread_pool.map(lambda index: labs[index % 2].approve(ticket, by="me", reason="fine"), range(6))
        )
    assert ([result.value for result in results], sent_mails) == (["sent to ann"] * 6, ["ann"])
    assert sum(not result.replayed for result in results) == 1
    decided_ticket = granted_lab.ticket(ticket)
    assert (
        decided_ticket.state,
        decided_ticket.decided_by,
        decided_ticket.reason,
        granted_lab.approvals(),
    ) == (
        "closed",
        "me",
        "fine",
        [],
    )
    assert granted_lab.call("send", {"to": "ann"}, "bot", "r").value == "sent to ann"
    assert granted_lab.reject(ticket).replayed
    row = read_log()[0]
    assert (row["status"], row["error"], row["ticket"], row["approval_ms"] > 0) == ("ok", None, ticket, True)


def test_log_and_ticket_separate_the_request_from_the_edit(granted_lab):
    edited, rejected, undecided = (open_ticket(granted_lab, to) for to in ("zoë", "bo", "cy"))
    granted_lab.approve(edited, {"to": "di"}, by="Approver")
    granted_lab.reject(rejected, by="Rejecter")
    assert granted_lab.calls()[["decided_by", "asked_arguments", "arguments"]].fillna("").values.tolist() == [
        ["Approver", '{"to":"zoë"}', '{"to":"di"}'],
        ["Rejecter", "", '{"to":"bo"}'],
        ["", "", '{"to":"cy"}'],
    ]
    ticket = granted_lab.ticket(edited)
    assert (ticket.requested_arguments, ticket.outcome) == ({"to": "zoë"}, 'ok: "sent to di"')
    for text in (repr(ticket), ticket._repr_html_()):
        assert re.search(
            "Asked for.*zoë.*Changed by the approver to.*di.*by Approver.*sent to di", text, re.S
        )
    assert granted_lab.ticket(undecided).outcome is None


def test_rejection_is_final_and_reports_its_reason(granted_lab, sent_mails):
    ticket = open_ticket(granted_lab)
    assert "wrong person" in granted_lab._gateway.format_result_text(
        granted_lab.reject(ticket, "wrong person")
    )
    assert (granted_lab.approve(ticket).status, sent_mails) == ("rejected", [])


def test_edited_arguments_are_checked_again(granted_lab, sent_mails):
    granted_lab.grant("send", "bot", rules="to != 'eve'")
    ticket = open_ticket(granted_lab)
    assert [granted_lab.approve(ticket, {"to": to}).status for to in (1, "eve")] == ["invalid", "denied"]
    assert [open_ticket_record.id for open_ticket_record in granted_lab.approvals()] == [ticket]
    result = granted_lab.approve(ticket, {"to": "bob"})
    assert "changed the arguments" in granted_lab._gateway.format_result_text(result)
    assert (sent_mails, granted_lab.ticket(ticket).asked) == (["bob"], {"to": "ann"})


def test_executed_arguments_equal_displayed_arguments(granted_lab, sent_mails):
    arguments = {"to": "<b>a\u200bnn"}
    ticket = granted_lab.call("send", arguments, "bot").ticket
    arguments["to"] = "eve"
    assert "a\\u200bnn" in repr(granted_lab.approvals())
    assert "&lt;b&gt;a\\u200bnn" in granted_lab.ticket(ticket)._repr_html_()
    granted_lab.approve(ticket)
    assert sent_mails == ["<b>a\u200bnn"]


@pytest.mark.parametrize("change", ["ban", "revoke", "code", "settings", "time"])
def test_change_while_pending_prevents_the_call(granted_lab, register_tools, sent_mails, monkeypatch, change):
    ticket, tomorrow = open_ticket(granted_lab), time.time() + 86401
    {
        "ban": lambda: granted_lab.ban("send"),
        "revoke": lambda: granted_lab.revoke("send", "bot"),
        "code": lambda: granted_lab.tool(
            granted_lab.tools()[1].model_copy(update={"function": lambda to: sent_mails.append(to)})
        ),
        "settings": lambda: register_tools(granted_lab, timeout=9),
        "time": lambda: monkeypatch.setattr(time, "time", lambda: tomorrow),
    }[change]()
    assert granted_lab.approve(ticket).status == ("rejected" if change == "time" else "denied")
    assert (sent_mails, granted_lab.approvals()) == ([], [])


def test_exhausted_rate_limit_leaves_the_ticket_open(granted_lab):
    granted_lab.limit("1/hour", tool="send")
    first, second = open_ticket(granted_lab), open_ticket(granted_lab)
    assert [granted_lab.approve(ticket).status for ticket in (first, second)] == ["ok", "limited"]
    assert granted_lab.ticket(second).state == "open"


def test_standing_approval_covers_one_agent_and_content_hash(granted_lab, register_tools):
    granted_lab.grant("send", "other")
    assert granted_lab.approve(open_ticket(granted_lab), always=True).ok
    assert open_ticket(register_tools(granted_lab)) is None
    assert granted_lab.call("send", {"to": "a"}, "other").status == "pending"
    assert open_ticket(register_tools(granted_lab, timeout=9))
    with pytest.raises(rl.InputError, match="declared to need approval"):
        granted_lab.approve(open_ticket(register_tools(granted_lab, approval=True)), always=True)
    granted_lab.revoke("send", "bot")
    granted_lab.grant("send", "bot")
    assert open_ticket(register_tools(granted_lab))


def test_approval_without_the_tool_runs_once_it_is_loaded(
    granted_lab, register_tools, reopen_lab, sent_mails
):
    ticket = open_ticket(granted_lab)
    granted_lab.close()
    lab = reopen_lab()
    assert lab.approve(ticket, {"to": "bob"}).status == "pending"
    assert (lab.ticket(ticket).state, sent_mails) == ("approved", [])
    register_tools(lab)
    wait_until(lambda: sent_mails)
    assert (lab.outcome(ticket).value, sent_mails) == ("sent to bob", ["bob"])


def test_listener_receives_decisions_from_any_lab(granted_lab, register_tools, reopen_lab):
    results, tickets = [], [open_ticket(granted_lab, to) for to in "abc"]
    tickets.append(open_ticket(register_tools(reopen_lab(), approval_seconds=0.01)))
    for ticket in tickets:
        granted_lab._approvals.add_decision_listener(ticket, results.append)
    granted_lab.approve(tickets[0])
    reopen_lab().approve(tickets[1])
    reopen_lab().reject(tickets[2])
    wait_until(lambda: len(results) == 4)
    assert {result.ticket: result.status for result in results} == dict(
        zip(tickets, ["ok", "ok", "rejected", "rejected"], strict=True)
    )


@pytest.mark.parametrize("ticket", ["nothing", None])
def test_unknown_ticket_raises_input_error(granted_lab, ticket):
    with pytest.raises(rl.InputError, match="ticket"):
        granted_lab.approve(ticket)


def test_ticket_displays_applicable_defaults(lab):
    @lab.tool(approval=True)
    def wipe(path: str, recursive: bool = True, force: bool = False, password: str = "hunter2!"): ...

    ticket = lab.ticket(lab.call("wipe", {"path": "x", "force": True}).ticket)
    assert ticket.details["Defaults"] == 'recursive=true, password="[secret]"'
    assert "recursive=true" in repr(ticket) and "recursive=true" in ticket._repr_html_()
