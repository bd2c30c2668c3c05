"""`aresume`, `areply` and `aoutcome`."""

import asyncio

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_answer, build_http_error, build_tool_call
from tests.support.sample_tools import DONE, get_tool_results

USD, EUR = build_tool_call("get_rate", base="USD"), build_tool_call("get_rate", base="EUR")
MAIL = build_tool_call("send_mail", to="ann")


def test_aresume_applies_max_steps_and_repeats_no_call(lab, sample_tools, start_server):
    server, statuses = start_server(USD, EUR, DONE), []
    run = lab.run("Rates?", server.create_model(), max_steps=1)
    assert (asyncio.run(lab.aresume(run)).status, server.request_count) == ("max_steps", 1)
    resumed = asyncio.run(lab.aresume(run, max_steps=3, show=lambda run: statuses.append(run.status)))
    assert resumed is run
    assert (run.answer, sample_tools.rate_requests) == ("Done.", ["USD", "EUR"])
    assert (statuses[0], statuses[-1]) == ("running", "answered")


def test_aresume_loads_run_by_id_and_uses_new_model(lab, sample_tools, start_server):
    run = lab.run("Rate?", start_server(USD, build_http_error(401)).create_model())
    assert run.status == "provider_error"
    lab.close()
    server = start_server(DONE)
    with rl.Lab(lab.folder) as reopened:
        sample_tools.register_tools(reopened)
        assert asyncio.run(reopened.aresume(run.id, server.create_model())).answer == "Done."
    assert (get_tool_results(server.requests[0]), sample_tools.rate_requests) == (["7.1"], ["USD"])


def test_areply_creates_next_turn_with_history(lab, sample_tools, start_server):
    server = start_server(build_answer("Which currency?"), USD, DONE)
    first = lab.run("Rate?", server.create_model(), system="Be brief.")
    second = asyncio.run(first.areply("Dollars."))
    assert (first.answer, second.answer) == ("Which currency?", "Done.")
    assert second.id != first.id
    assert second.conversation == first.conversation
    contents = [message["content"] for message in server.requests[-1]["messages"]]
    assert contents == ["Be brief.", "Rate?", "Which currency?", "Dollars.", None, "7.1"]


def test_areply_uses_new_model(lab, sample_tools, start_server):
    first_server, second_server = start_server(DONE), start_server(build_answer("Welcome."))
    run = lab.run("Rate?", first_server.create_model())
    assert asyncio.run(run.areply("Thanks.", second_server.create_model())).answer == "Welcome."
    assert (first_server.request_count, second_server.request_count) == (1, 1)


def test_areply_rejects_waiting_run(lab, sample_tools, start_server):
    server = start_server(MAIL, DONE)
    run = lab.run("Mail.", server.create_model())
    with pytest.raises(rl.InputError, match="still waiting"):
        asyncio.run(run.areply("Well?"))
    assert (run.status, server.request_count) == ("waiting", 1)


def test_aoutcome_is_pending_until_approval_and_call_runs_once(lab, sample_tools):
    lab.grant("send_mail", "bot")
    ticket = lab.call("send_mail", {"to": "ann"}, "bot").ticket
    assert (asyncio.run(lab.aoutcome(ticket)).status, sample_tools.sent) == ("pending", [])
    lab.approve(ticket)
    assert [asyncio.run(lab.aoutcome(ticket)).value for _ in range(2)] == ["sent to ann"] * 2
    assert sample_tools.sent == ["ann"]


def test_aoutcome_returns_rejection_reason(lab, sample_tools):
    lab.grant("send_mail", "bot")
    pending = lab.call("send_mail", {"to": "ann"}, "bot")
    lab.reject(pending, "Not today")
    outcome = asyncio.run(lab.aoutcome(pending))
    assert (outcome.status, sample_tools.sent) == ("rejected", [])
    assert "Not today" in outcome.error
