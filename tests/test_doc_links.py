"""Every relative link and anchor in the Markdown pages and notebooks resolves."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

from tests.support.recordings import NOTEBOOKS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("data/*.md"), *NOTEBOOKS])

_CODE_BLOCK = re.compile(r"^ *(`{3,})[^`\n]*\n.*?^ *\1 *$", re.MULTILINE | re.DOTALL)
_CODE_SPAN = re.compile(r"(`+).+?\1")
_HEADING = re.compile(r"^#{1,6} +(.+)$", re.MULTILINE)
_LINK_TARGET = re.compile(r"(?:\]\(|^\[[^\]]+\]: +)([^\s)]+)", re.MULTILINE)


def read_markdown(page):
    """Return the Markdown of a page or a notebook, without its code blocks."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = nbformat.reads(text, 4).cells
        text = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return _CODE_BLOCK.sub("", text)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings. A duplicate gets the suffix -1, -2..."""
    headings = (re.sub(r"\]\(.*?\)", "", heading) for heading in _HEADING.findall(read_markdown(page)))
    counts = Counter(re.sub(r"[^\w -]", "", text.strip().lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{index}" if index else slug for slug, count in counts.items() for index in range(count)}


def find_broken_links(page):
    """Return the relative link targets in `page` whose file or anchor does not exist."""
    broken_links = []
    for target in _LINK_TARGET.findall(_CODE_SPAN.sub("", read_markdown(page))):
        url = urlsplit(target)
        if url.scheme:
            continue
        path = page.parent / unquote(url.path) if url.path else page
        if not path.exists() or (url.fragment and unquote(url.fragment) not in list_anchors(path)):
            broken_links.append(target)
    return broken_links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_file_and_anchor_are_reported(tmp_path):
    (tmp_path / "other.md").write_text("# A/B `tests`: CI\n## Limits\n## Limits\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n"
        "[a](other.md#ab-tests-ci) [`b`](other.md#limits-1) [c](#title) [d](https://example.com/a.md#b)\n"
        "`calls[0](code.md)` ![e](missing.png) [f](other.md#comment) [g](other.md#limits-2) [h](#limits)\n"
        "[reference]: missing.md\n"
    )
    expected = ["missing.png", "other.md#comment", "other.md#limits-2", "#limits", "missing.md"]
    assert find_broken_links(page) == expected
