"""Pruning deletes old records and retains those that are still referenced."""

import time

import numpy as np
import pytest

import reachlab as rl
from tests.support import logs
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call


@pytest.fixture
def payments(lab):
    payments = []
    lab.tool(lambda: "seen", name="lookup", read_only=True)
    lab.tool(lambda: payments.append(1) or "x" * 500, name="pay", approval=False)
    lab.tool(lambda: "sent", name="send", approval=True, approval_seconds=90 * 86400)
    return payments


def backdate_records(lab, days):
    """Move all timestamps `days` into the past, then log a new call."""
    for table, columns in {"calls": ["at"], "runs": ["started_at", "ended_at"], "requests": ["at"]}.items():
        lab._db.execute(
            f"UPDATE {table} SET {', '.join(f'{column} = {column} - {days * 86400}' for column in columns)}"
        )
    lab.call("lookup")


def test_old_calls_are_deleted_and_space_is_freed(lab):
    logs.insert_calls(lab, time.time() - np.linspace(40, 0, 30_000) * 86400, result="x" * 200)
    summary = lab.prune("10d")
    assert (summary.calls, len(lab.calls())) == (22_500, 7500)
    assert summary.freed_bytes > 22_500 * 200
    assert sum(file.stat().st_size for file in lab.folder.glob("lab.sqlite*")) < 7500 * 400


def test_call_ids_are_not_reused(lab, payments):
    last_id = [lab.call("lookup").id for _ in range(3)][-1]
    lab.prune("now")
    assert lab.call("lookup").id == last_id + 1


def test_open_and_approved_tickets_are_retained(lab, payments):
    waiting, approved, closed = (lab.call("send", request_id=name).ticket for name in "abc")
    lab.call("send", request_id="a")
    lab.approve(closed)
    with rl.Lab(lab.folder) as other_lab:
        lab.remove("send")
        assert other_lab.approve(approved).status == "pending"
    backdate_records(lab, 30)
    assert lab.prune("1d").kept == 2
    assert [lab.ticket(ticket).state for ticket in (waiting, approved)] == ["open", "approved"]
    assert lab.reject(waiting).status == "rejected"
    with pytest.raises(rl.InputError, match="no ticket"):
        lab.ticket(closed)


def test_recent_request_id_replays_and_pruned_id_does_not_rerun(lab, payments):
    lab.call("pay", request_id="old")
    backdate_records(lab, 5)
    lab.call("pay", request_id="live")
    backdate_records(lab, 5)
    lab.prune("now")
    assert lab.call("pay", request_id="live").value == "x" * 500
    assert "pruned" in lab.call("pay", request_id="old").error
    assert len(payments) == 2 and lab._db.query("SELECT count(*) FROM payloads") == [(1,)]


def test_recent_request_id_retains_its_fallback_result(lab, payments):
    def fail_transiently() -> str:
        raise rl.TransientError("Down.")

    lab.tool(fail_transiently, read_only=True, retries=0, fallback="lookup")
    lab.call("fail_transiently", request_id="a")
    backdate_records(lab, 1)
    lab.prune("now")
    assert lab.call("fail_transiently", request_id="a").value == "seen"


def test_waiting_runs_and_labelled_calls_are_retained_with_history(lab, payments):
    turn_replies = [build_tool_call("lookup"), build_answer("Seen.")]
    with FakeOpenAIServer(*turn_replies * 4, build_tool_call("send"), build_answer("Sent.")) as server:
        model = server.create_model()
        lab.run("Forgotten.", model)
        labelled = lab.run("Before the mark.", model).reply("Marked.")
        lab.mark(labelled.calls[0].id, True)
        waiting = lab.run("Before the wait.", model).reply("Waiting.")
        backdate_records(lab, 30)
        summary = lab.prune("1d")
        assert (summary.runs, summary.calls, summary.kept) == (1, 1, 4)
        assert "Forgotten." not in set(lab.runs()["query"])
        with rl.Lab(lab.folder) as reopened_lab:
            assert reopened_lab.trace(labelled.id).answer == "Seen."
        lab.approve(waiting.tickets[0])
        assert waiting.answer == "Sent."
