"""Temporary git repositories, and a fake model whose selection depends on the tools' descriptions."""

import subprocess
import textwrap

from tests.support.fake_openai_server import build_answer, build_tool_call, get_query, get_tool_descriptions


def run_git(directory, *arguments):
    """Run git with a fixed identity, and return its output."""
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *settings, *arguments], cwd=directory, text=True).strip()


def write_files(directory, files):
    """Write each dedented text in `files` to its path under `directory`."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))


def commit_files(directory, files):
    """Write and commit `files`, creating the repository if necessary. Return the commit's hash."""
    write_files(directory, files)
    if not (directory / ".git").exists():
        run_git(directory, "init", "-q", "-b", "main")
    run_git(directory, "add", *files)
    run_git(directory, "commit", "-q", "-m", "Update the tools")
    return run_git(directory, "rev-parse", "HEAD")


def select_by_keyword(body):
    """Call the first tool whose description contains the query's first word, and echo the query."""
    query = get_query(body)
    names = [name for name, text in get_tool_descriptions(body).items() if query.split()[0] in text]
    return build_tool_call(names[0], text=query) if names else build_answer(f"No tool for {query}.")
