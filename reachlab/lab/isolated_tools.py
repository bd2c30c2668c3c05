"""Read tool definitions in a new interpreter, so that two versions of one module never share an import."""

import inspect
import json
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError, ReachlabError
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.columns import dump_without_execution
from reachlab.lab import Lab
from reachlab.lab.module_tools import load_tool_source
from reachlab.sources.tools.modules import parse_module_source


class Checkout(NamedTuple):
    """A repository's working tree, and the directory that has its files at another commit."""

    working_tree: Path
    directory: Path

    def find_copy(self, path: str | Path) -> Path | None:
        """Return the counterpart of `path` in `directory`, or `None` if it is outside or is installed."""
        resolved_path = Path(path).expanduser().resolve()
        if not resolved_path.is_relative_to(self.working_tree):
            return None
        # A virtual environment, or Python itself, may be inside the working tree.
        for prefix in (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve(), self.directory):
            if resolved_path.is_relative_to(prefix) and not self.working_tree.is_relative_to(prefix):
                return None
        return self.directory / resolved_path.relative_to(self.working_tree)


def read_isolated_tools(sources: Sequence[str], checkout: Checkout | None = None) -> list[Tool]:
    """Return the definitions in `sources`. With a `checkout`, it replaces the working tree for imports."""
    working_directory = (checkout and checkout.find_copy(".")) or Path.cwd()
    working_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="reachlab-") as directory:
        result_path = Path(directory, "result.json")
        request = json.dumps([str(result_path), list(sources), checkout and list(map(str, checkout))])
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=request.encode(),
            cwd=working_directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if not result_path.exists():
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"reading the tools exited with status {process.returncode}: {last_line!r}")
        result = json.loads(result_path.read_bytes())
    if "error" in result:
        raise InputError(result["error"])
    for message in result["warnings"]:
        warn_caller(message)
    return [Tool.model_validate(fields) for fields in result["tools"]]


def _read_definitions(lab: Lab, sources: Sequence[str], checkout: Checkout | None) -> list[dict[str, object]]:
    preloaded_names = set(sys.modules)
    if checkout:  # An editable install or PYTHONPATH puts the working tree on the import path.
        sys.path[:] = [str(checkout.find_copy(entry) or entry) for entry in sys.path]
    for source in sources:
        load_tool_source(lab, source)
    if checkout:
        _check_imports(checkout, sources, sys.modules.keys() - preloaded_names)
    return [dump_without_execution(tool) for tool in lab.tools()]


def _check_imports(checkout: Checkout, sources: Sequence[str], module_names: set[str]) -> None:
    """Raise `InputError` if current code was imported, which would hide a change from the comparison."""
    source_modules = {
        parsed.location for parsed in map(parse_module_source, sources) if parsed and not parsed.is_file
    }
    for name in sorted(module_names):
        file = inspect.getattr_static(sys.modules[name], "__file__", None)
        if not isinstance(file, str) or name.startswith("reachlab."):
            continue
        is_in_checkout = Path(file).resolve().is_relative_to(checkout.directory)
        if checkout.find_copy(file) or (name in source_modules and not is_in_checkout):
            raise InputError(
                f"the module {name!r} resolves to {file}, which is not from that commit."
                " Pass the path of the .py file, or add its source directory to PYTHONPATH."
            )


def _run_subprocess() -> None:
    result_path, sources, checkout_paths = json.load(sys.stdin)
    checkout = checkout_paths and Checkout(*map(Path, checkout_paths))
    result: dict[str, object]
    with Lab(Path(result_path).with_name("lab")) as lab, warnings.catch_warnings(record=True) as caught:
        try:
            result = {"tools": _read_definitions(lab, sources, checkout)}
        except ReachlabError as error:
            result = {"error": str(error)}
    result["warnings"] = [str(warning.message) for warning in caught]
    Path(result_path).write_text(json.dumps(result, default=str))


if __name__ == "__main__":
    _run_subprocess()
