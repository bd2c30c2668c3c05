"""docs/api.md matches the signatures and docstrings of the public names."""

import re

import pytest

import reachlab as rl
from scripts.generate_api_reference import COMMAND, OUTPUT_PATH, generate_page


@pytest.fixture(scope="module")
def page_text():
    return generate_page()


def test_page_is_up_to_date(page_text):
    is_up_to_date = OUTPUT_PATH.read_text(encoding="utf-8") == page_text
    assert is_up_to_date, f"docs/api.md is stale. Run: {COMMAND}"


def test_page_lists_public_names_and_omits_internal_members(page_text):
    assert sorted(re.findall(r"^## `(\w+)`$", page_text, re.MULTILINE)) == sorted(rl.__all__)
    methods = re.findall(r"^###+ `(\w+\.\w+)`$", page_text, re.MULTILINE)
    assert {"Lab.close", "Lab.compare", "Lab.acompare", "Comparison.to_html", "Run.reply"} <= set(methods)
    assert {"Comparison.confusion", "Run.messages"} <= set(methods)  # These are inherited.
    assert "Model.build_body" not in methods
    assert not [name for name in methods if "._" in name]


def test_signature_lists_typed_options_as_keywords(page_text):
    signature = re.search(r"^lab\.compare\(.*?\) ->\s+Comparison$", page_text, re.MULTILINE | re.DOTALL)[0]
    assert "max_trials=None" in signature
    assert "**" not in signature
    assert "Unpack" not in page_text


def test_doctests_are_not_fenced_as_runnable_examples(page_text):
    assert "```pycon\n>>> " in page_text
    assert "```python\n" not in page_text
