import re

import nbformat
import pytest
import yaml
from playwright.sync_api import expect

from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call, get_query
from tests.support.waiting import wait_until

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)> $5 or $9"
SETUP = """%load_ext reachlab
import reachlab as rl
model = rl.Model("openai:scripted", base_url={url!r})
lab.load({{f"tool_{{n}}": f"Does job {{n}}." for n in range(30)}} | {{"weather": "Conditions."}})
lab.load([{{"name": "air", "description": "Readings.", "input_schema": {{"properties": {{"q": {{}}}}}}}}])
cases = [{{"query": f"air case{{n}}x {markup}", "expected": "air"}} for n in range(24)]
cases += [{{"query": f"tool_{{n // 2}} {{n}}", "expected": f"tool_{{n // 2}}"}} for n in range(60)]"""


def generate_reply(body):
    """Select `air` only if it mentions smog. With a system prompt, also select it for most other cases."""
    expected_tool = get_query(body).split()[0]
    [air] = [tool["function"] for tool in body["tools"] if tool["function"]["name"].startswith("air")]
    if expected_tool == "air":
        return build_tool_call(air["name"] if "smog" in air["description"] else "weather")
    has_system_prompt = body["messages"][0]["role"] == "system"
    return build_tool_call(air["name"] if has_system_prompt and expected_tool < "tool_3" else expected_tool)


@pytest.fixture
def server():
    with FakeOpenAIServer(generate_reply, record=False) as server:
        yield server


@pytest.fixture
def notebook(jupyter, server):
    notebook = jupyter.open_notebook(
        SETUP.format(url=server.url, markup=MARKUP), "%reach workbench cases --model model"
    )
    notebook.run_cells()
    notebook.expect_text(1, "Exploratory: base is right in 71.4% of 42 cases")
    return notebook


def run_source(notebook, source):
    notebook.run_cells(index := notebook.add_cell(source))
    return notebook.get_output_text(index).strip()


def test_workbench_edits_compares_exports_and_confirms_by_keyboard(notebook, server):
    cell, keyboard = notebook.locate_output(1), notebook.page.keyboard
    cell.get_by_role("button", name="12 air → weather").press("Enter")
    notebook.expect_text(1, "12 of 42 cases")
    notebook.expect_text(1, MARKUP)
    expect(cell.get_by_label("Description of weather")).to_have_value("Conditions.")
    displayed_cases = set(re.findall(r"case\d+x", notebook.get_output_text(1)))
    cell.get_by_label("Name of air", exact=True).focus()
    for key in ("Tab", "Control+a"):
        keyboard.press(key)
    keyboard.insert_text(f"Readings of smog. {MARKUP}")
    expect(cell.locator(".rl-diffs ins").first).to_contain_text("smog")
    notebook.expect_text(1, "The draft has changed since this verdict")

    server.delay = 30
    keyboard.press("Control+Enter")
    notebook.expect_text(1, "Running")
    assert run_source(notebook, "print('free')") == "free"
    cell.get_by_role("button", name="Stop").press("Enter")
    notebook.expect_text(1, "Stopped.")
    server.delay = 0
    expect(cell.get_by_role("button", name="Run")).to_be_enabled()
    keyboard.press("Enter")  # The focus moved from Stop to Run.
    notebook.expect_text(1, "Exploratory: edit 1 beats base: +28.6 points")
    expect(cell.locator("img")).to_have_count(0)

    cell.get_by_text("Parameters (1)").press("Enter")
    for text in ("city", "The city."):
        for key in ("Tab", "Control+a"):
            keyboard.press(key)
        keyboard.insert_text(text)
    cell.get_by_label("Name of air", exact=True).fill("air_quality")
    cell.get_by_text("System prompt", exact=True).press("Enter")
    cell.get_by_label("System prompt").fill("Prefer air.")
    with notebook.occupy_kernel():
        cell.get_by_role("button", name="Run").dblclick()
        notebook.expect_text(1, re.compile("Queued|Running|edit 2 against"))
    against_previous = cell.get_by_role("group", name="edit 2 against edit 1").get_by_role("button")
    expect(against_previous).to_have_text(["0 fixed", re.compile(r"^[1-9]\d* broken")])
    expect(cell.get_by_role("group", name="edit 2 against base")).to_contain_text("12 fixed")
    against_previous.last.press("Enter")
    expect(cell.locator(".rl-grid tbody tr").first).to_contain_text(re.compile(r"tool_\d+✓✓✗\sair"))

    cell.get_by_label("Export file").fill("tools.yaml")
    keyboard.press("Enter")
    notebook.expect_text(1, "Wrote edit 2, as a spec of 32 tools, to tools.yaml.")
    spec = yaml.safe_load((notebook.directory / "tools.yaml").read_text())
    assert spec["tools"][-1]["input_schema"]["properties"] == {"city": {"description": "The city."}}
    assert spec["variants"]["edit 2"] == {"tools": {"air": {"name": "air_quality"}}, "system": "Prefer air."}

    cell.get_by_label("Earlier wordings").select_option("edit 1")
    cell.get_by_role("button", name="Go back").press("Enter")
    expect(cell.get_by_label("System prompt")).to_have_value("")
    notebook.expect_text(1, "edit 1 against edit 2")
    cell.get_by_label("Variant name").fill("mine")
    keyboard.press("Enter")
    notebook.expect_text(1, "Kept as the variant mine.")
    cell.get_by_role("button", name="Confirm on held-out cases").dblclick()
    notebook.expect_text(1, "On the held-out cases (confirmation 1): mine beats base")
    text = run_source(
        notebook, "print(lab.variant('mine').tools['air'].description, lab.study(cases, model).working)"
    )
    assert text.startswith("Readings of smog.") and displayed_cases == set(re.findall(r"case\d+x", text))
    notebook.restart_kernel()
    notebook.expect_text(1, "This is a static copy")
    notebook.reopen_file()
    notebook.expect_text(1, "mine beats base")
    assert "model not found" not in notebook.get_output_text(1)


def test_workbench_follows_tools_and_labels_and_saves_latest_result_after_reload(notebook):
    cell, keyboard = notebook.locate_output(1), notebook.page.keyboard
    notebook.reload_page()
    cell.get_by_label("Correct label").fill("weather")
    keyboard.press("Enter")
    cell.get_by_role("button", name="Save 1 correction").dblclick()
    notebook.expect_text(1, "Wrote 84 cases to corrected_cases.csv, with 1 corrected label.")
    notebook.expect_text(1, "base is right in 73.8% of 42 cases")

    cell.get_by_role("button", name="11 air → weather").click()
    cell.get_by_label("Description of air", exact=True).fill("Readings of smog.")
    run_source(notebook, "lab.load({'weather': 'Forecasts.'})")
    notebook.expect_text(1, "The tools were loaded again")
    expect(cell.get_by_label("Description of weather")).to_have_value("Forecasts.")
    cell.get_by_label("Description of air", exact=True).press("Control+Enter")
    notebook.expect_text(1, "11 fixed, 1 broken")
    expect(cell.get_by_text("The tools were loaded again")).to_have_count(0)

    cell.get_by_label("Description of air", exact=True).fill("Never evaluated.")
    keyboard.press("Control+s")
    # Saving again here would race with this save, and open JupyterLab's conflict dialog.
    wait_until(lambda: re.search(r"Never evaluated.*\n}\s*$", notebook.path.read_text(), re.DOTALL))
    saved_html = nbformat.read(notebook.path, 4).cells[1].outputs[0].data["text/html"]
    evaluated_html, unevaluated_html = saved_html.split("has not been run")
    assert "11 fixed, 1 broken" in evaluated_html and "smog" in evaluated_html
    assert "Never" not in evaluated_html and "Never evaluated." in unevaluated_html
