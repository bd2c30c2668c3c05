"""The ```python blocks of each page run in order, in one namespace. A ```python notest block is left out."""

import ast
import asyncio
import re
import textwrap
from contextlib import ExitStack

import pytest

import reachlab as rl
from tests.support.recordings import ROOT, copy_examples

_FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^ *\2 *$", re.MULTILINE | re.DOTALL)


def extract_examples(page):
    """Each block's code, padded so that a traceback's line numbers are the page's."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(4)) + textwrap.dedent(match[4])
        for match in _FENCE.finditer(text)
        if match[3].strip() == "python"
    ]


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for example in extract_examples(page):
        code = compile(example, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if coroutine := eval(code, namespace):
            asyncio.run(coroutine)


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]) if extract_examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_examples_run(page, tmp_path, monkeypatch):
    copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    original_init = rl.Lab.__init__
    with ExitStack() as labs:

        def init_and_track(lab, *args, **options):
            original_init(lab, *args, **options)
            labs.callback(lab.close)

        monkeypatch.setattr(rl.Lab, "__init__", init_and_track)
        run_examples(page)


def test_failing_example_reports_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nn = 0\n```\n```python notest\nn = 1\n```\n- So:\n  ```python\n  1 / n\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as raised:
        run_examples(page)
    assert raised.traceback[-1].lineno + 1 == 9
