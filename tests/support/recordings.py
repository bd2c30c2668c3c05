"""Run the notebooks on the real model, and save their outputs and its replies.

    python -m tests.support.recordings [--reuse] [NOTEBOOK...]

The tests then run them on those replies, and compare each cell's text with what was saved. Tag a cell
`nbval-ignore-output` if its text cannot be the same twice, or if a later cell updates it.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support.jupyter import build_isolated_environment
from tests.support.recordings_nbval import remove_blank_outputs

ROOT = Path(__file__).resolve().parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
RECORDINGS = ROOT / "tests/recordings"

_SANITIZE_RULES = {
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:\d\d)?": "WHEN",
    r"\d[\d,.]* ?(µs|ms|s|seconds?|minutes?)\b|under a minute": "TIME",
    r"\b([rt][0-9a-f]{10}|(?=[0-9a-f]*\d)[0-9a-f]{8}[0-9a-f-]*)\b": "ID",
    r"(127\.0\.0\.1|localhost):\d+": "ADDRESS",
    r"[ \t]+": " ",  # A table's column widths depend on the values replaced above.
}


def copy_examples(directory):
    """Copy the specs and data that the docs and the notebooks read into `directory`."""
    for name in ("tool_specs", "data"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns(".*", "__pycache__"))


def format_record_command(notebook):
    return f"python -m tests.support.recordings --reuse notebooks/{notebook.name}"


def record_notebook(notebook, *, reuse=False, recordings=RECORDINGS):
    """Run `notebook` on a new lab. `reuse` replays the replies that were recorded so far."""
    recording = recordings / f"{notebook.stem}.jsonl"
    partial = recording.with_suffix(".partial")
    recordings.mkdir(exist_ok=True)
    notebook_node = nbformat.read(notebook, 4)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        earlier_replies = directory / "earlier.jsonl"
        earlier_replies.write_bytes(
            b"".join(path.read_bytes() for path in (recording, partial) if reuse and path.exists())
        )
        # Keep earlier replies in the partial file until the run completes, so a failure loses none.
        partial_bytes = partial.read_bytes() if reuse and partial.exists() else b""
        partial.write_bytes(partial_bytes)
        notebook_copy, environment = _stage_notebook(notebook, directory, earlier_replies, partial)
        client = NotebookClient(
            notebook_node,
            kernel_name="python3",
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
        )
        client.execute(cwd=notebook_copy.parent, env=environment)
    for cell in notebook_node.cells:
        if cell.cell_type == "code":
            cell.outputs = remove_blank_outputs(cell.outputs)
    notebook_node.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}
    }
    notebook_node.metadata["language_info"] = {"name": "python"}
    text = nbformat.writes(notebook_node).replace(str(directory), "..")
    for local_path in (ROOT, Path.home(), Path(sys.prefix)):
        if f"{local_path}/" in text:
            raise SystemExit(f"{notebook.name} was not saved: an output names this machine's {local_path}.")
    notebook.write_text(text + "\n", encoding="utf-8")
    recording.write_bytes(
        b"".join(sorted(set(partial.read_bytes()[len(partial_bytes) :].splitlines(keepends=True))))
    )
    partial.unlink()


def replay_notebook(notebook, directory, *, recordings=RECORDINGS):
    """Run a copy of a notebook under nbval on its recorded replies, and return the finished process."""
    notebook_copy, environment = _stage_notebook(
        notebook, directory, recordings / f"{notebook.stem}.jsonl", None
    )
    rules = {re.escape(str(directory.resolve())): "..", **_SANITIZE_RULES}
    (directory / "sanitize.cfg").write_text(
        "".join(f"regex: {pattern}\nreplace: {replacement}\n" for pattern, replacement in rules.items())
    )
    (directory / "pytest.ini").touch()
    options = ["-p", "nbval.plugin", "-p", "tests.support.recordings_nbval", "--nbval", "--nbval-current-env"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options, "--nbval-sanitize-with=sanitize.cfg", notebook_copy],
        cwd=directory,
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def _stage_notebook(notebook, directory, replay_path, record_path):
    """Copy the checkout's layout into `directory`. Return the notebook's copy and the kernel environment."""
    copy_examples(directory)
    shutil.copytree(
        notebook.parent, directory / "notebooks", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    startup = directory / "home/ipython/profile_default/startup"
    startup.mkdir(parents=True)
    arguments = (str(replay_path), record_path and str(record_path), format_record_command(notebook))
    (startup / "recordings.py").write_text(
        f"__import__('tests.support.recordings_kernel', fromlist=['_']).install_recorder{arguments!r}"
    )
    return directory / "notebooks" / notebook.name, build_isolated_environment(directory / "home") | {
        "PYTHONPATH": str(ROOT)
    }


def main():
    parser = argparse.ArgumentParser("python -m tests.support.recordings", description=__doc__.split("\n")[0])
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS, help="(default: all)")
    parser.add_argument(
        "--reuse", action="store_true", help="ask the model only for replies not yet recorded"
    )
    args = parser.parse_args()
    for notebook in args.notebooks:
        print(f"Running {notebook.name}", flush=True)
        record_notebook(notebook, reuse=args.reuse)


if __name__ == "__main__":
    main()
