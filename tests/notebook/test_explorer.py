"""A comparison's explorer in JupyterLab. `tests/experiments/reports/test_explorer.py` covers its filters."""

import re

import pytest
from playwright.sync_api import expect

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer
from tests.support.scripted_selection import build_scripted_cases, select_by_script

pytestmark = pytest.mark.browser

SETUP = """%load_ext reachlab
import reachlab as rl
model = rl.Model("openai:scripted", base_url={url!r})
lab.load({{"air": "Readings.", "weather": "Conditions."}})
_ = lab.variant("new", {{"air": "NEW readings."}})"""


def test_label_correction_saves_all_cases_and_saved_notebook_keeps_report(jupyter):
    cases = build_scripted_cases(40, "air", "weather", "air")
    cases_text = "query,expected\n" + "".join(f"{case['query']},air\n" for case in cases)
    with FakeOpenAIServer(select_by_script, record=False) as server:
        notebook = jupyter.open_notebook(
            SETUP.format(url=server.url),
            "%reach compare cases.csv --model model --no-progress",
            files={"cases.csv": cases_text},
        )
        notebook.run_cells()
    cell, keyboard = notebook.locate_output(1), notebook.page.keyboard
    notebook.expect_text(1, "20 of 20 cases. Another 20 are held out.")
    cell.get_by_label("Search cases").focus()
    for key in ("Tab", "Enter", *["Tab"] * 6, "ArrowDown", "m"):
        keyboard.press(key)
    case_index = int(cell.locator(".rl-grid tbody td:first-child").nth(1).inner_text())
    notebook.expect_text(1, f"Case {case_index} cases.csv, row {case_index + 2}")
    cell.get_by_label("Correct label").press_sequentially("weather\n")

    notebook.reload_page()
    expect(cell.locator(".rl-cases-saver")).to_be_attached()
    cell.get_by_label("Cases file").fill("cases.csv")
    keyboard.press("Enter")
    notebook.expect_text(1, "cases.csv already exists")
    assert (notebook.directory / "cases.csv").read_text() == cases_text
    cell.get_by_label("Cases file").fill("fixed.csv")
    with notebook.occupy_kernel():
        cell.get_by_role("button", name="Save 1 correction").dblclick()
        expect(cell.get_by_role("status")).to_have_text(re.compile("Queued|Wrote"))
    notebook.expect_text(1, "Wrote 40 cases to fixed.csv, with 1 corrected label.")
    cases[case_index]["expected"] = "weather"
    saved_cases = rl.read_cases(notebook.directory / "fixed.csv")
    assert [{"query": case.query, "expected": case.expected[0]} for case in saved_cases] == cases

    notebook.restart_kernel()
    expect(cell.locator(".jupyter-widgets-disconnected").first).to_be_attached()
    with notebook.page.expect_download():
        cell.get_by_role("button", name="Save 1 correction").click()
    notebook.expect_text(1, "It omits the 20 held-out cases.")
    notebook.reopen_file()
    notebook.expect_text(1, "20 of 20 cases")
    assert "model not found" not in notebook.get_output_text(1)
    notebook.reopen_file(trusted=False)
    notebook.expect_text(1, "Most frequent confusions")
    text = notebook.get_output_text(1).strip().removeprefix("[2]:").strip()
    assert text.startswith("new beats base") and "casesKey" not in text and "createElement" not in text
