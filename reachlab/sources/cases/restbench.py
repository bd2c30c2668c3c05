"""Convert RestBench's queries, whose `solution` lists HTTP operations, to case fields."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.conversations.values import decode_json_text

_OPERATION = re.compile(r"\s*(GET|POST|PUT|PATCH|DELETE)\s+(/\S*)\s*")
_PATH_PARAMETER = re.compile(r"\{\w*\}")


def is_restbench_query(row: Mapping[str, Any]) -> bool:
    """Return whether `row`, which has no `expected` field, is in RestBench's format."""
    return "query" in row and "solution" in row


class RestBenchReader:
    """Names each operation as the tool files do: `GET /movie/{movie_id}` is `GET_movie_movie_id`.

    Paths that differ only in a parameter's name are one operation, which gets its most common name in `rows`.
    """

    def __init__(self, rows: Iterable[Any]) -> None:
        steps = Counter(
            " ".join(str(step).split())
            for row in rows
            if isinstance(row, Mapping)
            and isinstance(solution := decode_json_text(row.get("solution")), list)
            for step in solution
        )
        self._steps = {_PATH_PARAMETER.sub("{}", step): step for step, _ in reversed(steps.most_common())}

    def build_case_fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the query `row` to the fields of a multi-step case."""
        solution = decode_json_text(row["solution"])
        if not isinstance(solution, list) or not all(_OPERATION.fullmatch(str(step)) for step in solution):
            raise InputError(
                f"'solution' should be a list of operations like 'GET /search/movie', not {solution!r:.60}."
            )
        steps = (self._steps[_PATH_PARAMETER.sub("{}", " ".join(step.split()))] for step in solution)
        names = ["_".join(re.findall(r"\w+", step)) for step in steps]
        return {"query": row["query"], "expected": names, "ordered": True, "id": row.get("id")}
