"""Tools from Python modules, and a baseline from a git ref. A fake server replaces the model."""

import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reachlab.cli.main import main
from tests.support.fake_openai_server import FakeOpenAIServer
from tests.support.recordings import ROOT
from tests.support.repositories import commit_files, run_git, select_by_keyword, write_files

CASES = "query,expected\n" + "".join(f"wind {index},air\ntide {index},sea\n" for index in range(20))
MODULE = '''
    import reachlab as rl
    {import_line}

    lab = rl.Lab()
    print("imported")

    @lab.tool(description=AIR)
    def air(text: str): ...

    @lab.tool
    def sea(text: str):
        """Get the tide."""

    def helper(): ...
'''
GOOD_TEXT, BAD_TEXT = 'AIR = "Get the wind."', 'AIR = "Weather."'
TWO_LABS = """
    import reachlab as rl
    first, second = rl.Lab(), rl.Lab()
    first.load(text="tools: {air: Wind.}")
    second.load(text="tools: {sea: Tide.}")
"""
SPEC = "tools: {air: Get the wind., sea: Get the tide.}"


@pytest.fixture
def server(monkeypatch):
    with FakeOpenAIServer(select_by_keyword) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("REACHLAB_MODEL", "openai:m")
        yield server


@pytest.fixture
def repository(tmp_path, monkeypatch, program):
    program("git")
    directory = tmp_path / "repository"
    commit_files(directory, {"cases.csv": CASES})
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Run a command in this process, and then forget the modules that it imported from `tmp_path`."""

    def run_command(command, status=0):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path])
            patch.setattr(sys, "dont_write_bytecode", True)
            actual_status = main(command.split())
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        output = capsys.readouterr()
        assert actual_status == status, output
        return output

    return run_command


def get_accuracies(output):
    return {row["variant"]: row["accuracy"] for row in json.loads(output.out)["summary"]}


@pytest.mark.parametrize(
    ("directory", "import_line", "source"),
    [
        ("", "from texts import AIR", "server.py"),
        ("src/shop/", "from .texts import AIR", "src/shop/server.py:lab"),
        ("src/shop/", "from shop.texts import AIR", "shop.server:lab"),
    ],
)
def test_baseline_imports_siblings_from_the_ref(
    repository, server, run_cli, monkeypatch, directory, import_line, source
):
    monkeypatch.setenv("PYTHONPATH", str(repository / "src"))  # As an editable install does.
    files = {"server.py": MODULE.format(import_line=import_line), "texts.py": GOOD_TEXT}
    files |= {"__init__.py": ""} if directory else {".gitattributes": "texts.py export-ignore"}
    commit_files(repository, {directory + name: text for name, text in files.items()})
    write_files(repository, {f"{directory}texts.py": BAD_TEXT})
    output = run_cli(f"compare cases.csv --tools {source} --baseline HEAD --fail-on-regression --json", 1)
    assert get_accuracies(output) == {"base": 1, "working tree": 0.5}
    assert run_git(repository, "status", "--short") == f"M {directory}texts.py"


def test_baseline_of_a_saved_spec_from_a_subdirectory(repository, server, run_cli, monkeypatch):
    commit_files(repository, {"specs/tools.yaml": SPEC.replace("wind", "air")})
    commit_files(repository, {"specs/tools.yaml": SPEC})
    monkeypatch.chdir(repository / "specs")
    run_cli("load tools.yaml")
    output = run_cli("compare ../cases.csv --baseline HEAD^ --fail-on-regression --json")
    assert get_accuracies(output) == {"base": 0.5, "working tree": 1}


def test_merged_tools_in_a_moved_file_pass_with_a_label_map(repository, server, run_cli):
    commit_files(repository, {"old.yaml": SPEC})
    (repository / "old.yaml").unlink()
    write_files(repository, {"new.yaml": "tools: {outdoors: Get the wind or the tide.}"})
    command = "compare cases.csv --tools new.yaml --baseline HEAD --fail-on-regression --json"
    assert "--baseline HEAD: new.yaml does not exist at that commit" in run_cli(command, 2).err
    command += " --baseline-tools old.yaml --label-map air=outdoors --label-map sea=outdoors"
    assert get_accuracies(run_cli(command)) == {"base": 1, "working tree": 1}


def test_baseline_errors_precede_any_request(repository, server, run_cli, tmp_path, monkeypatch):
    commit_files(repository, {"broken.py": "\nimport absent_module", "tools.yaml": SPEC})
    write_files(tmp_path, {"outside.yaml": SPEC})
    run_git(tmp_path, "clone", "-q", "--depth=1", repository.as_uri(), "shallow")
    for directory, options, expected_message in [
        (repository, "--tools tools.yaml --baseline absent", "the repository has no such commit"),
        (repository, "--tools tools.yaml --baseline=--all", "the repository has no such commit"),
        (repository, "--tools ../outside.yaml --baseline HEAD", "no tool source is in this repository"),
        (repository, "--baseline HEAD", "Pass their source with --tools"),
        (repository, "--tools tools.yaml --baseline-tools tools.yaml", "requires --baseline REF"),
        (
            repository,
            "--tools tools.yaml --baseline HEAD --baseline-tools broken.py",
            "--baseline HEAD: broken.py cannot be imported: ModuleNotFoundError",
        ),
        (repository, "--tools tools.yaml --job-summary", "GITHUB_STEP_SUMMARY"),
        (repository, "--tools tools.yaml --junit tools.yaml/a.xml", "its directory cannot be created"),
        (tmp_path / "shallow", "--tools tools.yaml --baseline HEAD^", "this is a shallow clone"),
        (tmp_path, "--tools outside.yaml --baseline HEAD", "not a git repository"),
    ]:
        monkeypatch.chdir(directory)
        monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        assert expected_message in run_cli(f"compare {repository}/cases.csv {options}", 2).err
    assert not server.requests


def test_baseline_rejects_an_installed_copy(repository, server, run_cli, tmp_path, monkeypatch):
    write_files(tmp_path, {"installed/shop.py": "def air(): ..."})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    message = run_cli("compare cases.csv --tools shop:air --baseline HEAD", 2).err
    assert "the module 'shop' resolves to" in message


def test_wording_module_may_have_the_same_name(repository, server, run_cli):
    module = MODULE.format(import_line="from texts import AIR")
    files = {"old/texts.py": BAD_TEXT, "new/texts.py": GOOD_TEXT, "old/app.py": module, "new/app.py": module}
    write_files(repository, files)
    output = run_cli("compare cases.csv --tools old/app.py --wording new/app.py --json")
    assert get_accuracies(output) == {"base": 0.5, "new/app.py": 1}


@pytest.mark.parametrize(
    ("source", "text", "expected_names"),
    [
        ("a.py", MODULE.format(import_line=GOOD_TEXT), ["air", "sea"]),
        ("json.py", MODULE.format(import_line=GOOD_TEXT), ["air", "sea"]),
        ("my.tools.py", MODULE.format(import_line=GOOD_TEXT), ["air", "sea"]),
        ("a.py", "import app\n@app.lab.tool\ndef air(): ...", ["air"]),
        ("a:air", "def air(): ...\ndef sea(): ...", ["air"]),
        ("a.py:TOOLS", "def air(): ...\ndef sea(): ...\nTOOLS = [sea, air]", ["sea", "air"]),
        ("a.py", 'from langchain_core.tools import tool\n@tool\ndef air():\n  "Wind."', ["air"]),
        ("a.py", "from app import *\nunused = reachlab.Tool(name='sea')\nlab.tool(len, name='air')", ["air"]),
        ("a.py", "import fastmcp\nmcp = fastmcp.FastMCP()\n@mcp.tool\ndef air(): ...", ["air"]),
    ],
)
def test_module_source_is_loaded_and_saved(repository, server, run_cli, source, text, expected_names):
    file_name = source.partition(":")[0].removesuffix(".py") + ".py"
    write_files(repository, {file_name: text, "app.py": "import reachlab\nlab = reachlab.Lab()"})
    assert json.loads(run_cli(f"load {source} --json").out)["tools"] == expected_names
    assert run_cli("sources").out == f"{source}\n"
    assert [
        tool["function"]["name"] for tool in json.loads(run_cli("request wind --json").out)["tools"]
    ] == expected_names


@pytest.mark.parametrize(
    ("source", "text", "expected_message"),
    [
        ("a.py", "def air(): ...", "a.py defines no tools"),
        ("a.py:ari", "def air(): ...", "Did you mean 'air'?"),
        ("a.py", "\n1 / 0", "ZeroDivisionError: division by zero (a.py, line 2)."),
        ("a.py", "raise SystemExit(0)", "SystemExit"),
        ("a.py", "def air(", "SyntaxError"),
        ("a.py", TWO_LABS, "a.py: first, second have different tools"),
        ("b.py", "", "b.py: there is no such file"),
        ("b:air", "", "No module named 'b'"),
    ],
)
def test_module_error_names_its_cause(repository, run_cli, source, text, expected_message):
    write_files(repository, {"a.py": text})
    assert expected_message in run_cli(f"tools --tools {source}", 2).err


def test_module_secrets_are_redacted(repository, server, run_cli):
    module = MODULE.format(import_line='AIR = "Say open sesame."') + '    lab.secret("open sesame")'
    write_files(repository, {"a.py": module})
    assert "Say [secret]." in run_cli("request wind --tools a.py").out


def test_module_does_not_change_the_log_level(repository, run_cli):
    write_files(repository, {"a.py": "import logging\nlogging.root.setLevel(logging.INFO)\ndef air(): ..."})
    log_level = logging.root.level
    run_cli("tools --tools a.py:air")
    assert logging.root.level == log_level != logging.INFO


def read_workflow():
    return re.search(r"```yaml\n(.*?)```", (ROOT / "docs/pull-requests.md").read_text(), re.DOTALL)[1]


def test_documented_workflow_passes_actionlint(program):
    process = subprocess.run(
        [program("actionlint"), "-"], input=read_workflow(), text=True, capture_output=True
    )
    assert (process.returncode, process.stdout + process.stderr) == (0, "")


def test_documented_workflow_gates_and_keeps_the_cache(repository, server, tmp_path):
    [job] = yaml.safe_load(read_workflow())["jobs"].values()
    steps = {step.get("uses", "").partition("@")[0] or step["name"]: step for step in job["steps"]}
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()

    def run_job(name, step_name):
        """Clone as actions/checkout does, and move the cached path as the cache actions do."""
        workspace, summary_path = tmp_path / name, tmp_path / f"{name}.md"
        depth = steps["actions/checkout"]["with"]["fetch-depth"]
        run_git(tmp_path, "clone", "-q", f"--depth={depth}", repository.as_uri(), name)
        cache_directory.rename(workspace / steps["actions/cache/restore"]["with"]["path"])
        summary_path.write_text("An earlier line.")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        request_count = len(server.requests)
        process = subprocess.run(
            ["bash", "-e", "-c", steps[step_name]["run"]],
            cwd=workspace,
            env=os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": str(summary_path)},
        )
        (workspace / steps["actions/cache/save"]["with"]["path"]).rename(cache_directory)
        return process.returncode, len(server.requests) - request_count, summary_path.read_text()

    def merge_branch(name, text):
        run_git(repository, "switch", "-q", "-c", name, main_commit)
        commit_files(repository, {"texts.py": text})
        run_git(repository, "switch", "-q", "-c", f"{name}-merge", main_commit)
        run_git(repository, "merge", "-q", "--no-ff", "-m", "Merge", name)

    module = MODULE.format(import_line="from texts import AIR")
    main_commit = commit_files(repository, {"server.py": module, "texts.py": GOOD_TEXT})
    assert run_job("main", "Record the main branch")[:2] == (0, 40)

    merge_branch("regression", BAD_TEXT)
    status, request_count, summary = run_job("regression", "Compare with the base branch")
    assert (status, summary.startswith("An earlier line.\n"), "worse than base" in summary) == (1, True, True)
    assert 40 <= request_count < 80  # The baseline is cached, except for a drift check.
    assert "<failure" in (tmp_path / "regression/reports/tools.xml").read_text()
    assert run_job("rerun", "Compare with the base branch")[:2] == (1, 0)

    merge_branch("rewording", 'AIR = "The wind."')
    assert run_job("rewording", "Compare with the base branch")[0] == 0
    assert "<failure" not in (tmp_path / "rewording/reports/tools.xml").read_text()
