"""Runs and their approval cards, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect

import reachlab as rl
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_chunk,
    build_completion,
    build_stream,
    build_tool_calls,
    get_query,
)
from tests.support.sample_tools import DONE
from tests.support.waiting import wait_until

SETUP = """
%load_ext reachlab
import reachlab as rl
model = rl.Model("openai:scripted", base_url={url!r})

def send_mail(to: str, text: str) -> str:
    '''Send a mail.'''
    with open("outbox.txt", "a", encoding="utf-8") as outbox:
        print(to, text, sep=": ", file=outbox)
    return "sent"

lab.tool(send_mail)
lab.tool(send_mail, name="sign", approval=True);
"""
INVISIBLE_TEXT = "<b>Pay</b> $5 to $9\u202e\U000e0041"


def generate_reply(body):
    """Call a mail tool for each name in the request, and then answer with the last tool result."""
    names, last_message = get_query(body).split()[1:], body["messages"][-1]
    if names == ["slowly"]:
        return build_stream(
            build_chunk(content="I am thinking it over "), send_done=False, after_body="stall"
        )
    if last_message["role"] == "tool":
        return build_completion({"content": f"I heard: {last_message['content']}"}, prompt_tokens=900)
    tool = "sign" if get_query(body).startswith("Sign") else "send_mail"
    mails = [(tool, {"to": name, "text": INVISIBLE_TEXT if name == "eve" else "Hi"}) for name in names]
    return build_tool_calls(*mails, text="I should write.")


@pytest.fixture
def notebook(jupyter):
    with FakeOpenAIServer(generate_reply) as server:
        notebook = jupyter.open_notebook(SETUP.format(url=server.url))
        notebook.run_cells()
        yield notebook


def run_new_cell(notebook, source, **options):
    index = notebook.add_cell(source)
    notebook.run_cells(index, **options)
    return index


def find_button(notebook, index, name):
    return notebook.locate_output(index).get_by_role("button", name=name, exact=True)


def read_outbox(notebook):
    path = notebook.directory / "outbox.txt"
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def assert_run_answered(notebook, index, answer):
    """Assert that the run has answered, its trace appears once, and its card is removed."""
    notebook.expect_text(index, f"Answer: {answer}")
    expect(notebook.locate_output(index).get_by_role("button", name="Approve")).to_have_count(0)
    assert notebook.get_output_text(index).count("Thought: I should write.") == 1


@pytest.mark.browser
def test_each_card_button_applies_its_decision(notebook):
    approve_cell = run_new_cell(notebook, "lab.run('Mail eve', model)")
    notebook.expect_text(approve_cell, r'"<b>Pay</b> $5 to $9\u202e\U000e0041"')
    assert (notebook.get_output_text(approve_cell).count("to\neve"), read_outbox(notebook)) == (1, [])
    find_button(notebook, approve_cell, "Approve").dblclick()
    assert_run_answered(notebook, approve_cell, "I heard: sent")
    assert read_outbox(notebook) == [f"eve: {INVISIBLE_TEXT}"]

    edit_cell = run_new_cell(notebook, "%%reach run --model model\nMail eve")
    output, keyboard = notebook.locate_output(edit_cell), notebook.page.keyboard
    output.get_by_label("Reason").focus()
    # As notebook shortcuts, these would convert the cell to Markdown, run it again, and delete it.
    for key in ("Tab", "m", "Tab", "d", "d", "Shift+Enter", "Control+a", "b", "o", "Control+s"):
        keyboard.press(key)
    expect(output.get_by_label("to", exact=True)).to_have_value("bo")
    wait_until(lambda: "Mail eve" in notebook.path.read_text())
    editor = output.get_by_label("text", exact=True)
    text = editor.input_value()
    assert text.isascii()
    for invalid_edit, expected_error in (("{", "text is not JSON"), ("5", "string")):
        editor.fill(invalid_edit)
        find_button(notebook, edit_cell, "Approve as edited").press("Enter")
        expect(output.locator(".rl-card").get_by_role("alert")).to_contain_text(expected_error)
    editor.fill(text)
    with notebook.occupy_kernel():
        find_button(notebook, edit_cell, "Approve as edited").click()
        notebook.expect_text(edit_cell, "Queued: Approve as edited")
        expect(find_button(notebook, edit_cell, "Reject")).to_be_disabled()
        expect(editor).not_to_be_editable()
        assert len(read_outbox(notebook)) == 1
    assert_run_answered(notebook, edit_cell, "I heard: [The approver changed")
    assert read_outbox(notebook)[1:] == [f"bo: {INVISIBLE_TEXT}"]

    reject_cell = run_new_cell(notebook, "run = await lab.arun('Sign cy di', model)")
    expect(find_button(notebook, reject_cell, "Reject")).to_have_count(2)
    expect(find_button(notebook, reject_cell, "Allow from now on")).to_have_count(0)
    notebook.locate_output(reject_cell).get_by_label("Reason").last.fill("Not today")
    find_button(notebook, reject_cell, "Approve").first.click(click_count=2, delay=100)
    expect(find_button(notebook, reject_cell, "Reject")).to_have_count(1)
    find_button(notebook, reject_cell, "Reject").click()
    assert_run_answered(
        notebook, reject_cell, "I heard: Error (rejected): A person rejected the call: Not today"
    )
    assert read_outbox(notebook)[2:] == ["cy: Hi"]
    notebook.expect_text(run_new_cell(notebook, "run"), "Not today")

    external_approval_cell = run_new_cell(notebook, "%reach run --model model Mail fay")
    with rl.Lab(notebook.directory / ".reachlab") as other_lab:
        other_lab.approve(other_lab.approvals()[0])
    assert_run_answered(notebook, external_approval_cell, "I heard: sent")

    allow_cell = run_new_cell(notebook, "lab.run('Mail gus', model)")
    find_button(notebook, allow_cell, "Allow from now on").click()
    assert_run_answered(notebook, allow_cell, "I heard: sent")
    assert_run_answered(notebook, run_new_cell(notebook, "lab.run('Mail hal', model)"), "I heard: sent")
    assert read_outbox(notebook)[3:] == ["fay: Hi", "gus: Hi", "hal: Hi"]
    notebook.reopen_file()
    assert_run_answered(notebook, allow_cell, "I heard: sent")
    assert "model not found" not in notebook.get_output_text(allow_cell)


@pytest.mark.browser
def test_run_output_survives_interrupt_restart_and_reopen(notebook):
    slow_cell = run_new_cell(notebook, "lab.run('Think slowly', model)", wait=False)
    notebook.expect_text(slow_cell, "I am thinking it over")
    notebook.interrupt_kernel()
    notebook.expect_text(slow_cell, "cancelled It was interrupted.")
    assert "Traceback" not in notebook.get_output_text(slow_cell)

    waiting_cell = run_new_cell(notebook, "lab.run('Mail ann', model)")
    expect(find_button(notebook, waiting_cell, "Approve")).to_be_visible()
    notebook.restart_kernel()
    notebook.expect_text(waiting_cell, "%reach approve")
    expect(find_button(notebook, waiting_cell, "Approve")).to_be_hidden()

    panel_cell = run_new_cell(notebook, "%load_ext reachlab\n%reach approvals")
    find_button(notebook, panel_cell, "Approve").click()
    notebook.expect_text(panel_cell, "runs once its tool is loaded")
    assert read_outbox(notebook) == []
    notebook.run_cells(0)
    assert_run_answered(notebook, panel_cell, "I heard: sent")

    undecided_cell = run_new_cell(notebook, "lab.run('Mail bo', model)")
    expect(find_button(notebook, undecided_cell, "Approve")).to_be_visible()
    notebook.reopen_file()
    assert_run_answered(notebook, panel_cell, "I heard: sent")
    notebook.expect_text(undecided_cell, 'send_mail(to="bo"')
    assert "model not found" not in notebook.get_output_text(undecided_cell)
    assert read_outbox(notebook) == ["ann: Hi"]


@pytest.mark.browser
def test_output_is_current_after_reload_and_external_decision(notebook):
    reloaded_cell = run_new_cell(notebook, "run = lab.run('Mail ann', model)")
    expect(find_button(notebook, reloaded_cell, "Approve")).to_be_visible()
    notebook.reload_page()
    find_button(notebook, reloaded_cell, "Approve").click()
    assert_run_answered(notebook, reloaded_cell, "I heard: sent")
    find_button(notebook, reloaded_cell, "Right").first.click()
    labels = notebook.locate_output(reloaded_cell).locator(".rl-label-controls b")
    expect(labels).to_have_text(["right", ""] * 2)  # The static copy, and the widget.
    run_new_cell(notebook, "lab.mark(run.calls[0], 'wrong')")
    expect(labels).to_have_text(["wrong", ""] * 2)
    assert "Answer: I heard: sent" in notebook.save_file().cells[reloaded_cell].outputs[0].data["text/plain"]

    repeated_cell = run_new_cell(notebook, "lab.run('Mail bo', model)")
    notebook.run_cells(repeated_cell)
    notebook.expect_text(repeated_cell, "Withdrawn, because this cell was executed again")
    notebook.restart_kernel()
    with rl.Lab(notebook.directory / ".reachlab") as other_lab:
        [ticket] = other_lab.approvals()
        other_lab.approve(ticket)
    notebook.run_cells(0)
    panel_cell = run_new_cell(notebook, "%reach approvals")
    expect(find_button(notebook, panel_cell, "Resume")).to_be_visible()
    notebook.reload_page()
    find_button(notebook, panel_cell, "Resume").dblclick()
    assert_run_answered(notebook, panel_cell, "I heard: sent")
    wait_until(lambda: "widget-view" not in str(notebook.save_file().cells[panel_cell]))
    notebook.reopen_file()
    assert_run_answered(notebook, panel_cell, "I heard: sent")
    assert read_outbox(notebook) == ["ann: Hi", "bo: Hi"]


def test_plain_ipython_prints_run_once_and_never_auto_approves(shell, lab, capsys):
    sent = []
    lab.tool(lambda: sent.append(1), name="ping", description="Ping.")
    with FakeOpenAIServer(build_tool_calls(("ping", {})), DONE, build_answer("Welcome.")) as server:
        shell.user_ns["model"] = server.create_model()
        shell.run_cell("%%reach run --model model\nPing it, won't you?").raise_error()
        assert (capsys.readouterr().out.count("Step 1"), sent) == (1, [])
        assert get_query(server.requests[0]) == "Ping it, won't you?"
        shell.run_cell(f"%reach approve {lab.approvals()[0].id}").raise_error()
        shell.run_cell("%reach trace").raise_error()
    assert "Answer: Done." in capsys.readouterr().out
