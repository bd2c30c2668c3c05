"""Every notebook runs under nbval, on replies that were recorded from the embedded model."""

import nbformat
import pytest

from tests.support.recordings import NOTEBOOKS, format_record_command, record_notebook, replay_notebook


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_reproduces_saved_outputs(notebook, tmp_path, program):
    introduction = nbformat.read(notebook, 4).cells[0].source
    for requirement, executable in (("bubblewrap", "bwrap"), ("`git`", "git")):
        if requirement in introduction:
            program(executable)
    hint = f"If the notebook or the product was meant to change, run: {format_record_command(notebook)}"
    cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells), f"A cell was never run. {hint}"
    assert "widget-view" not in notebook.read_text(encoding="utf-8"), f"A widget was saved. {hint}"
    completed = replay_notebook(notebook, tmp_path)
    assert completed.returncode == 0, f"{completed.stdout}\n{hint}"


def test_replay_fails_on_changed_verdict_or_new_request_but_ignores_timing(tmp_path):
    notebook = tmp_path / "source/book.ipynb"
    notebook.parent.mkdir()
    live = (
        "import time\nfrom IPython.display import HTML\n"
        "from reachlab.notebook.live_output import LiveOutput\n"
        "class Text(HTML):\n    def __repr__(self): return self.data\n"
        "LiveOutput(Text('working')).finalize_output(Text(f'done in {time.time_ns()} ms'))"
    )
    cells = [nbformat.v4.new_code_cell(source) for source in (live, "print('better by 12.5 points')")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), notebook)
    record_notebook(notebook, recordings=tmp_path / "recordings")

    edited_notebook = nbformat.read(notebook, 4)
    edited_notebook.cells[1].source = "print('better by 13.5 points')"
    compare_source = (
        "%load_ext reachlab\nlab.load([{'name': 'up'}])\nlab.compare([{'query': 'Up?', 'expected': 'up'}])"
    )
    edited_notebook.cells.append(nbformat.v4.new_code_cell(compare_source))
    nbformat.write(edited_notebook, notebook)
    output = replay_notebook(notebook, tmp_path / "run", recordings=tmp_path / "recordings").stdout
    assert "2 failed, 1 passed" in output
    assert "Cell 1: Cell outputs differ" in output
    assert f"was not recorded. Run: {format_record_command(notebook)}" in output
