"""An IPython shell in this process, and a real JupyterLab."""

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.support.jupyter import JupyterLab
from tests.support.widget_recorder import WidgetRecorder


@pytest.fixture
def shell(lab, tmp_path, monkeypatch):
    """Plain IPython, in an empty directory, with the extension loaded on the `lab` fixture."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    config = Config({"HistoryManager": {"enabled": False}, "Completer": {"use_jedi": False}})
    shell = InteractiveShell.instance(config=config)
    shell.user_ns["lab"] = lab
    shell.run_line_magic("load_ext", "reachlab")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.fixture
def widgets():
    """The widgets that the test creates, with no kernel or browser."""
    with WidgetRecorder() as recorder:
        yield recorder


@pytest.fixture(scope="session")
def _jupyterlab(tmp_path_factory, program):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    jupyterlab = JupyterLab(tmp_path_factory.mktemp("jupyter"), chromium)
    try:
        jupyterlab.start_session()
        yield jupyterlab
    finally:
        jupyterlab.stop_session()


@pytest.fixture
def jupyter(_jupyterlab):
    """JupyterLab in Chromium. Inside such a test, `asyncio.run` works only in another thread."""
    with _jupyterlab.activate_playwright_loop():
        yield _jupyterlab
        _jupyterlab.close_notebook()
        _jupyterlab.set_theme("light")
