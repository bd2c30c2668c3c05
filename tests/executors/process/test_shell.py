import sys
import threading

import pytest

import reachlab as rl
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.specs import assert_error, assert_ok, load_tool
from tests.support.waiting import wait_until

PRINT_ARGUMENTS = ["printf", "<%s>"]


@pytest.fixture
def load_shell_tool(lab, tmp_path, program):
    program("bwrap")

    def load_from_spec(command, options=(), **settings):
        executor = {"kind": "shell", "command": command, **dict(options)}
        return load_tool(lab, tmp_path, executor, ["a", "b"], **settings)

    return load_from_spec


@pytest.mark.parametrize(
    ("words", "arguments", "expected"),
    [
        (["{a}"], {"a": "x y; $(z) * {b}", "b": "no"}, "<x y; $(z) * {b}>"),
        (["{a}", "{b}"], {"a": "", "b": 3.0}, "<><3>"),
        (["{a}", "{b}"], {"a": True, "b": {"k": 1}}, '<true><{"k":1}>'),
        (["{a}", "--tag={b}"], {"a": ["x", "y z"], "b": ["-1", 2]}, "<x><y z><--tag=-1><--tag=2>"),
        ([["-n", "{a}"], "{b}", 5], {"b": "x"}, "<x><5>"),
        ([["-n", "{a}"], {"b": None}], {"a": 0, "b": "x"}, "<-n><0><x>"),
        (["--", "{a}"], {"a": "-rf"}, "<--><-rf>"),
        (["{{a}}", "{}", "{print $1}"], {}, "<{a}><{}><{print $1}>"),
    ],
)
def test_each_value_is_one_word(load_shell_tool, words, arguments, expected):
    assert assert_ok(load_shell_tool([*PRINT_ARGUMENTS, *words])(**arguments)) == expected


def test_schema_default_fills_omitted_argument(load_shell_tool):
    schema = {"type": "object", "properties": {"a": {"default": 7}}}
    assert assert_ok(load_shell_tool([*PRINT_ARGUMENTS, "{a}"], input_schema=schema)()) == "<7>"


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ([*PRINT_ARGUMENTS, "{a}"], {"a": "--help"}),
        ([*PRINT_ARGUMENTS, "{a}"], {"a": -5}),
        ([*PRINT_ARGUMENTS, "{a}"], {"a": ["fine", "-x"]}),
        ([*PRINT_ARGUMENTS, "{a}{b}"], {"a": "", "b": "-x"}),
        ([*PRINT_ARGUMENTS, "{a}-x"], {"a": ""}),
        ([*PRINT_ARGUMENTS, ["--", "{a}"], "{b}"], {"b": "-x"}),
        (["find", "--", "{a}"], {"a": "-print"}),
        ([*PRINT_ARGUMENTS, "{a}"], {"a": "nul\0"}),
    ],
)
def test_value_cannot_become_option(load_shell_tool, command, arguments):
    assert_error(load_shell_tool(command)(**arguments), "invalid")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("wc -l {a}", "list of words"),
        ([], "must be a program"),
        (["{a}"], "must be a program"),
        (["ls", "--{a}"], "name an option"),
        (["ls", "{c}"], "no parameter is named 'c'"),
        (["ls", 1.5], "in quotes"),
        (["head", "-n", "{a}", "{b}"], "Group them"),
        (["sh", "-c", "echo {a}"], "run as code"),
        (["env", "/bin/bash", "-ec", "--", "echo {a}"], "run as code"),
        (["python3", "-c", "print({a})"], "run as code"),
    ],
)
def test_unsafe_template_is_rejected_at_load(load_shell_tool, command, expected_message):
    with pytest.raises(rl.InputError, match=expected_message):
        load_shell_tool(command)


def test_stdin_output_and_ok_statuses_options_apply(load_shell_tool):
    assert assert_ok(load_shell_tool(["cat"], {"stdin": "{a}", "output": "json"})(a=[1, "-é"])) == [1, "-é"]
    assert "did not print JSON" in assert_error(load_shell_tool(["echo", "no"], {"output": "json"})())
    assert assert_ok(load_shell_tool(["grep", "z"], {"stdin": "{a}", "ok_statuses": [0, 1]})(a="abc")) == ""
    assert "exit status 1" in assert_error(load_shell_tool(["grep", "z"])())
    assert assert_ok(load_shell_tool(["echo", "unread"], {"stdin": "{a}"})(a="x " * 10**6)) == "unread\n"
    assert "not on the PATH" in assert_error(load_shell_tool(["no-such-program"])())


def test_output_is_streamed_in_whole_lines(lab, load_shell_tool):
    load_shell_tool(["sh", "-c", "printf 'one\\ntw'; sleep 0.1; printf o"])
    chunks = []
    assert assert_ok(lab.call("probe", {}, emit=chunks.append)) == "one\ntwo"
    assert chunks == ["one\n", "two"]


def test_shell_tool_is_sandboxed_by_default(load_shell_tool, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    script = tmp_path / "show.sh"
    script.write_text("#!/bin/sh\ncat notes.txt")
    script.chmod(0o755)
    assert "No such file" in assert_error(load_shell_tool(["./show.sh"])())
    assert assert_ok(load_shell_tool(["./show.sh"], folders={"notes.txt": "read"})()) == "private"
    assert assert_ok(load_shell_tool(["./show.sh"], isolation="process")()) == "private"


@pytest.mark.parametrize("isolation", ["process", "sandbox"])
def test_timeout_kills_process_group(load_shell_tool, isolation):
    initial_processes, results = list_descendants(), []
    call = load_shell_tool(["sh", "-c", "sleep 600 & sleep 600 & wait"], isolation=isolation, timeout=2)
    thread = threading.Thread(target=lambda: results.append(call()))
    thread.start()
    wait_until(
        lambda: sum(process.name() == "sleep" for process in list_descendants() - initial_processes) == 2
    )
    processes = list_descendants() - initial_processes
    thread.join()
    assert_error(results[0], "timeout")
    assert wait_for_exit(processes)


def test_background_job_does_not_block_result(load_shell_tool):
    assert (
        assert_ok(load_shell_tool(["sh", "-c", "sleep 600 & echo done"], isolation="process")()) == "done\n"
    )


def test_memory_and_cpu_are_limited(load_shell_tool):
    assert "MemoryError" in assert_error(
        load_shell_tool([sys.executable, "-c", "bytearray(2**28)"], memory_mb=64)()
    )
    assert "CPU" in assert_error(
        load_shell_tool(["sh", "-c", "while :; do :; done"], cpu_seconds=1)(), "timeout"
    )
