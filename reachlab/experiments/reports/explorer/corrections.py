"""Apply the explorer's label corrections to cases, and write them to a new file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reachlab.core.case import Case
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.files import parse_path
from reachlab.display.text import format_count
from reachlab.experiments.comparison.plan import Plan
from reachlab.sources.cases.writer import write_cases

Corrections = Sequence[tuple[int, Sequence[str]]]
"""Each corrected case's index, and its new `expected`."""


def correct_labels(plan: Plan, corrections: Corrections) -> dict[int, Case]:
    """Return each corrected case of `plan`, by index. It keeps the arguments of the labels that remain."""
    corrected_cases = {}
    for case_index, labels in corrections:
        case, tools = plan.cases[case_index], plan.get_case_tools(case_index)
        location = case.place or f"case {case_index + 1}"
        remaining = list(zip(case.expected, case.arguments, strict=False))
        arguments = []
        for label in labels:
            index = next((index for index, pair in enumerate(remaining) if pair[0] == label), None)
            arguments.append(None if index is None else remaining.pop(index)[1])
        fields = {"expected": tuple(labels), "arguments": tuple(arguments) if any(arguments) else ()}
        corrected_case = Case.parse_fields(dict(case) | fields, location)
        for name in corrected_case.list_expected_tools(tools):
            if name not in tools:
                raise InputError(f"{location}: {format_unknown_name('tool', name, tools)}")
        corrected_cases[case_index] = corrected_case
    return corrected_cases


class CorrectedCasesWriter:
    """Replaces only a file that it wrote, since another may have columns that cases do not keep."""

    def __init__(self) -> None:
        self._written_files: dict[Path, bytes] = {}

    def write_file(self, cases: Sequence[Case], corrected_cases: Mapping[int, Case], path: str) -> str:
        """Write `cases`, with `corrected_cases` at their indexes. Return a sentence that reports it."""
        target = parse_path(path.strip()).resolve()
        if target.is_file() and target.read_bytes() != self._written_files.get(target):
            raise InputError(f"{path} already exists, and was not replaced. Enter another file name.")
        write_cases([corrected_cases.get(index, case) for index, case in enumerate(cases)], path.strip())
        self._written_files[target] = target.read_bytes()
        return (
            f"Wrote {format_count(len(cases), 'case')} to {path},"
            f" with {format_count(len(corrected_cases), 'corrected label')}."
        )
