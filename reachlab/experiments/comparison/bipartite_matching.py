"""Assign distinct indexes to rows: calls to expected calls, or items to the items of a set."""

from collections.abc import Sequence


def find_maximum_matching(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return the row assigned to each index. `candidates` lists each row's indexes; earlier rows prevail."""
    row_by_index: dict[int, int] = {}

    def assign_row(row: int, visited: set[int]) -> bool:
        for index in sorted(candidates[row], key=row_by_index.__contains__):
            if index not in visited:
                visited.add(index)
                if index not in row_by_index or assign_row(row_by_index[index], visited):
                    row_by_index[index] = row
                    return True
        return False

    for row in range(len(candidates)):
        assign_row(row, set())
    return row_by_index


def has_complete_matching(candidates: Sequence[Sequence[int]]) -> bool:
    """Return whether each row of `candidates` can be assigned a distinct index."""
    return len(find_maximum_matching(candidates)) == len(candidates)
