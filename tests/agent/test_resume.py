"""Resuming runs after an approval, an interrupt or a killed process."""

import asyncio
import getpass
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_answer, build_http_error, build_tool_call, build_tool_calls
from tests.support.interrupts import expect_interrupt
from tests.support.sample_tools import DONE, get_tool_results
from tests.support.waiting import wait_until

MAIL = build_tool_call("send_mail", to="ann")


def read_stored_bytes(lab):
    return b"".join(path.read_bytes() for path in lab.folder.rglob("*") if path.is_file())


def test_run_waits_for_approval_then_resumes(lab, sample_tools, start_server):
    run = lab.run(
        "Mail Ann.",
        start_server(build_tool_calls(("send_mail", {"to": "ann"}), text="She asked."), DONE).create_model(),
    )
    assert (run.status, run.wait(0.3).status, sample_tools.sent) == ("waiting", "waiting", [])
    ticket = lab.ticket(run.ticket)
    assert (ticket.request, ticket.reasoning) == ("Mail Ann.", "She asked.")
    with pytest.raises(rl.ReachlabError, match=ticket.id):
        _ = run.answer
    with pytest.raises(rl.InputError, match="still waiting"):
        run.reply("Well?")
    assert lab.approve(ticket).value == "sent to ann"
    assert (run.answer, run.calls[0].status, sample_tools.sent) == ("Done.", "ok", ["ann"])


def test_multiple_tickets_in_one_step_are_decided_once_each(lab, sample_tools, start_server):
    mails = [("send_mail", {"to": name}) for name in ("ann", "bo", "cy")]
    server = start_server(build_tool_calls(*mails, ("get_rate", {"base": "USD"})), DONE)
    run = lab.run("Mail them.", server.create_model())
    ann, bo, cy = run.tickets
    approver = getpass.getuser()
    assert lab.approve(cy, {"to": 5}).status == "invalid"
    lab.approve(cy, {"to": "di"})
    asyncio.run(lab.areject(bo, "Not Bo"))
    assert (run.status, run.tickets, server.request_count) == ("waiting", [ann], 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lab.approve, [ann] * 4))
    assert (run.wait(20).answer, sample_tools.sent, sample_tools.rate_requests, server.request_count) == (
        "Done.",
        ["di", "ann"],
        ["USD"],
        2,
    )
    _, rejected, edited, _ = get_tool_results(server.requests[-1])
    assert "Not Bo" in rejected
    assert "changed the arguments" in edited
    lab.close()
    assert f'send_mail(to="cy")\n    Edited and approved by {approver}: send_mail(to="di")' in repr(run)
    assert f'send_mail(to="bo")\n    Rejected by {approver}\n' in repr(run)
    assert f"Edited and approved by {approver}: send_mail(to=&#34;di&#34;)" in run._repr_html_()


def test_standing_approval_skips_later_tickets(lab, sample_tools, start_server):
    run = lab.run("Mail.", start_server(MAIL, build_tool_call("send_mail", to="bo"), DONE).create_model())
    lab.approve(run.ticket, always=True)
    assert (run.answer, sample_tools.sent) == ("Done.", ["ann", "bo"])


def test_run_resumes_after_ticket_expires(lab, start_server):
    lab.tool(lambda: 1, name="wipe", description="Wipe.", approval_seconds=0.05)
    server = start_server(build_tool_call("wipe"), DONE)
    assert lab.run("Wipe.", server.create_model()).wait(20).answer == "Done."
    assert "expired" in get_tool_results(server.requests[-1])[0]


def test_decision_in_another_lab_instance_resumes_run(lab, sample_tools, start_server):
    run = lab.run("Mail.", start_server(MAIL, DONE).create_model())
    with rl.Lab(lab.folder) as other_lab:
        assert other_lab.approve(run.ticket).status == "pending"
    wait_until(lambda: run.status == "answered")
    assert sample_tools.sent == ["ann"]


def test_waiting_run_keeps_variant_and_history_after_restart(lab, sample_tools, start_server):
    lab.variant("short", {"send_mail": {"name": "mail"}})
    server = start_server(
        build_answer("Whom?"),
        build_tool_call("get_rate", base="USD"),
        build_tool_call("mail", to="ann"),
        DONE,
    )
    run = lab.run("Mail.", server.create_model(seed=7), "short", temperature=0.2).reply("Ann.")
    lab.remove_variant("short")
    lab.close()
    with rl.Lab(lab.folder) as reopened:
        assert f"resume {run.id}" in reopened.approve(run.ticket).note
        with pytest.raises(rl.InputError, match="none is loaded here"):
            reopened.resume(run.id)
        sample_tools.register_tools(reopened)
        resumed = reopened.resume(run.id)
    assert (resumed.answer, [result.value for result in resumed.calls]) == ("Done.", [7.1, "sent to ann"])
    assert (sample_tools.rate_requests, sample_tools.sent) == (["USD"], ["ann"])
    before, after = server.requests[-2:]
    assert after | {"messages": after["messages"][:-2]} == before


def test_concurrent_resumes_execute_each_step_once(lab, sample_tools, start_server):
    server = start_server(MAIL, build_tool_call("get_rate", base="USD"), DONE, delay=0.1)
    run = lab.run("Mail.", server.create_model())
    lab.close()
    with rl.Lab(lab.folder) as first_lab, rl.Lab(lab.folder) as second_lab, ThreadPoolExecutor() as pool:
        sample_tools.register_tools(first_lab).register_tools(second_lab)
        first_lab.approve(run.ticket)
        answers = list(
            pool.map(lambda target: target.resume(run.id).answer, (first_lab, second_lab, first_lab))
        )
    assert (answers, sample_tools.sent, sample_tools.rate_requests, server.request_count) == (
        ["Done."] * 3,
        ["ann"],
        ["USD"],
        3,
    )


SELF_KILLING_SCRIPT = """
import os, sys, reachlab as rl
lab = rl.Lab(sys.argv[1])

@lab.tool(approval=False)
def send_mail(to: str, text: str = "") -> str:
    '''Send a mail.'''
    print("sent", flush=True)
    os.kill(os.getpid(), 9)

lab.run("Mail.", rl.Model("openai:scripted", base_url=sys.argv[2]))
"""


def test_call_in_killed_process_is_not_repeated_on_resume(lab, sample_tools, start_server):
    server = start_server(MAIL, DONE)
    process = subprocess.run(
        [sys.executable, "-c", SELF_KILLING_SCRIPT, lab.folder, server.url], capture_output=True, text=True
    )
    assert process.stdout == "sent\n", process.stderr
    assert lab.trace().status == "running"
    assert (lab.resume(lab.trace()).answer, sample_tools.sent, lab.approvals()) == ("Done.", [], [])
    assert "outcome is unknown" in get_tool_results(server.requests[-1])[0]


def test_interrupt_cancels_run_and_rejects_its_tickets(lab, sample_tools, start_server):
    started = []

    @lab.tool(approval=False)
    async def sleep_long() -> None:
        """Take long."""
        await asyncio.sleep(0.2)
        started.append(1)
        await asyncio.sleep(60)

    server = start_server(build_tool_calls(("send_mail", {"to": "ann"}), ("sleep_long", {})), DONE)
    with expect_interrupt(lambda: started) as interrupt:
        lab.run("Go.", server.create_model())
    run = interrupt.value.run.wait(20)
    assert (run.status, lab.approvals()) == ("cancelled", [])
    assert run.reply("Never mind.").answer == "Done."
    assert "may or may not have taken effect" in get_tool_results(server.requests[-1])[1]
    assert (lab.resume(run).answer, started, sample_tools.sent) == ("Done.", [1], [])


def test_trace_reloads_changes_from_another_lab_instance(lab, sample_tools, start_server):
    run = lab.run("Go.", start_server(build_http_error(401), DONE).create_model())
    with rl.Lab(lab.folder) as other_lab:
        sample_tools.register_tools(other_lab)
        other_lab.resume(run.id)
    assert lab.trace(run.id).answer == "Done."


def test_approval_does_not_resume_cancelled_run(lab, sample_tools, start_server):
    server = start_server(MAIL, DONE)
    run = lab.run("Mail.", server.create_model())
    ticket = run.ticket
    run.cancel()
    assert lab.approve(ticket).status == "rejected"
    assert (run.status, sample_tools.sent, server.request_count) == ("cancelled", [], 1)


def test_failed_step_save_executes_no_call(lab, sample_tools, start_server):
    lab._db.execute("CREATE TRIGGER full BEFORE INSERT ON steps BEGIN SELECT json('the disk is full'); END")
    with pytest.raises(rl.ReachlabError):
        lab.run("Rate?", start_server(build_tool_call("get_rate", base="USD"), DONE).create_model())
    assert (lab.trace().status, sample_tools.rate_requests) == ("cancelled", [])
    lab._db.execute("DROP TRIGGER full")
    assert (lab.resume(lab.trace()).answer, sample_tools.rate_requests) == ("Done.", [])


def test_model_credentials_are_never_stored(lab, sample_tools, start_server, monkeypatch):
    server = start_server(MAIL, build_http_error(401), build_http_error(401), DONE)
    url = server.url.replace("//", "//me:in-the-url@")
    run = lab.run(
        "Mail.", rl.Model("openai:m", base_url=url, api_key="the-key", headers={"X-Key": "in-a-header"})
    )
    assert not [
        secret for secret in (b"the-key", b"in-the-url", b"in-a-header") if secret in read_stored_bytes(lab)
    ]
    lab.close()
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-endpoint")
    with rl.Lab(lab.folder) as reopened:
        sample_tools.register_tools(reopened)
        reopened.approve(run.ticket)
        assert "model=" in repr(reopened.resume(run.id))
        reopened.resume(run.id, server.create_model(api_key="given-again"))
    assert [headers.get("Authorization") for headers in server.headers[1:]] == [None, "Bearer given-again"]


def test_secrets_are_redacted_in_stored_run_and_trace(lab, start_server):
    passwords, rendered_traces = [], []
    lab.secret("lab-secret-value")

    @lab.tool(read_only=True)
    def log_in(password: str) -> str:
        """Log in."""
        passwords.append(password)
        return "welcome lab-secret-value"

    thought = "I will use lab-secret-value now."
    server = start_server(
        build_tool_calls(("log_in", {"password": "hunter2222"}), text=thought),
        build_answer("Used hunter2222 here."),
    )
    run = lab.run(
        "Log in with lab-secret-value.",
        server.create_model(),
        show=lambda run: rendered_traces.append(run._repr_html_()),
    )
    assert passwords == ["hunter2222"]
    assert "lab-secret" not in str(server.requests[0]) + get_tool_results(server.requests[1])[0]
    all_text = str([rendered_traces, run, run.to_dict(), run.messages(), run.steps, read_stored_bytes(lab)])
    assert "lab-sec" not in all_text
    assert "hunter2" not in all_text


def test_password_in_query_is_redacted_once_passed_as_secret_argument(lab, start_server):
    @lab.tool
    def log_in(password: str) -> int:
        """Log in."""
        return len(password)

    run = lab.run(
        "Log in with hunter2222.",
        start_server(build_tool_call("log_in", password="hunter2222"), DONE).create_model(),
    )
    with rl.Lab(lab.folder) as other_lab:
        assert "hunter2" not in repr(run) + repr(other_lab.trace())
    assert (lab.approve(run.ticket).value, run.answer) == (10, "Done.")


@pytest.mark.parametrize("approval", [False, True])
def test_run_waits_for_task_tool_within_one_step(lab, start_server, approval):
    lab.tool(lambda: "built", name="build", task=True, approval=approval)
    server = start_server(build_tool_call("build"), DONE)
    run = lab.run("Build it.", server.create_model())
    if approval:
        assert (run.status, lab.tasks().phase.tolist()) == ("waiting", ["approval"])
        lab.approve(run.ticket)
    assert (run.answer, len(run.steps), get_tool_results(server.requests[-1])) == ("Done.", 2, ["built"])
    assert lab.tasks().status.tolist() == ["SUCCEEDED"]


def test_cancelling_a_run_cancels_its_task(lab, start_server):
    started, stopped = threading.Event(), threading.Event()

    @lab.tool(task=True, approval=False)
    async def build():
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    with ThreadPoolExecutor() as pool:
        pool.submit(lab.run, "Build it.", start_server(build_tool_call("build"), DONE).create_model())
        assert started.wait(20)
        assert lab.trace().cancel().status == "cancelled"
    assert stopped.wait(20)
    assert lab.tasks().status.tolist() == ["CANCELLED"]
