"""Split a docstring into the description and the parameter descriptions.

Only the entries of known parameters are extracted. All other text, such as `Returns:`, notes and custom
sections, stays in the description verbatim.
"""

import inspect
import re
from collections.abc import Collection

_TITLE = r"(args|arguments|parameters|params|(keyword|other) (args|arguments|parameters))"
_GOOGLE_TITLE = re.compile(_TITLE + ":", re.IGNORECASE)
_NUMPY_TITLE = re.compile(_TITLE, re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}|={3,}")
_GOOGLE_ENTRY = re.compile(r"(?:[-*] +)?`*(?P<names>\w+)`* *(?:\(.*?\))? *(?::|-+ )(?P<text>.*)")
_NUMPY_ENTRY = re.compile(r"(?P<names>\w+(?:, *\w+)*) *(?::(?P<type>.*))?")
_SPHINX_ENTRY = re.compile(
    r":(?:param|parameter|arg|argument|key|keyword) (?:[^:]* )?(?P<names>\w+) *:(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r":(type \w+|rtype):.*")


def split_docstring(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    r"""Return the description and each parameter's description, for Google, NumPy or Sphinx style.

    >>> split_docstring("Ping.\n\n:param host: Where\n    to.\n:returns: The delay.", ["host"])
    ('Ping.\n\nReturns: The delay.', {'host': 'Where to.'})
    """
    lines = inspect.cleandoc(docstring).splitlines()
    descriptions: dict[str, str] = {}
    description_lines: list[str] = []
    index = 0
    while index < len(lines):
        line = lines[index].strip()
        if _GOOGLE_TITLE.fullmatch(line):
            title_line_count, end, entry_pattern = 1, _find_google_section_end(lines, index), _GOOGLE_ENTRY
        elif _NUMPY_TITLE.fullmatch(line) and _is_underlined(lines, index):
            title_line_count, entry_pattern = 2, _NUMPY_ENTRY
            end = next(
                (
                    line_index
                    for line_index in range(index + 2, len(lines))
                    if _is_underlined(lines, line_index)
                ),
                len(lines),
            )
        elif _SPHINX_ENTRY.fullmatch(line):
            title_line_count, end, entry_pattern = 0, _find_block_end(lines, index), _SPHINX_ENTRY
        else:
            if not _SPHINX_TYPE.fullmatch(line):
                description_lines.append(re.sub(r"^:returns?:", "Returns:", lines[index]))
            index += 1
            continue
        remaining_lines = _extract_entries(
            lines[index + title_line_count : end], entry_pattern, parameters, descriptions
        )
        description_lines += (
            [*lines[index : index + title_line_count], *remaining_lines]
            if any(remaining_lines)
            else [""] * bool(title_line_count)
        )
        index = end
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, description_lines))).strip(), descriptions


def _extract_entries(
    lines: list[str],
    entry_pattern: re.Pattern[str],
    parameters: Collection[str],
    descriptions: dict[str, str],
) -> list[str]:
    """Add the entries of `parameters` to `descriptions`, and return the remaining lines."""
    remaining_lines: list[str] = []
    index = 0
    while index < len(lines):
        end = _find_block_end(lines, index)
        entry = entry_pattern.fullmatch(lines[index].strip())
        names = re.split(", *", entry["names"]) if entry else []
        if entry and all(name in parameters for name in names):
            # Some authors do not indent the lines that continue an entry.
            while entry_pattern is _GOOGLE_ENTRY and end < len(lines) and re.match(r" *\w[^:]*$", lines[end]):
                end = _find_block_end(lines, end)
            groups = entry.groupdict()
            text = _unwrap_lines([groups.get("text", ""), *lines[index + 1 : end]])
            if choices := re.search(r"\{.*\}", groups.get("type") or ""):
                text = f"{text} One of {choices[0]}.".strip()
            descriptions.update(dict.fromkeys(names, text))
        else:
            remaining_lines += lines[index:end]
        index = end
    return remaining_lines


def _unwrap_lines(lines: list[str]) -> str:
    """Join wrapped lines, keeping paragraphs and list items apart."""
    text = "\n".join(line.strip() for line in lines).strip()
    return re.sub(r"(?<!\n)\n(?!\n|[-*•] |\d+[.)] )", " ", text)


def measure_indent(line: str) -> int:
    """Return the number of leading whitespace characters in `line`."""
    return len(line) - len(line.lstrip())


def _find_block_end(lines: list[str], start: int) -> int:
    """Return the index after line `start` and the lines indented below it."""
    end = start + 1
    for index in range(start + 1, len(lines) if lines[start].strip() else 0):
        if lines[index].strip():
            if measure_indent(lines[index]) <= measure_indent(lines[start]):
                break
            end = index + 1
    return end


def _find_google_section_end(lines: list[str], start: int) -> int:
    if (end := _find_block_end(lines, start)) > start + 1:
        return end
    # The entries have the same indentation as their title, as when the title is the docstring's first line.
    while end < len(lines) and lines[end].strip() and not re.fullmatch(r"\s*[A-Z][a-z]+:", lines[end]):
        end = _find_block_end(lines, end)
    return end


def _is_underlined(lines: list[str], index: int) -> bool:
    return index + 1 < len(lines) and bool(
        lines[index].strip() and _UNDERLINE.fullmatch(lines[index + 1].strip())
    )
