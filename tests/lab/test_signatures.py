"""`Lab`'s options are visible to `inspect`, `help()` and IPython."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import reachlab as rl
from reachlab.lab.keywords import RECORD_BY_KEYWORDS, EstimateKeywords, RunKeywords, ToolKeywords

METHODS = {
    name: method
    for name, method in inspect.getmembers(rl.Lab, inspect.isfunction)
    if not name.startswith("_")
}
ASYNC_NAMES = [name for name, method in METHODS.items() if inspect.iscoroutinefunction(method)]


def test_async_methods_are_pinned():
    assert ASYNC_NAMES == ["aapprove", "acall", "acompare", "aoutcome", "areject", "aresume", "arun"]


@pytest.mark.parametrize("name", ASYNC_NAMES)
def test_async_method_has_the_signature_of_its_blocking_version(name):
    assert inspect.signature(METHODS[name]) == inspect.signature(METHODS[name.removeprefix("a")])


def test_every_parameter_is_named_and_documented_once():
    for name, method in METHODS.items():
        parameters = list(inspect.signature(method).parameters.values())[1:]
        assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters), name
        if name not in ASYNC_NAMES:
            documented_names = re.findall(r"^    \*?(\w+): ", inspect.getdoc(method), re.MULTILINE)
            assert documented_names == [parameter.name for parameter in parameters], name


@pytest.mark.parametrize("keywords", [EstimateKeywords, RunKeywords, ToolKeywords])
def test_keywords_include_every_field_of_their_record(keywords):
    assert RECORD_BY_KEYWORDS[keywords].model_fields.keys() <= keywords.__annotations__.keys()


def test_compare_keeps_its_positional_parameters():
    arguments = (
        inspect.signature(rl.Lab.compare).bind("lab", "cases", "variants", "model", 2, 3, True).arguments
    )
    assert (arguments["orders"], arguments["repeats"], arguments["stop_early"]) == (2, 3, True)


def test_help_shows_the_default_and_description_of_an_option():
    text = pydoc.render_doc(rl.Lab.explore, renderer=pydoc.plaintext)
    assert "orders: int = 4" in text
    assert "orders: The number of tool orders to distribute among the cases." in text


def test_ipython_completes_options(tmp_path):
    script = """
import reachlab as rl
from IPython.core.completer import IPCompleter, provisionalcompleter
with rl.Lab() as lab, provisionalcompleter():
    completer = IPCompleter(namespace={"lab": lab})
    for line in ("lab.compare(cases, max_c", "lab.run('Hi', temp", "lab.tool(read_o", "lab.calls(sinc"):
        print(*{match.text for match in completer.completions(line, len(line))})
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["max_cost=", "temperature=", "read_only=", "since="]
