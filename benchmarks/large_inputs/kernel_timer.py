"""Time work from inside a kernel: in Python, by a magic, on a widget, by the command line or over HTTP."""

import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, Self

import httpx
from IPython.display import display
from ipywidgets.widgets.widget import _instances

import reachlab as rl
from benchmarks.peer_comparison import workload
from benchmarks.serving_load import start_server
from reachlab.notebook.widgets.page import PageWidget

_WARM_UP = {"trials": "cached"}


def require_success(is_successful: object) -> None:
    """Stop the benchmark unless the work was really done."""
    if not is_successful:
        raise RuntimeError("The work did not give the expected result.")


class KernelTimer:
    """A subclass has a method for each input."""

    def __init__(self, shell: Any, url: str, use_cpu_time: bool) -> None:
        self.shell, self._url, self._cpu, self._root_directory = shell, url, use_cpu_time, os.getcwd()
        self._times: dict[str, tuple[float, float | None]] = {}
        self._server = None

    def reset_lab(self) -> Self:
        """Change to an empty directory, and create a lab there."""
        os.chdir(tempfile.mkdtemp(dir=self._root_directory))
        self.lab = self.shell.user_ns["lab"] = rl.Lab()
        self.shell.extension_manager.load_extension("reachlab")
        return self

    def measure_scenario(self, name: str) -> list[tuple]:
        """Return each job's label, its seconds at 10% and at 100% of the input, and its limit."""
        measurements = []
        self._is_warming_up = True  # The first pass pays for the imports, and starts no process.
        for method, tenths in ((_WARM_UP.get(name, name), 1), (name, 1), (name, 10)):
            self._times = {}
            getattr(self.reset_lab(), f"measure_{method}")(tenths)
            measurements.append(self._times)
            self._is_warming_up = False
        return [(label, measurements[1][label][0], *timing) for label, timing in measurements[2].items()]

    def time_job(self, label: str, job: Callable[[], Any], limit: float | None = None, times: int = 1) -> Any:
        """Run `job`, record its median time, and return its last result."""
        seconds = []
        gc.collect()
        for _ in range(times):
            start_time = self._read_clock()
            result = job()
            seconds.append(self._read_clock() - start_time)
        self._times[label] = median(seconds), limit
        return result

    def display_result(self, result: Any) -> Any:
        """Render a result as a cell's output."""
        if result is not None:
            display(result)
        return result

    def time_magic(self, *arguments: str, limit: float | None = None) -> Any:
        line = " ".join(arguments)
        return self.time_job(
            f"`%reach {arguments[0]}`",
            lambda: self.display_result(self.shell.run_line_magic("reach", line)),
            limit,
        )

    def time_command(self, *arguments: str) -> None:
        def run_command() -> None:
            environment = os.environ | {"OPENAI_BASE_URL": self._url}
            process = subprocess.run(
                [sys.executable, "-m", "reachlab", *arguments], capture_output=True, env=environment
            )
            if process.returncode:
                raise RuntimeError(process.stderr.decode() or process.stdout.decode())

        if not self._is_warming_up:
            self.time_job(f"`reachlab {arguments[0]}`", run_command)

    @contextmanager
    def serve_spec(self, spec: str) -> Iterator[httpx.Client]:
        """A client of `reachlab serve`."""
        token = {"authorization": f"Bearer {self.lab.token('bench')}"}
        with start_server([sys.executable, "-m", "reachlab", "serve", spec, "--port"]) as target:
            self._server = target
            with httpx.Client(
                base_url=target.url.removesuffix("/mcp"), headers=token, trust_env=False
            ) as client:
                yield client
            self._server = None

    def create_model(self, script: str) -> rl.Model:
        """The scripted model, which the magics know as `model`."""
        model = rl.Model(f"openai:{script}", base_url=self._url, concurrency=workload.CONCURRENCY)
        self.shell.user_ns["model"] = model
        return model

    def find_widget(self, kind: type, label: str | None = None) -> Any:
        """The newest widget of a kind."""
        widgets = (widget for widget in reversed(_instances.values()) if isinstance(widget, kind))
        return next(widget for widget in widgets if label is None or widget.description == label)

    def create_click_sender(self, option: str, **message: object) -> Callable[[], None]:
        """Sends what a click would to the newest form or card that has this label or ticket."""
        pages = (widget for widget in reversed(_instances.values()) if isinstance(widget, PageWidget))
        page = next(widget for widget in pages if option in widget.options.values())
        return lambda: page._handle_custom_msg(message, [])

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            require_success(time.monotonic() < deadline)
            time.sleep(0.002)

    def get_peak_megabytes(self) -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1 << 20 if sys.platform == "darwin" else 1 << 10
        )

    def _read_clock(self) -> float:
        if not self._cpu:
            return time.perf_counter()
        child_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.process_time() + child_seconds + (self._server.get_cpu_seconds() if self._server else 0)
