"""A run is displayed in a kernel, although `Lab` does not import the notebook layer."""

import nbformat
from nbclient import NotebookClient

from tests.support.fake_openai_server import FakeOpenAIServer, build_answer


def test_kernel_displays_the_trace_without_the_extension(tmp_path):
    with FakeOpenAIServer(build_answer("It is sunny.")) as server:
        sources = [
            f"import reachlab as rl; lab = rl.Lab(); model = rl.Model('openai:x', base_url={server.url!r})",
            "run = lab.run('How is the weather?', model)",
            "run = lab.run('How is the weather?', model, show=False)",
        ]
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    _, shown_cell, hidden_cell = notebook.cells
    assert any("It is sunny." in output.data["text/html"] for output in shown_cell.outputs)
    assert hidden_cell.outputs == []
