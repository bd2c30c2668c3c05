"""A command's arguments come from the signature and the docstring of its `Lab` method."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pytest

import reachlab as rl
from reachlab.commands import tools
from reachlab.commands.command import Command, CommandContext
from reachlab.commands.parser import CommandParser


def echo_options(
    self,
    query: str,
    *,
    row_count: int = 4,
    share: float | None = None,
    strict: bool = False,
    progress: bool = True,
    mode: Literal["fast", "slow"] = "fast",
    tags: str | Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
    model: TypeCheckingOnly | str | None = None,  # noqa: F821
    approval: bool | str | None = None,
    variant: Any = "base",
):
    """Return the options.

    Args:
        query: The text.
        row_count: The number of rows, up to 100%.
    """
    return locals()


@pytest.fixture
def run_line(lab, monkeypatch):
    """Run a line with the command `echo`, and return its help or the options that its method received."""
    monkeypatch.setattr(rl.Lab, "echo", echo_options, raising=False)
    monkeypatch.setattr(tools, "COMMANDS", [Command("echo", {"query": "WORD..."})])
    parser = CommandParser("%reach", "reachlab.commands")

    def parse_and_execute(line):
        parsed = parser.parse_command(shlex.split(line))
        context = CommandContext(lab, variables={"saved": {"k": "v"}})
        return parsed if isinstance(parsed, str) else parsed.execute(context)

    return parse_and_execute


@pytest.mark.parametrize(
    ("arguments", "expected_options"),
    [
        ("a", {"query": "a", "row_count": 4, "strict": False, "progress": True, "tags": ()}),
        ("a --row-count 0 b --share=.5 c", {"query": "a b c", "row_count": 0, "share": 0.5}),
        ("--strict --no-progress --mode slow a", {"strict": True, "progress": False, "mode": "slow"}),
        ("a --tags x --tags y", {"tags": ["x", "y"]}),
        ("""a --headers '{"x": "y"}' --model local""", {"headers": {"x": "y"}, "model": "local"}),
        ("a --headers saved --model saved", {"headers": {"k": "v"}, "model": {"k": "v"}}),
        ("saved --tags saved --variant saved", {"query": "saved", "tags": ["saved"], "variant": "saved"}),
        ("a --approval", {"approval": True}),
        ("a --approval 'n > 1'", {"approval": "n > 1"}),
        ("a --strict -- --mode -b", {"query": "a --mode -b", "strict": True, "mode": "fast"}),
    ],
)
def test_typed_parameters_become_flags(run_line, arguments, expected_options):
    options = run_line(f"echo {arguments}")
    assert {name: options[name] for name in expected_options} == expected_options


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a --mode fsat", "--mode: no choice is named 'fsat'. Did you mean 'fast'?"),
        ("a --row-count 1.5", "--row-count: expected a non-negative integer"),
        ("a --headers x=y", "--headers takes a JSON object"),
        ("--strict", "required: WORD"),
    ],
)
def test_invalid_value_error_names_the_argument(run_line, arguments, expected_message):
    with pytest.raises(rl.InputError) as raised:
        run_line(f"echo {arguments}")
    assert expected_message in str(raised.value)


def test_help_has_the_method_summary_description_and_default(run_line):
    text = " ".join(run_line("echo --help").split())
    assert text.startswith("usage: %reach echo WORD... [options] Return the options. ")
    assert "--row-count N The number of rows, up to 100%. Default: 4." in text


@pytest.mark.parametrize("interface", ["cli", "notebook"])
def test_help_describes_every_option(interface):
    parser = CommandParser("reachlab", f"reachlab.{interface}")
    hidden_options = {
        (name, flag)
        for name in parser.commands
        for help_text in [parser.parse_command([name, "--help"])]
        for flag in parser.list_options(name)
        if flag not in help_text
    }
    assert hidden_options == ({("submit", "--worker")} if interface == "cli" else set())
