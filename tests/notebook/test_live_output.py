import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from tests.support.jupyter import build_isolated_environment

COUNTER_SOURCE = """
import threading, ipywidgets
from reachlab.notebook.live_output import LiveOutput

class Count(int):
    def __repr__(self): return f"counted {self:d}."
    def _repr_html_(self): return f"<b>{self!r}</b>"

def count_to(last):
    thread = threading.Thread(target=lambda: [output.set_content(Count(n + 1)) for n in range(last)])
    thread.start()
    return thread

button = ipywidgets.Button(description="Count")
button.on_click(lambda _: count_to(500))
output = LiveOutput(Count(0), button)
"""


def assert_output_text(notebook, text):
    """Assert that `text` is the entire visible output, which excludes an error or a duplicate."""
    expect(notebook.locate_output(0)).to_have_text(text, use_inner_text=True)


@pytest.mark.browser
def test_notebook_saved_with_live_widget_reopens_with_last_state(jupyter):
    notebook = jupyter.open_notebook(COUNTER_SOURCE)
    notebook.run_cells()
    assert_output_text(notebook, "counted 0. Count")
    notebook.locate_output(0).get_by_role("button").click()
    assert_output_text(notebook, "counted 500. Count")
    expect(notebook.locate_output(0).locator("b").first).to_have_text("counted 500.")
    notebook.reopen_file()
    expect(notebook.locate_output(0)).to_contain_text(
        "model not found"
    )  # It is in the DOM, and must stay hidden.
    assert_output_text(notebook, "counted 500.")
    notebook.reopen_file(trusted=False)
    assert_output_text(notebook, "counted 500.")


@pytest.mark.browser
def test_restart_or_finalize_leaves_static_html(jupyter):
    notebook = jupyter.open_notebook(
        COUNTER_SOURCE, "threading.Thread(target=output.finalize_output, args=[Count(7)]).start()"
    )
    notebook.run_cells(0)
    assert_output_text(notebook, "counted 0. Count")
    notebook.restart_kernel()
    assert_output_text(notebook, "counted 0.")
    notebook.run_cells(0, 1)
    assert_output_text(notebook, "counted 7.")
    assert "widget-view" not in nbformat.writes(notebook.save_file())


def test_nbconvert_keeps_only_the_last_static_html(tmp_path):
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(f"{COUNTER_SOURCE}count_to(9).join(); output.flush()")]
    )
    NotebookClient(notebook, store_widget_state=False).execute(env=build_isolated_environment(tmp_path))
    assert [output.data for output in notebook.cells[0].outputs] == [
        {"text/plain": "counted 9.", "text/html": "<b>counted 9.</b>"}
    ]


def test_plain_ipython_prints_the_first_and_last_text(shell, capsys):
    shell.run_cell(f"{COUNTER_SOURCE}count_to(9).join(); output.finalize_output()").raise_error()
    assert capsys.readouterr().out == "counted 0.\ncounted 9.\n"
