"""A real JupyterLab in a real Chromium. `tests/notebook/conftest.py` has the fixtures.

def test_search_filters_tools(jupyter):
    notebook = jupyter.open_notebook("%load_ext reachlab", "%reach tools")
    notebook.run_cells()
    notebook.locate_output(1).get_by_label("Search").fill("rate")
    notebook.expect_text(1, "1 of 12")
"""

import asyncio
import itertools
import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import nbformat
from playwright.sync_api import expect, sync_playwright

TIMEOUT_SECONDS = 60  # Long, because it elapses only on a failure or an overloaded machine.

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    # Every cell stays in the page, so that a locator finds it without scrolling.
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_JS_PRELUDE = "const app = window.jupyterapp, panel = window.panel, session = panel?.sessionContext;"


class JupyterLab:
    """One server and one browser page, which shows one notebook at a time."""

    def __init__(self, home, chromium):
        self.root = home / "root"
        self.root.mkdir()
        self._home, self._chromium = home, chromium
        self._token = secrets.token_hex(16)
        self._notebook_counter = itertools.count(1)
        self._server = self._playwright = self._loop = None

    def start_session(self):
        for name, values in _SETTINGS.items():
            path = self._home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        with (self._home / "server.log").open("w") as log:
            self._server = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *self._build_server_options()],
                env=build_isolated_environment(self._home) | {"JUPYTER_TOKEN": self._token},
                cwd=self.root,
                stdout=log,
                stderr=log,
            )
        self._playwright = sync_playwright().start()
        self._loop = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        with self.activate_playwright_loop():
            browser = self._playwright.chromium.launch(executable_path=self._chromium)
            self.page = browser.new_page(viewport={"width": 1280, "height": 1100})
            self.page.set_default_timeout(TIMEOUT_SECONDS * 1000)
            expect.set_options(timeout=TIMEOUT_SECONDS * 1000 / 3)
            self.url = self._wait_for_url()
            self.page.goto(f"{self.url}lab?token={self._token}")
            self._wait_for_app()
            self.evaluate_js("await app.commands.execute('application:toggle-left-area')")

    def stop_session(self):
        try:
            if self._playwright:
                with self.activate_playwright_loop():
                    self._playwright.stop()
        finally:
            if self._server:
                self._server.terminate()
                self._server.wait(TIMEOUT_SECONDS)

    @contextmanager
    def activate_playwright_loop(self):
        """Playwright leaves its loop marked as running, which would break `asyncio.run` in other tests."""
        asyncio._set_running_loop(self._loop)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    def open_notebook(self, *cells, files=None):
        """Open a notebook of `cells` in a new directory, which also gets `files` (name to text)."""
        directory = self.root / f"test-{next(self._notebook_counter)}"
        directory.mkdir()
        for name, text in (files or {}).items():
            (directory / name).write_text(text, encoding="utf-8")
        notebook_node = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook_node.metadata.kernelspec = {
            "name": "python3",
            "display_name": "Python 3",
            "language": "python",
        }
        nbformat.write(notebook_node, directory / "book.ipynb")
        return Notebook(self, directory / "book.ipynb")

    def set_theme(self, name):
        """Switch to `light` or `dark`."""
        theme = f"JupyterLab {name.title()}"
        if self.page.locator("body").get_attribute("data-jp-theme-name") != theme:
            self.evaluate_js("await app.commands.execute('apputils:change-theme', {theme: value})", theme)
            expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", theme)
            expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def close_notebook(self):
        """Close the open notebook without saving it, and stop its kernel."""
        self.evaluate_js("if (panel) { await session.shutdown(); panel.dispose(); window.panel = null }")

    def reload_page(self):
        """Reload the page. Kernels keep running."""
        self.page.reload()
        self._wait_for_app()

    def evaluate_js(self, body, value=None):
        """Run JavaScript that may use `app`, the notebook's `panel` and `session`, and `value`."""
        return self.page.evaluate(f"async value => {{ {_JS_PRELUDE} {body} }}", value)

    def wait_for_js(self, condition, value=None):
        """Wait until the JavaScript `condition` is true. It has the same variables as `evaluate_js`."""
        self.page.wait_for_function(f"value => {{ {_JS_PRELUDE} return {condition} }}", arg=value, polling=25)

    def _wait_for_app(self):
        self.wait_for_js("app")
        self.evaluate_js("await app.restored")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def _build_server_options(self):
        return [
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--port=0",
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            "--ServerApp.terminals_enabled=False",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        ]

    def _wait_for_url(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline and self._server.poll() is None:
            try:
                url = json.loads((self._home / f"runtime/jpserver-{self._server.pid}.json").read_text())[
                    "url"
                ]
                httpx.get(f"{url}api", trust_env=False).raise_for_status()
            except OSError, ValueError, httpx.HTTPError:
                time.sleep(0.1)
            else:
                return url
        raise RuntimeError(f"JupyterLab did not start:\n{(self._home / 'server.log').read_text()}")


class Notebook:
    """An open notebook. `directory` is its kernel's working directory."""

    def __init__(self, jupyter, path):
        self.page, self.path, self.directory = jupyter.page, path, path.parent
        self.set_theme = jupyter.set_theme
        self._jupyter = jupyter
        jupyter.close_notebook()
        self._open_document()

    def locate_output(self, index):
        """Locate cell `index`'s outputs. A live output has a hidden copy, so match on visible text."""
        return self.page.locator(".rl-tested .jp-Cell").nth(index).locator(".jp-Cell-outputArea")

    def get_output_text(self, index):
        """Return the visible text of cell `index`'s outputs."""
        return self.locate_output(index).inner_text()

    def expect_text(self, index, text):
        """Wait until `text` is visible in cell `index`'s outputs."""
        expect(self.locate_output(index)).to_contain_text(text, use_inner_text=True)

    def run_cells(self, *indexes, wait=True, check=True):
        """Run the cells at `indexes`, or all cells. With `check`, assert that each succeeds."""
        for index in indexes or range(self._jupyter.evaluate_js("return panel.content.widgets.length")):
            self._jupyter.evaluate_js(
                """panel.content.deselectAll(); panel.content.activeCellIndex = value;
                window.cellResult = null;
                const run = window.currentRun = app.commands.execute('notebook:run-cell');
                run.catch(() => false)
                    .then(ok => { if (window.currentRun === run) window.cellResult = {ok} })""",
                index,
            )
            if wait:
                self.wait_for_cell()
                assert not check or self._jupyter.evaluate_js("return window.cellResult.ok"), (
                    self.get_output_text(index)
                )

    def wait_for_cell(self):
        """Wait until the most recently started cell finishes."""
        self._jupyter.wait_for_js("window.cellResult")

    def add_cell(self, source):
        """Add a cell at the end, and return its index."""
        return self._jupyter.evaluate_js(
            """const cells = panel.model.sharedModel;
            cells.addCell({cell_type: 'code', source: value}); return cells.cells.length - 1""",
            source,
        )

    @contextmanager
    def occupy_kernel(self):
        """Keep the kernel busy with a new cell until the block ends."""
        marker_path = self.directory / "kernel-is-busy"
        marker_path.touch()
        source = (
            f"import os, time\nprint('busy')\nwhile os.path.exists({marker_path.name!r}): time.sleep(0.01)"
        )
        index = self.add_cell(source)
        self.run_cells(index, wait=False)
        self.expect_text(index, "busy")
        try:
            yield
        finally:
            marker_path.unlink()
        self.wait_for_cell()

    def interrupt_kernel(self):
        self._jupyter.evaluate_js("await session.session.kernel.interrupt()")
        self.wait_for_cell()

    def restart_kernel(self):
        self._jupyter.evaluate_js("await session.restartKernel()")
        self._wait_for_kernel()

    def save_file(self):
        """Save the notebook, and return the parsed file."""
        self._jupyter.evaluate_js("await panel.context.save()")
        return nbformat.read(self.path, 4)

    def reopen_file(self, *, trusted=True):
        """Save, stop the kernel and reopen the file. `trusted=False` invalidates its signature first."""
        notebook_node = self.save_file()
        self._jupyter.close_notebook()
        if not trusted:
            notebook_node.metadata["copied"] = secrets.token_hex(4)  # Any change invalidates the signature.
            nbformat.write(notebook_node, self.path)
        self._open_document()

    def reload_page(self):
        """Save the notebook, and reload the browser page while the kernel keeps running."""
        self.save_file()
        self._jupyter.reload_page()
        self._open_document()

    def save_screenshot(self, path, index=None):
        """Save a screenshot of cell `index`'s outputs, or of the whole page, to `path`."""
        (self.page if index is None else self.locate_output(index)).screenshot(path=path)

    def _open_document(self):
        self._jupyter.evaluate_js(
            """const opened = window.panel = await app.commands.execute('docmanager:open', {path: value});
            opened.addClass('rl-tested'); await opened.revealed; app.shell.activateById(opened.id)""",
            self.path.relative_to(self._jupyter.root).as_posix(),
        )
        self._wait_for_kernel()

    def _wait_for_kernel(self):
        self._jupyter.wait_for_js(
            "session.isReady && session.session?.kernel?.connectionStatus == 'connected'"
        )
        self._jupyter.wait_for_js("app.shell.currentWidget === panel")
        self._jupyter.evaluate_js("await session.session.kernel.requestKernelInfo()")


def build_isolated_environment(home):
    """Return an environment with Jupyter's and IPython's files under `home` and no model variables."""
    directories = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("OPENAI_", "REACHLAB_MODEL"))
    }
    return inherited | {name: str(home / directory) for name, directory in directories.items()}
