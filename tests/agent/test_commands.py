import json
import shlex
from pathlib import Path

import pytest

import reachlab as rl
from benchmarks.two_step import TASKS, find_failure, run_task
from reachlab.cli.main import main
from tests.support.fake_openai_server import build_answer, build_tool_call, build_tool_calls

SPEC_DIRECTORY = Path(__file__).parents[2] / "tool_specs"
MAIL_REPLY = build_tool_call("send_mail", to="help@example.com", text="The server is down.")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_printed_approve_and_resume_commands_complete_the_run(start_server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(
        "OPENAI_BASE_URL", start_server(MAIL_REPLY, build_answer("Sent."), build_answer("Welcome.")).url
    )
    assert (
        main(
            [
                "run",
                "Mail support.",
                "--model=openai:m",
                "--lab=my lab",
                f"--tools={SPEC_DIRECTORY}/assistant.yaml",
            ]
        )
        == 0
    )
    output = capsys.readouterr().out
    assert output.count("Step 1") == 1
    assert not (tmp_path / "outbox").exists()
    approve_argv, _, resume_argv = (
        shlex.split(line)[1:] for line in output.splitlines() if line.startswith("    reachlab")
    )
    assert main(approve_argv) == main(resume_argv) == 0
    assert capsys.readouterr().out.endswith("Answer: Sent.\n")
    [mail] = (tmp_path / "outbox").iterdir()
    assert "To: help@example.com" in mail.read_text()
    assert main(["reply", *resume_argv[1:], "Thanks.", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["answer"] == "Welcome."
    assert main(["trace", "--lab=my lab"]) == 0
    assert "Request: Thanks." in capsys.readouterr().out


def test_run_without_answer_exits_with_1(start_server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", start_server(build_tool_call("nothing")).url)
    assert main(["run", "Go.", "--model=openai:m", "--max-steps=1"]) == 1
    assert "no answer after 1 step" in capsys.readouterr().out


def test_two_step_benchmark_checks_calls_and_answer(lab, start_server):
    lab.load(SPEC_DIRECTORY / "assistant.yaml")
    team_call, weather_call = ("find_team", {"name": "Support"}), ("get_weather", {"city": "Lisbon"})

    def get_failure_reason(*replies):
        return find_failure(TASKS[0], run_task(lab, TASKS[0], start_server(*replies).create_model()))

    assert (
        get_failure_reason(build_tool_calls(team_call), build_tool_calls(weather_call), build_answer("21°C"))
        is None
    )
    assert (
        get_failure_reason(
            build_tool_calls(team_call), build_tool_calls(weather_call), build_answer("210 degrees")
        )
        == "wrong answer"
    )
    assert (
        get_failure_reason(build_tool_calls(team_call, weather_call), build_answer("21"))
        == "no correct call to get_weather"
    )
    assert (
        get_failure_reason(build_tool_calls(weather_call), build_answer("21"))
        == "no correct call to find_team"
    )
    assert (
        get_failure_reason(
            build_tool_calls(team_call), build_tool_calls(weather_call), MAIL_REPLY, build_answer("21")
        )
        == "an extra mail was sent"
    )


@pytest.mark.parametrize(("grouping", "expected_label"), [("tool", "ping"), ("model", "openai:m")])
def test_latency_command_plots_a_run(start_server, tmp_path, grouping, expected_label):
    server = start_server(build_tool_call("ping"), build_answer("Done."))
    with rl.Lab() as lab:
        lab.tool(lambda: 1, name="ping", read_only=True)
        lab.run("Ping.", rl.Model("openai:m", base_url=server.url))
    assert main(["latency", "--by", grouping, "--plot", "latency.svg"]) == 0
    assert f"<!-- {expected_label}" in (tmp_path / "latency.svg").read_text()
