"""Edit a docstring and preserve its style: Google, NumPy or Sphinx."""

import inspect
import re
import textwrap
from collections.abc import Collection

from reachlab.sources.tools.docstrings import measure_indent, split_docstring

_SECTION = re.compile(r"[A-Z]\w+(?: \w+)?:$|(?:Returns?|Raises|Yields):|:\w+.*:|>>> ")
_UNDERLINE = re.compile(r"\s*[-=]{3,}$")
_LINE_WIDTH = 88


def replace_description(docstring: str, parameters: Collection[str], text: str) -> tuple[str, list[str]]:
    r"""Return `docstring` with `text` as its description, and the lines of the removed sections.

    Sections such as `Returns:` are part of the description, so they are kept only if `text` contains them.

    >>> replace_description("Old.\n\n:param a: A.\n:raises E: Often.", ["a"], "New.")
    ('New.\n\n:param a: A.', [':raises E: Often.'])
    """
    lines, parameter_indexes = _classify_lines(docstring, parameters)
    text, first_parameter_index = text.strip(), min(parameter_indexes, default=len(lines))
    trailing_lines = [
        line
        for index, line in enumerate(lines)
        if index >= first_parameter_index and index not in parameter_indexes
    ]
    trailing_text = split_docstring("\n".join(["", *trailing_lines]), parameters)[0]
    if text.endswith(f"\n{trailing_text}"):
        text, retained_lines, trailing_lines = (
            text.removesuffix(trailing_text).rstrip(),
            lines[first_parameter_index:],
            [],
        )
    else:
        retained_lines = [
            line
            for index, line in enumerate(lines)
            if index >= first_parameter_index and (index in parameter_indexes or not line)
        ]
    removed_text = "\n".join(
        [*lines[_find_first_section(lines[:first_parameter_index]) : first_parameter_index], *trailing_lines]
    ).strip("\n")
    removed_lines = (
        [] if split_docstring(f"\n{removed_text}", parameters)[0] in text else removed_text.splitlines()
    )
    return "\n\n".join(filter(None, [text, "\n".join(retained_lines).strip("\n")])), removed_lines


def replace_parameter_description(docstring: str, parameters: Collection[str], name: str, text: str) -> str:
    r"""Return `docstring` with `text` as the description of the parameter `name`.

    >>> replace_parameter_description("Ping.\n\nReturns:\n    The delay.", ["host"], "host", "Where to.")
    'Ping.\n\nArgs:\n    host: Where to.\n\nReturns:\n    The delay.'
    """
    lines, parameter_indexes = _classify_lines(docstring, parameters)
    is_sphinx = any(re.match(r":(param|type|rtype|returns?)\b", line) for line in lines)
    is_numpy = not is_sphinx and any(map(_UNDERLINE.match, lines))
    entry_pattern = rf":(?:param|arg|key)\w* (?:[^:]* )?{name} *:" if is_sphinx else rf"{name} *(?::.*)?$"
    if not (is_sphinx or is_numpy):
        entry_pattern = rf"\s*(?:[-*] +)?`*{name}`* *(?:\(.*?\))? *(?::|-+(?= ))"
    entries = [
        (index, match[0]) for index in parameter_indexes if (match := re.match(entry_pattern, lines[index]))
    ]
    if entries:
        start, header = min(entries, key=lambda entry: measure_indent(entry[1]))
        end = start + 1
        for index in parameter_indexes:
            if (
                index >= end
                and measure_indent(lines[index]) > measure_indent(header)
                and not any(lines[end:index])
            ):
                end = index + 1
        lines[start:end] = _format_entry(header, text, is_numpy)
    elif is_sphinx:
        index = next(
            (index for index, line in enumerate(lines) if re.match(":(ret|rtype|raise)", line)), len(lines)
        )
        lines[index:index] = _format_entry(f":param {name}:", text, is_numpy)
    elif parameter_indexes:
        indent = " " * measure_indent(lines[parameter_indexes[1]] if parameter_indexes[1:] else "    ")
        lines[parameter_indexes[-1] + 1 : parameter_indexes[-1] + 1] = _format_entry(
            name if is_numpy else f"{indent}{name}:", text, is_numpy
        )
    else:
        title = ["Parameters", "----------"] if is_numpy else ["Args:"]
        section = [*title, *_format_entry(name if is_numpy else f"    {name}:", text, is_numpy)]
        index = _find_first_section(lines)
        # Insert only after an existing blank line, since adding one would change the parsed description.
        index = index if 0 < index < len(lines) and not lines[index - 1] else len(lines)
        lines[index:index] = [*section, ""] if index < len(lines) else ["", *section]
    return "\n".join(lines).strip("\n")


def _classify_lines(docstring: str, parameters: Collection[str]) -> tuple[list[str], list[int]]:
    """Return the lines, and the indexes of the parameter lines, which `split_docstring` extracts."""
    lines = [line.rstrip() for line in inspect.cleandoc(f"\n{docstring}").splitlines()]
    description_lines = [
        line.strip() for line in split_docstring(f"\n{docstring}", parameters)[0].splitlines()
    ]
    pending = list(filter(None, reversed(description_lines)))
    parameter_indexes = []
    for index, line in enumerate(lines):
        if pending and re.sub("^:returns?:", "Returns:", line.strip()) == pending[-1]:
            pending.pop()
        elif line:
            parameter_indexes.append(index)
    return lines, parameter_indexes


def _find_first_section(lines: list[str]) -> int:
    for index, line in enumerate(lines[1:], 1):
        if _SECTION.match(line) or any(map(_UNDERLINE.match, lines[index + 1 : index + 2])):
            return index
    return len(lines)


def _format_entry(header: str, text: str, starts_on_next_line: bool) -> list[str]:
    indent = " " * (measure_indent(header) + 4)
    lines = [header] if starts_on_next_line else []
    for line in text.strip().splitlines():
        first_indent = indent if lines else f"{header} "
        wrapper = textwrap.TextWrapper(
            _LINE_WIDTH, first_indent, indent, break_long_words=False, break_on_hyphens=False
        )
        lines += wrapper.wrap(line) or [""]
    return lines or [header]
