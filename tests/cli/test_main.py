import json
import os
import re
import subprocess
import sys
import warnings
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import reachlab as rl
from reachlab.cli.main import main
from reachlab.commands import tools
from reachlab.commands.command import Command
from reachlab.commands.overview import COMMAND_GROUPS
from reachlab.commands.parser import CommandParser

SPEC = """
tools:
  - {name: get_rate, description: Rates.}
  - {name: get_weather, description: "Weather \\e[31m."}
variants:
  precise: {get_rate: Get an exchange rate.}
"""


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Run a command in a directory that contains `spec.yaml`, and return its stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text(SPEC)

    def run_command(*argv, status=0):
        assert main(argv) == status, capsys.readouterr()
        return capsys.readouterr()

    return run_command


@pytest.fixture
def register_command(monkeypatch):
    """Register the command `try`, with the function passed as its handler."""
    return lambda handler: monkeypatch.setattr(tools, "COMMANDS", [Command("try", handler=handler)])


def list_tool_names(reachlab, *argv):
    return [tool["name"] for tool in json.loads(reachlab("tools", "--json", *argv).out)["tools"]]


def test_loaded_source_persists_until_forget(run_cli):
    assert run_cli("load", "spec.yaml").out == "Loaded 2 tools: get_rate, get_weather; 1 variant: precise.\n"
    assert list_tool_names(run_cli) == ["get_rate", "get_weather"]
    assert list_tool_names(run_cli, "RATE") == ["get_rate"]
    assert run_cli("sources").out == "spec.yaml\n"
    run_cli("forget", "./spec.yaml")
    assert list_tool_names(run_cli) == []


def test_tools_option_applies_to_one_command(run_cli, tmp_path):
    (tmp_path / "more.json").write_text('[{"name": "ping"}]')
    assert list_tool_names(run_cli, "--tools", "spec.yaml", "--tools=more.json") == [
        "get_rate",
        "get_weather",
        "ping",
    ]
    assert list_tool_names(run_cli) == []


def test_saved_sources_survive_moving_the_project(run_cli, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "spec.yaml").rename(tmp_path / "old/spec.yaml")
    run_cli("--lab", "old/lab", "load", "old/spec.yaml")
    (tmp_path / "old").rename(tmp_path / "new")
    assert list_tool_names(run_cli, "--lab", "new/lab") == ["get_rate", "get_weather"]


def test_missing_source_error_suggests_forget(run_cli, tmp_path):
    run_cli("load", "spec.yaml")
    (tmp_path / "spec.yaml").unlink()
    assert '`reachlab forget "spec.yaml"`' in run_cli("tools", status=2).err
    run_cli("forget", "spec.yaml")
    assert list_tool_names(run_cli) == []


def test_spec_variants_are_reapplied_only_when_file_changes(run_cli, tmp_path):
    run_cli("load", "spec.yaml")
    run_cli("variant", "precise", "--set", "get_rate=Mine.")
    assert "Mine." in run_cli("variant", "precise").out
    (tmp_path / "spec.yaml").write_text(SPEC.replace("an exchange", "a currency"))
    assert "Get a currency rate." in run_cli("variant", "precise").out
    assert "Mine." in run_cli("revert", "precise", "2").out
    changes = json.loads(run_cli("history", "precise", "--json").out)["changes"]
    assert [change["text"][:5] for change in changes] == ["Get a", "Mine.", "Get a", "Mine."]
    run_cli("remove-variant", "precise")
    assert "precise" not in run_cli("variants").out


@pytest.mark.parametrize(
    ("argv", "expected_message"),
    [
        (["tols"], "Did you mean 'tools'?"),
        (["tools", "--jsno"], "Did you mean '--json'?"),
        (["tools", "--varaint=x"], "Did you mean '--variant'?"),
        (["tools", "--variant", "bas"], "Did you mean 'base'?"),
        (["tool", "get_rat", "--tools", "spec.yaml"], "Did you mean 'get_rate'?"),
        (["load"], "See `reachlab load --help`."),
        (["load", "nowhere.yaml"], "nowhere.yaml"),
        (["history", "a", "b"], "unexpected argument 'b'"),
        (["workbench", "cases.csv"], "only in a notebook, as `%reach workbench`"),
        (["load-test"], "required: TOOL. "),
        (["picks", "--last", "-1"], "expected a non-negative integer"),
        (["tasks", "--limit", "9" * 30], "up to 18 digits"),
        (["calls", "--out", "spec.yaml/calls.csv"], "its directory cannot be created"),
        (["serve", "spec.yaml", "--agent", ""], "--agent requires --stdio"),
        (["why", "get_rate", "--agent", "analyst"], "no tools or spec agents are loaded"),
        (["tools", "--lab", "spec.yaml"], "cannot open the lab"),
    ],
)
def test_usage_error_is_one_line(run_cli, argv, expected_message):
    out, err = run_cli(*argv, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert expected_message in err


def test_implicit_lab_creation_prints_notice(run_cli):
    assert "created a new lab" in run_cli("approvals", "--lab", "mistyped").err
    assert run_cli("approvals", "--lab", "mistyped").err == run_cli("load", "spec.yaml").err == ""


def test_estimate_accepts_positional_variants(run_cli, tmp_path):
    (tmp_path / "cases.csv").write_text("query,expected\nA dollar?,get_rate\n")
    run_cli("load", "spec.yaml")
    run_cli("variant", "other", "--set", "get_rate=Other.")
    estimate = ("estimate", "--model", "openai:m", "cases.csv")
    assert [run_cli(*estimate, *variant_names).out[:8] for variant_names in ([], ["other"])] == [
        "3 trials",
        "2 trials",
    ]


def test_command_name_accepts_underscores(run_cli):
    assert run_cli("load_test", "--help").out == run_cli("load-test", "--help").out


def test_repeated_by_option_equals_space_separated_values(run_cli, tmp_path):
    with rl.Lab() as lab:
        lab.call("absent", agent="analyst")
    for command in ("accuracy", "latency"):
        space_separated, repeated = (
            json.loads(run_cli(command, "--json", *by_options.split()).out)
            for by_options in ("--by agent variant", "--by agent --by variant")
        )
        assert space_separated == repeated and list(space_separated[0])[:2] == ["agent", "variant"]
    assert re.search(r" \d\d:\d\d:\d\d  call", run_cli("picks").out)


def test_webhook_accepts_agent_that_has_only_a_token(run_cli):
    run_cli("token", "analyst")
    assert run_cli("webhook", "analyst", "http://127.0.0.1:1/never-posted-to").out.startswith("whsec_")


def test_manual_and_help_list_the_same_commands():
    parsers = [CommandParser("reachlab", f"reachlab.{interface}") for interface in ("cli", "notebook")]
    commands = {name for interface in parsers for name in interface.commands}
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z][a-z-]+)[ `]", manual, re.MULTILINE)) == commands
    assert sorted(" ".join(COMMAND_GROUPS.values()).split()) == sorted(commands)


def test_terminal_control_characters_are_escaped(run_cli):
    assert r"Weather \x1b[31m." in run_cli("tools", "--tools", "spec.yaml").out


def test_json_option_prints_only_strict_json_on_stdout(run_cli, register_command):
    def handle_command(context):
        print("noise")
        warnings.warn("two\nlines", stacklevel=1)
        context.failure_message = "worse."
        timestamps = [datetime(2026, 1, 2, tzinfo=UTC), None]
        return pd.DataFrame({"n": [1, 2], "x": [float("inf"), None], "at": timestamps})

    run_cli("sources")
    register_command(handle_command)
    with warnings.catch_warnings(action="always"):
        out, err = run_cli("try", "--json", status=1)
    assert json.loads(out) == [
        {"n": 1, "x": None, "at": "2026-01-02T00:00:00+00:00"},
        {"n": 2, "x": None, "at": None},
    ]
    assert err == "noise\nwarning: two lines\nfailed: worse.\n"


def test_interrupt_closes_the_lab(run_cli, register_command):
    closed = []

    def handle_command(context):
        context.lab._exit_stack.callback(closed.append, True)
        raise KeyboardInterrupt

    register_command(handle_command)
    run_cli("try", status=130)
    assert closed


@pytest.mark.parametrize("name", CommandParser("reachlab", "reachlab.cli").commands)
def test_every_command_has_help(run_cli, name):
    assert re.search(rf"(  |, ){name}(  |,|\n)", run_cli("--help").out)
    assert run_cli(name, "--help").out.startswith(f"usage: reachlab {name} ")


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_no_heavy_modules_and_creates_no_lab(tmp_path, option):
    command = [sys.executable, "-X", "importtime", "-m", "reachlab", option]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "reachlab" in imported
    assert not imported & {"pydantic", "pandas", "numpy", "jinja2", "httpx", "openai", "IPython"}
    assert not list(tmp_path.iterdir())


def test_broken_pipe_exits_141_without_error_output():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run(
        [sys.executable, "-m", "reachlab", "--help"], stdout=write_fd, stderr=subprocess.PIPE
    )
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (141, b"")


def test_overview_describes_main_commands_and_only_names_the_others(run_cli):
    _, main_section, other_section, *_ = run_cli("--help").out.split("\n\n")
    main_names = [line.split()[0] for line in main_section.splitlines()[1:]]
    assert " ".join(main_names) == "demo load tools lint variant compare improve export call run"
    assert "serve, token, tokens" in other_section and len(other_section.splitlines()) < 15


def test_row_limit_applies_only_to_printed_text(run_cli, tmp_path):
    with rl.Lab() as lab:
        for index in range(25):
            lab.call(f"absent_{index}")
    assert [run_cli("calls", *options).out.count("absent_0 ") for options in ([], ["--all"])] == [0, 1]
    assert len(json.loads(run_cli("calls", "--json").out)) == 25
    run_cli("calls", "--out", "calls.csv")
    assert len(pd.read_csv(tmp_path / "calls.csv")) == 25
