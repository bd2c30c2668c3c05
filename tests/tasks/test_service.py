import asyncio
import threading
import time

import pytest

import reachlab as rl
from tests.support.waiting import wait_until


@pytest.fixture
def release_event(lab):
    """Registers `run_job`, which runs one call at a time and blocks until the returned event is set."""
    release_event = threading.Event()
    release_event.started_names = []

    @lab.tool(concurrency=1)
    def run_job(name: str = "a") -> str:
        "Run a job."
        release_event.started_names.append(name)
        release_event.wait(20)
        return f"did {name}"

    yield release_event
    release_event.set()


@pytest.fixture
def sleep_events(lab):
    events = []

    @lab.tool
    async def sleep_long() -> None:
        "Sleep."
        try:
            events.append("started")
            await asyncio.sleep(20)
        finally:
            events.append("stopped")

    return events


def test_submitted_task_is_stored_and_awaitable_from_another_lab(lab, release_event, reopen_lab, read_log):
    task = lab.submit("run_job")
    remote_task = reopen_lab().task(task.id)
    assert (remote_task.status, remote_task.result.status, remote_task.wait(0.05).done) == (
        "PENDING",
        "pending",
        False,
    )
    release_event.set()

    async def await_task():
        return await remote_task

    assert asyncio.run(await_task()).result.value == "did a"
    assert (task.status, task.summary, task.to_dict()["result"]["value"]) == ("SUCCEEDED", None, "did a")
    assert [(row["status"], row["request_id"]) for row in read_log()] == [("ok", task.id)]
    assert list(lab.tasks().status) == ["SUCCEEDED"]


def test_estimate_is_median_duration_of_successful_calls(lab):
    lab.tool(lambda seconds: time.sleep(seconds), name="sleep", description="Sleep.")
    lab.tool(lambda: 1, name="other", description="Be quick.")
    first = lab.submit("sleep", {"seconds": 0.05}).wait()
    durations_ms = [
        first.result.execution_ms,
        *(lab.call("sleep", {"seconds": seconds}).execution_ms for seconds in (0, 0.2)),
    ]
    assert (lab.call("sleep", {"seconds": -1}).status, lab.call("other").status) == ("error", "ok")
    assert first.estimate_seconds is None
    assert lab.submit("sleep", {"seconds": 0}).estimate_seconds == pytest.approx(
        sorted(durations_ms)[1] / 1000
    )


def test_failure_summary_is_redacted_and_escaped(lab):
    @lab.tool
    def raise_error(password: str) -> None:
        "Fail."
        raise ValueError(f"<b>{password}</b> is wrong")

    task = lab.submit("raise_error", {"password": "hunter2!"}).wait()
    assert (task.status, task.result.status) == ("FAILED", "error")
    assert "[secret]</b> is wrong" in task.summary
    assert "<b>[secret]" not in task._repr_html_()


def test_task_undergoes_the_same_checks_as_a_call(granted_lab, sent_mails):
    granted_lab.limit("1/minute", tool="get_rate")
    tasks = [
        granted_lab.submit("send", {"to": "x"}, "stranger"),
        granted_lab.submit("send", {"to": 5}),
        granted_lab.submit("sned"),
        granted_lab.submit("get_rate", {"base": "USD"}).wait(),
        granted_lab.submit("get_rate", {"base": "USD"}),
    ]
    assert [task.result.status for task in tasks] == ["denied", "invalid", "invalid", "ok", "limited"]
    assert ([task.status for task in tasks].count("FAILED"), sent_mails) == (4, [])


def test_task_waits_for_approval_and_runs_with_approved_arguments(granted_lab, sent_mails):
    approved, rejected = (granted_lab.submit("send", {"to": name}, "bot") for name in ("ann", "bo"))
    assert (approved.wait(0.05).status, approved.phase, sent_mails) == ("PENDING", "approval", [])
    assert granted_lab.approve(approved.ticket, {"to": "cy"}).value == "sent to cy"
    granted_lab.reject(rejected.ticket, "Not Bo")
    assert (approved.status, rejected.status, sent_mails) == ("SUCCEEDED", "FAILED", ["cy"])
    assert "Not Bo" in rejected.summary


def test_task_fails_when_its_ticket_expires(lab, register_tools):
    task = register_tools(lab, approval=True, approval_seconds=0.05).submit("send", {"to": "ann"}).wait()
    assert (task.status, task.summary) == ("FAILED", "The ticket expired.")


def test_task_is_invisible_to_other_agents(granted_lab):
    task = granted_lab.submit("get_rate", {"base": "USD"}, "bot")
    assert granted_lab.task(task.id, "bot").id == task.id
    with pytest.raises(rl.InputError, match="latest: none"):
        granted_lab.task(task.id, "other")
    assert granted_lab.tasks("other").empty


def test_repeated_request_id_returns_existing_task_or_call_outcome(granted_lab, sent_mails):
    first, repeated = (granted_lab.submit("send", {"to": "ann"}, request_id="a") for _ in range(2))
    assert repeated.wait().id == first.id
    assert granted_lab.submit("send", {"to": "bo"}, request_id="a").result.status == "invalid"
    granted_lab.call("send", {"to": "cy"}, request_id="b")
    assert granted_lab.submit("send", {"to": "cy"}, request_id="b").result.value == "sent to cy"
    assert sent_mails == ["ann", "cy"]


def test_queued_task_cancelled_by_another_lab_never_starts(lab, release_event, reopen_lab):
    first, second, third = (lab.submit("run_job", {"name": name}) for name in "abc")
    wait_until(lambda: release_event.started_names)
    assert (first.phase, second.phase) == ("running", "queued")
    assert "before it started" in reopen_lab().task(second.id).cancel().summary
    release_event.set()
    assert (third.wait().status, second.status, release_event.started_names) == (
        "SUCCEEDED",
        "CANCELLED",
        ["a", "c"],
    )
    assert third.cancel().status == "SUCCEEDED"


@pytest.mark.parametrize("is_other_lab", [False, True])
@pytest.mark.parametrize("agent", ["owner", "bot"])
def test_cancel_stops_a_running_tool(lab, sleep_events, reopen_lab, read_log, is_other_lab, agent):
    lab.grant("sleep_long", "bot")
    task = lab.submit("sleep_long", agent=agent)
    if task.ticket:
        reopen_lab().approve(task.ticket)
    wait_until(lambda: sleep_events)
    (reopen_lab() if is_other_lab else lab).task(task.id).cancel()
    wait_until(lambda: read_log()[0]["cause"] == "cancelled")
    assert (task.status, task.result.status, sleep_events) == ("CANCELLED", "error", ["started", "stopped"])
    assert "may have taken effect" in task.summary


def test_cancel_rejects_the_ticket(granted_lab, sent_mails):
    task = granted_lab.submit("send", {"to": "ann"}, "bot").cancel()
    assert (granted_lab.approvals(), granted_lab.approve(task.ticket).status) == ([], "rejected")
    assert (task.status, sent_mails) == ("CANCELLED", [])


def test_ban_denies_a_queued_task(lab, release_event):
    lab.submit("run_job")
    queued = lab.submit("run_job", {"name": "b"})
    wait_until(lambda: release_event.started_names)
    lab.ban("run_job")
    release_event.set()
    assert (queued.wait().result.status, release_event.started_names) == ("denied", ["a"])


def test_close_finishes_started_tasks_and_defers_queued_ones(lab, release_event, reopen_lab):
    first, second = (lab.submit("run_job", {"name": name}).id for name in "ab")
    threading.Timer(0.3, release_event.set).start()
    lab.close()
    reopened_lab = reopen_lab()
    assert (
        reopened_lab.task(first).status,
        reopened_lab.task(second).phase,
        release_event.started_names,
    ) == (
        "SUCCEEDED",
        "stranded",
        ["a"],
    )
    with pytest.raises(rl.InputError, match="once run_job is loaded"):
        reopened_lab.task(second).wait()
    reopened_lab.tool(lambda name: f"now {name}", name="run_job", description="Run a job.")
    assert reopened_lab.task(second).wait().result.value == "now b"


def test_prune_keeps_pending_tasks(lab, release_event, reopen_lab, monkeypatch):
    first, second = (lab.submit("run_job", {"name": name}).id for name in "ab")
    lab.submit("unknown")
    threading.Timer(0.3, release_event.set).start()
    lab.close()
    reopened_lab, now = reopen_lab(), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 30 * 86400)
    reopened_lab.prune("1d")
    assert (reopened_lab.task(second).status, first in set(reopened_lab.tasks().id)) == ("PENDING", False)
