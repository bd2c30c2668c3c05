import pytest
from playwright.sync_api import expect

from reachlab.notebook.catalog import CatalogView

MARKUP = "<img src=x onerror=alert(1)> costs $5 to $9"


@pytest.mark.browser
def test_forms_add_tool_and_variant_by_keyboard(jupyter):
    notebook = jupyter.open_notebook("%load_ext reachlab", "%reach tools", "lab.variant('precise').tools")
    notebook.run_cells(0, 1)
    cell, keyboard = notebook.locate_output(1), notebook.page.keyboard
    notebook.expect_text(1, "No tools yet.")
    cell.get_by_role("button", name="Save wording").press("Enter")
    notebook.expect_text(1, "There is no tool to reword.")

    cell.get_by_role("button", name="Add a tool").press("Enter")
    cell.get_by_label("Name", exact=True).focus()
    for text in ("get_rate", MARKUP, "type: [open"):
        keyboard.insert_text(text)
        keyboard.press("Tab")
    keyboard.press("Enter")
    expect(cell.get_by_role("alert")).to_contain_text("Input schema")
    cell.get_by_label("Input schema").fill('{"type": "object", "properties": {"base": {"type": "string"}}}')
    cell.get_by_role("button", name="Add tool").click()
    notebook.expect_text(1, f"get_rate (base?) {MARKUP}")
    expect(cell.locator("img")).to_have_count(0)

    cell.get_by_role("button", name="Reword a tool").press("Enter")
    expect(cell.get_by_label("New description")).to_have_value(MARKUP)
    cell.get_by_label("New description").fill("Get an exchange rate.")
    cell.get_by_label("Variant").fill("precise")
    cell.get_by_role("button", name="Save wording").click()
    notebook.expect_text(1, "1 tool, with variant precise.")
    notebook.run_cells(2)
    notebook.expect_text(2, "Get an exchange rate.")

    notebook.reopen_file()
    notebook.expect_text(1, "get_rate (base?) Get an exchange rate.")
    assert "model not found" not in notebook.get_output_text(1)


@pytest.mark.browser
def test_draft_stays_with_its_tool_through_search_and_reload(jupyter):
    notebook = jupyter.open_notebook(
        "%load_ext reachlab\n"
        "lab.load([{'name': f'tool_{n}', 'description': f'Job {n}.'} for n in range(1000)]);",
        "%reach tools",
        "{tool: override.description for tool, override in lab.variant('second').tools.items()}",
    )
    notebook.run_cells(0, 1)
    cell = notebook.locate_output(1)
    tool_select, editor = cell.get_by_label("Tool", exact=True), cell.get_by_label("New description")
    notebook.expect_text(1, "And 800 more rows.")
    cell.get_by_label("Search").fill("job 987")
    notebook.expect_text(1, "1 of 1,000 tools.")
    expect(editor).to_have_value("Job 987.")

    with notebook.occupy_kernel():
        cell.get_by_label("Search").fill("job 98")
        editor.fill("The first draft.")
    notebook.expect_text(1, "of 1,000 tools.")
    cell.get_by_label("Search").fill("job 654")
    notebook.expect_text(1, "Job 654.")
    expect(tool_select).to_have_value("tool_987")
    notebook.reload_page()
    expect(editor).to_have_value("The first draft.")

    with notebook.occupy_kernel():
        tool_select.select_option("tool_654")
        expect(editor).to_have_value("Job 654.")
        editor.fill("The second draft.")
        cell.get_by_label("Variant").fill("second")
        cell.get_by_label("Search").fill("job 321")
        cell.get_by_role("button", name="Save wording").dblclick()
        notebook.expect_text(1, "Queued: Save wording.")
    notebook.expect_text(1, "Saved the wording of tool_654 in second.")
    expect(cell.get_by_text("Not saved:")).to_have_text("Not saved: tool_987")
    notebook.run_cells(2)
    notebook.expect_text(2, "{'tool_654': 'The second draft.'}")


@pytest.fixture
def catalog(lab, widgets):
    lab.load([{"name": f"tool_{index}", "description": f"Job {index}."} for index in range(250)])
    return CatalogView(lab, "base", "")


@pytest.mark.usefixtures("catalog")
def test_save_applies_to_named_tool_that_search_excludes(lab, widgets):
    widgets.find_widget(description="Search").value = "job 249"
    editor = widgets.send_message("description_editor", values=["tool_1", "A draft.", " precise "])
    assert "Saved the wording of tool_1 in precise." in editor.value
    assert {name: item.description for name, item in lab.variant("precise").tools.items()} == {
        "tool_1": "A draft."
    }


@pytest.mark.usefixtures("catalog")
def test_show_all_lists_every_tool(widgets):
    table = next(widget for widget in widgets.created if "<table" in str(getattr(widget, "value", "")))
    button = widgets.find_widget(description="Show all rows")
    assert (table.value.count("Job "), button.layout.display) == (200, None)
    assert "And 50 more rows." in table.value
    button.click()
    assert (table.value.count("Job "), button.layout.display) == (250, "none")


@pytest.mark.parametrize(
    ("schema_text", "expected_error"),
    [
        ("city string", "where an object is needed"),
        ("- city", "where an object is needed"),
        ("city: Oslo", "properties.city.type"),
        ("city: strng", "properties.city.type"),
        ("type: string", "a tool's arguments are an object"),
        ("type: object\ncity: string", "put it in 'properties'"),
        ("type: object\ncity: {type: string}", "put it in 'properties'"),
        ("type: object\nproperties:\n  city: string", "at properties.city"),
        ("type: object\npropertes: {}", "Did you mean 'properties'"),
        ("propertes: {city: {type: string}}", "put it in 'properties'"),
        ("city: {typ: string}", "Did you mean 'type'"),
        ("city: {$ref: '#/$defs/City'}", "$defs/City"),
    ],
)
def test_add_form_refuses_invalid_schema(lab, widgets, schema_text, expected_error):
    CatalogView(lab, "base", "")
    button = widgets.send_message("submit", values=["get_weather", "Weather.", schema_text])
    assert expected_error in button.error_message
    assert (button.value, list(lab.tools())) == ("", [])


@pytest.mark.parametrize(
    "schema_text", ["city: string", '{"type": "object", "properties": {"city": {"type": "string"}}}']
)
def test_add_form_reports_parsed_parameters(lab, widgets, schema_text):
    CatalogView(lab, "base", "")
    button = widgets.send_message("submit", values=["get_weather", "Weather.", schema_text])
    assert "Added get_weather(city)." in button.value
    assert lab.tools()[0].input_schema == {"type": "object", "properties": {"city": {"type": "string"}}}
