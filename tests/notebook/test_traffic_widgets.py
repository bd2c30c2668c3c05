import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

SETUP = f"""
%load_ext reachlab
import sys, threading, time
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.support.sample_tools import SampleTools
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call
SampleTools().register_tools(lab)
lab.grant("*", "bot")
server = FakeOpenAIServer(*[build_tool_call("get_rate", base="USD"), build_answer("7.1 yuan.")] * 2)
model = server.__enter__().create_model()
lab.run("<i>First</i> $5 to $9", model, show=False)
def wait_for_poller_count(expected):
    count_pollers = lambda: sum(thread.name == "reachlab-dashboard" for thread in threading.enumerate())
    for _ in range(40):
        if count_pollers() != expected: time.sleep(0.05)
    return count_pollers()
"""


def save_screenshots(notebook, index, name):
    """Save a screenshot in each theme to the directory REACHLAB_SCREENSHOTS, if that is set."""
    if directory := os.environ.get("REACHLAB_SCREENSHOTS"):
        for theme in ("dark", "light"):
            notebook.set_theme(theme)
            notebook.save_screenshot(f"{directory}/{name}-{theme}.png", index)


@pytest.mark.browser
def test_trace_review_and_dashboard_controls_update_the_lab(jupyter):
    notebook = jupyter.open_notebook(
        SETUP, "run = lab.run('Second', model)", "%reach review", "%reach dashboard"
    )
    notebook.run_cells(0, 1)

    def run_assertion_cell(code):
        notebook.run_cells(notebook.add_cell(code))

    trace = notebook.locate_output(1)
    notebook.expect_text(1, "Answer: 7.1 yuan.")
    trace.get_by_role("button", name="Right").first.click()
    expect(trace.get_by_role("button", name="Clear")).to_have_count(1)
    trace.get_by_label("Should be").last.focus()
    trace.get_by_label("Should be").last.select_option("send_mail")
    notebook.expect_text(1, "wrong, should be send_mail")
    save_screenshots(notebook, 1, "trace")

    notebook.run_cells(2)
    notebook.expect_text(2, "1 of 2")
    notebook.expect_text(2, "<i>First</i> $5 to $9")
    save_screenshots(notebook, 2, "review")
    review, keyboard = notebook.locate_output(2), notebook.page.keyboard
    review.get_by_role("button", name="Right (r)").dblclick(delay=150)
    notebook.expect_text(2, "2 of 2. 1 marked.")
    review.get_by_label("Should be").fill("se")
    with notebook.occupy_kernel():
        review.get_by_role("button", name="Wrong").click()
        keyboard.press("r")
        notebook.expect_text(2, "Queued: Wrong")
    notebook.expect_text(2, "End of queue. 2 marked.")
    review.get_by_label("Review").press("k")
    notebook.expect_text(2, "Marked wrong, should be send_mail")
    expect(review.get_by_label("Should be")).to_have_value("")
    keyboard.press("c")
    notebook.expect_text(2, "2 of 2. 1 marked.")
    expect(review.locator("[aria-disabled]")).to_have_count(0)
    keyboard.type("tnope\n")
    notebook.expect_text(2, "no tool is named 'nope'")
    expect(review.get_by_label("Should be")).to_have_value("nope")
    expect(review.locator("[aria-disabled]")).to_have_count(0)
    keyboard.type("tse\n")
    notebook.expect_text(2, "1 of 2 marked picks right: 50.0%")
    notebook.expect_text(2, "%reach marked-cases cases.jsonl")
    save_screenshots(notebook, 2, "review-summary")
    run_assertion_cell(
        "assert list(lab.picks()['expected']) == ['send_mail', 'none', 'get_rate', 'send_mail']"
    )

    notebook.run_cells(3, 3)
    dashboard = notebook.locate_output(3)
    run_assertion_cell(
        "assert wait_for_poller_count(1) == 1; lab.call('send_mail', {'to': 'eve'}, agent='bot')"
    )
    notebook.expect_text(3, "1 open ticket")
    dashboard.get_by_label("Tool").select_option("get_rate")
    dashboard.get_by_label("Agent").select_option("bot")
    dashboard.get_by_role("button", name="Ban").dblclick()
    notebook.expect_text(3, "1 ban.")
    run_assertion_cell("assert lab.call('get_rate', {'base': 'USD'}, agent='bot').status == 'denied'")
    notebook.expect_text(3, "get_rate is banned")
    save_screenshots(notebook, 3, "dashboard")
    dashboard.get_by_role("button", name="Approve").press("Enter")
    notebook.expect_text(3, "0 open tickets")
    run_assertion_cell("lab.ban('send_mail', 'bot')")
    notebook.expect_text(3, "2 bans.")
    dashboard.get_by_role("button", name="Lift").first.dblclick(delay=150)
    run_assertion_cell("assert len(lab.dashboard().bans) == 1")
    notebook.expect_text(3, "1 ban.")
    with notebook.occupy_kernel():
        dashboard.get_by_role("button", name="Lift").press("Enter")
        notebook.expect_text(3, "Queued: Lift.")
    notebook.expect_text(3, "0 bans.")
    jupyter.evaluate_js("panel.content.widgets[3].model.outputs.clear()")
    run_assertion_cell(
        "assert lab.call('get_rate', {'base': 'USD'}, agent='bot').ok and wait_for_poller_count(0) == 0"
    )

    notebook.run_cells(3)
    notebook.expect_text(3, "Recent calls")
    notebook.save_file()
    saved_json = notebook.path.read_text()
    run_assertion_cell("lab.close(); assert wait_for_poller_count(0) == 0")
    expect(dashboard.get_by_role("button")).to_have_count(0)
    expect(trace.get_by_role("button")).to_have_count(0)

    notebook_copy = jupyter.open_notebook("")
    jupyter.close_notebook()
    notebook_copy.path.write_text(saved_json)
    notebook_copy._open_document()
    notebook_copy.expect_text(1, "wrong, should be send_mail")
    notebook_copy.expect_text(3, "Recent calls")
    assert "model not found" not in notebook_copy.get_output_text(1) + notebook_copy.get_output_text(
        2
    ) + notebook_copy.get_output_text(3)
