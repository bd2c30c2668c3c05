"""Read the tools as they were at a git ref. The repository's index and working tree are not changed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from reachlab.core.errors import InputError
from reachlab.core.git import GitError, run_git

if TYPE_CHECKING:
    from reachlab.core.tool import Tool


def read_baseline_tools(ref: str, sources: Sequence[str]) -> list[Tool]:
    """Return the tools that `sources` defined at `ref`. A source outside the repository is read as it is."""
    from reachlab.lab.isolated_tools import Checkout, read_isolated_tools
    from reachlab.sources.tools.modules import parse_module_source

    with TemporaryDirectory(prefix="reachlab-") as directory:
        checkout_directory = Path(directory).resolve() / "checkout"
        try:
            working_tree = Path(run_git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()
            checkout = Checkout(working_tree, checkout_directory)
            _extract_commit(working_tree, _resolve_commit(working_tree, ref), checkout_directory)
            baseline_sources, has_versioned_source = [], False
            for source in sources:
                parsed = parse_module_source(source)
                location = parsed.location if parsed else source
                if parsed and not parsed.is_file:
                    has_versioned_source = True
                elif "://" not in source:
                    copy = checkout.find_copy(location)
                    if copy and not copy.exists():
                        raise InputError(
                            f"{location} does not exist at that commit. If it was added or moved,"
                            " name the baseline's sources with --baseline-tools."
                        )
                    has_versioned_source |= copy is not None
                    path = copy or Path(location).expanduser().resolve()
                    source = f"{path}{source.removeprefix(location)}"
                baseline_sources.append(source)
            if not has_versioned_source:
                raise InputError("no tool source is in this repository. Pass one with --tools.")
            return read_isolated_tools(baseline_sources, checkout)
        except InputError as error:
            message = str(error).replace(f"{checkout_directory}{os.sep}", "")
            raise InputError(f"--baseline {ref}: {message}") from None


def _resolve_commit(working_tree: Path, ref: str) -> str:
    try:
        return run_git(working_tree, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        if run_git(working_tree, "rev-parse", "--is-shallow-repository") == "true":
            raise InputError(
                "this is a shallow clone, and it has no such commit. Fetch the ref, or raise fetch-depth"
                " in actions/checkout: 2 provides HEAD^, and 0 provides every branch, such as origin/main."
            ) from None
        raise InputError(
            "the repository has no such commit. Pass a branch, tag or hash, such as origin/main,"
            " and fetch it first."
        ) from None


def _extract_commit(working_tree: Path, commit: str, directory: Path) -> None:
    """Write the files of `commit` through a temporary index. `git archive` would omit export-ignore files."""
    environment = {"GIT_INDEX_FILE": str(directory.with_name("index"))}
    run_git(working_tree, "read-tree", commit, environment=environment)
    run_git(working_tree, "checkout-index", "--all", f"--prefix={directory}/", environment=environment)
