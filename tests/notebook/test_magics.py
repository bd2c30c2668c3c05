import re
import subprocess
import sys
import warnings

import nbclient
import nbformat
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError

import reachlab as rl
from reachlab.commands.parser import CommandParser
from reachlab.notebook.line_tokenizer import tokenize_line


@pytest.fixture
def run_cell(shell):
    """Run a cell, and return its result."""

    def execute_cell(cell):
        execution = shell.run_cell(cell)
        execution.raise_error()
        return execution.result

    execute_cell("%%reach tool\nname: get_rate\ndescription: Rates.")
    return execute_cell


def get_completions(shell, line):
    with provisionalcompleter():
        return {completion.text for completion in shell.Completer.completions(line, len(line))}


def test_load_extension_imports_no_heavy_modules(tmp_path):
    code = "import sys, IPython; IPython.InteractiveShell().run_line_magic('load_ext', 'reachlab')"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = set(process.stdout.split())
    assert "reachlab.lab" in imported
    assert not imported & {"pandas", "numpy", "jinja2", "httpx", "openai", "yaml", "ipywidgets", "mcp"}
    assert not imported & {f"reachlab.{layer}" for layer in ("experiments", "analysis", "models", "sources")}


def test_python_cell_registers_its_last_function(run_cell, lab):
    run_cell("FACTOR = 7")
    run_cell(
        "%%reach tool --read-only\ndef scale(x): return x * FACTOR\n"
        'def convert(amount: int) -> int:\n    """Convert money."""\n    return scale(amount)'
    )
    _, tool = lab.tools()
    assert (tool.name, tool.description, tool.settings.read_only) == ("convert", "Convert money.", True)
    assert tool.parameters["amount"]["type"] == "integer"
    assert tool.function(2) == 14


def test_decorated_function_keeps_its_settings(run_cell, lab):
    run_cell("%%reach tool\n@lab.tool(approval=True)\ndef pay(): ...")
    assert lab.tools()[-1].settings.approval is True


def test_json_definition_takes_name_from_magic_line(run_cell, lab):
    run_cell('%%reach tool ping\n{"description": "Check.", "inputSchema": {"type": "object"}}')
    assert (lab.tools()[-1].name, lab.tools()[-1].description) == ("ping", "Check.")


@pytest.mark.parametrize(
    "body", ["get_rate: Costs $x {x}.", "tools:\n  get_rate: {description: 'Costs $x {x}.'}"]
)
def test_variant_cell_is_not_interpolated(run_cell, lab, body):
    run_cell("x = 1")
    run_cell(f"%%reach variant priced\nsystem: no\n{body}")
    assert lab.variant("priced").tools["get_rate"].description == "Costs $x {x}."
    assert lab.variant("priced").system == "no"


def test_magic_line_is_not_interpolated_and_result_is_assignable(run_cell, lab):
    run_cell("x = 1")
    run_cell("""%reach variant v --set get_rate="It's $x or {x}" """)
    run_cell("listing = %reach variant v --system Who's_there?")
    assert run_cell("list(listing)") == [lab.variant("v")]
    assert lab.variant("v").system == "Who's_there?"
    assert lab.variant("v").tools["get_rate"].description == "It's $x or {x}"


@pytest.mark.parametrize(
    ("line", "expected_tokens"),
    [
        (r'load "C:\My Tools\" \\host\a.yaml', ["load", "C:\\My Tools\\", r"\\host\a.yaml"]),
        ("run what's Bob's city", ["run", "what's", "Bob's", "city"]),
        ("""run 'say "hi" to Bob's dog' "" """, ["run", 'say "hi" to Bob\'s dog', ""]),
        ("run “two words”\u00a0#5 # a comment", ["run", "two words", "#5"]),
        ('call f ids=[1, 2] --set=a="b c" [x', ["call", "f", "ids=[1, 2]", "--set=a=b c", "[x"]),
    ],
)
def test_tokenizer_handles_quotes_json_and_comments(line, expected_tokens):
    assert tokenize_line(line) == expected_tokens


def test_load_accepts_variable_name(run_cell, lab):
    run_cell("definitions = [{'name': 'ping'}]")
    assert repr(run_cell("%reach load definitions")) == "Loaded 1 tool: ping."


@pytest.mark.parametrize(
    ("cell", "expected_message"),
    [
        ("%reach varient", "Did you mean 'variant'?"),
        ("%reach tools --varient x", "Did you mean '--variant'?"),
        ('%reach load "a b', "is never closed"),
        ("%%reach variant v\nget_rat: Rates.", "Did you mean 'get_rate'?"),
        ("%%reach variant v\njust words", "each tool's name to its new description"),
        ("%%reach variant v\nget_rate: [open", "line"),
        ("%%reach tool\n\ndef f(:\n    pass", "the cell, line 2"),
        ("%%reach calls\nprint('lost')", "takes no cell"),
        ("import pandas\nt = pandas.DataFrame({'a': [1]})\n%reach notify --template t", "a URL or --stop"),
    ],
)
def test_usage_error_is_one_line(run_cell, capsys, cell, expected_message):
    with pytest.raises(UsageError):
        run_cell(cell)
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


@pytest.mark.parametrize("name", CommandParser("%reach", "reachlab.notebook").commands)
def test_every_command_has_help(shell, name):
    assert re.search(rf"(  |, ){name}(  |,|\n)", shell.run_cell("%reach").result)
    assert shell.run_cell(f"%reach {name} --help").result.startswith(f"usage: %reach {name} ")
    assert shell.run_cell(f"%reach {name}?").result.startswith(f"usage: %reach {name} ")


@pytest.mark.parametrize(
    ("line", "expected_completions"),
    [
        ("%reach varia", {"variant", "variants"}),
        ("%%reach variant pr", {"precise"}),
        ("c = %reach tools --va", {"--variant"}),
        ("%reach tools --variant ", {"base", "precise"}),
        ("%reach tool get", {"get_rate"}),
        ("%reach remove ", {"get_rate"}),
        ("%reach grant get_rate --agent ", {"owner", "analyst"}),
        ("%reach call --agent analyst get_", {"get_rate"}),
        ("%reach call get_rate ", {"base="}),
        ("%reach accuracy --by week m", {"model"}),
        ("%reach mark 3 w", {"wrong"}),
        ("%reach load sp", {"specs/"}),
        ("%reach load specs/", {"specs/a.yaml"}),
    ],
)
def test_completion_matches_argument_type(shell, run_cell, tmp_path, line, expected_completions):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/a.yaml").touch()
    run_cell("%%reach variant precise\nget_rate: Get a rate.")
    run_cell("lab.tool(lambda base: 1, name='get_rate'); lab.agent('analyst')")
    assert get_completions(shell, line) == expected_completions


def test_table_result_is_frame_that_displays_all_columns_without_nan(run_cell, lab):
    lab.grant("get_rate", "<b>" + "x" * 80)
    table = run_cell("%reach grant get_rate --team finance")
    assert table.to_csv() == lab.permissions().to_csv()
    for text in (repr(table), table._repr_html_().partition("<table")[2]):
        assert "conversation" in text and "NaN" not in text and "None" not in text
    assert "&lt;b&gt;" in table._repr_html_() and repr(run_cell("%reach tokens")) == "(none)"


def test_remove_deletes_tool_or_one_version(run_cell, lab):
    run_cell("lab.tool(lambda: 2, name='get_rate', version='2')")
    run_cell("%reach remove get_rate --version 2")
    assert [tool.version for tool in lab.tools()] == ["1"]
    run_cell("%reach remove get_rate")
    assert lab.tools() == []


def test_approve_accepts_result_variable_and_rejects_misspelled_argument(shell, run_cell, lab):
    run_cell("lab.tool(lambda amount, **more: amount, name='pay', approval=True)")
    run_cell("waiting = %reach call pay amount=500")
    assert get_completions(shell, "%reach approve t") == {run_cell("waiting.ticket")}
    with pytest.raises(UsageError, match="Did you mean 'amount'"):
        run_cell("%reach approve waiting amont=5")
    assert run_cell("%reach outcome waiting").status == "pending"
    run_cell("%reach approve waiting amount=5")
    assert run_cell("%reach outcome waiting").value == 5


def test_magics_use_current_lab_variable(shell, run_cell, lab, tmp_path, capsys):
    run_cell("%reload_ext reachlab")
    assert shell.user_ns["lab"] is lab
    with rl.Lab(tmp_path / "other") as other:
        shell.user_ns["lab"] = other
        assert list(run_cell("%reach tools")) == []
        shell.user_ns["lab"] = "my own"
        run_cell("%reach tools")
        assert (shell.user_ns["lab"], shell.user_ns["reach_lab"]) == ("my own", other)
        assert "`reach_lab`" in capsys.readouterr().err


def test_call_shows_streamed_output_while_it_runs(shell, lab, capsys):
    @lab.tool
    def stream_steps():
        yield "first\x1b[2J"
        yield f"seen so far: {capsys.readouterr().out}"

    assert shell.run_line_magic("reach", "call stream_steps").ok
    assert capsys.readouterr().out == "seen so far: first\\x1b[2J\n"


@pytest.mark.parametrize("body", ["description: Check.", 'def ping():\n    """Check."""'])
def test_tool_cell_accepts_settings_as_options(run_cell, lab, body):
    run_cell(f"%%reach tool ping --read-only --retries 2 --rules true --rate-limit 5/minute\n{body}")
    settings = lab.tools()[-1].settings
    assert (settings.read_only, settings.retries, settings.rate_limit) == (True, 2, "5/minute")
    assert list(settings.rules) == ["true"]


def test_help_in_a_kernel_is_plain_text(tmp_path):
    cells = ["%load_ext reachlab", "import os; os.environ['FORCE_COLOR']", "%reach run --help", "%reach"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path)
    force_color, run_help, overview = (cell.outputs[0].data["text/plain"] for cell in notebook.cells[1:])
    assert force_color == "'1'"
    assert run_help.startswith("usage: %reach run [REQUEST...] [options]\n")
    assert overview.startswith("usage: %reach COMMAND ...\n\nmain commands:\n  demo ")
    assert overview.index("\n  workbench ") < overview.index("other commands")
    for text in (run_help, overview):
        assert text.count("usage:") == 1
        assert "\x1b" not in text and r"\x1b" not in text


def test_magic_leaves_warning_filters_unchanged(shell):
    with warnings.catch_warnings():
        warnings.resetwarnings()
        shell.run_line_magic("reach", "variants")
        assert warnings.filters == []
