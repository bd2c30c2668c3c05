"""Convert Berkeley Function Calling Leaderboard (BFCL) questions and answers to case fields."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file


def is_bfcl_question(row: Mapping[str, Any]) -> bool:
    """Return whether `row` is in BFCL's question format."""
    return (
        "question" in row
        and "expected" not in row
        and (isinstance(row.get("function"), (list, dict)) or "involved_classes" in row)
    )


class BfclReader:
    """Reads the questions of one file. Their answers are in the sibling directory `possible_answer/`."""

    def __init__(self, document: Document) -> None:
        self._document = document

    def build_case_fields(self, row: Mapping[str, Any], location: str) -> dict[str, Any]:
        """Convert the BFCL question `row` to case fields."""
        question = row["question"]
        has_turns = isinstance(question, list) and all(isinstance(turn, list) for turn in question)
        if "involved_classes" in row or (has_turns and len(question) != 1):
            raise InputError(
                f"{location}: BFCL's multi-turn questions require executing its tools, and are not supported."
            )
        calls = self._get_expected_calls(row, location)
        return {
            "query": question[0] if has_turns else question,
            "expected": [name for call in calls for name in call],
            "arguments": [
                _convert_accepted_values(arguments) for call in calls for arguments in call.values()
            ],
            "tools": row["function"],
            "id": row.get("id"),
        }

    def _get_expected_calls(self, row: Mapping[str, Any], location: str) -> list[dict[str, Any]]:
        question_id = str(row.get("id", ""))
        file_name = self._document.path.name if self._document.path else ""
        if "ground_truth" in row:
            calls = row["ground_truth"]
        elif "irrelevance" in (question_id if question_id[:1].isalpha() else file_name):
            return []
        elif "relevance" in question_id:
            raise InputError(
                f"{location}: BFCL's relevance questions accept any call, so they name no expected tool."
            )
        elif (calls := self._answers.get(question_id)) is None:
            raise InputError(
                f"{location}: possible_answer/{file_name} has no answer with the id {question_id!r}."
            )
        if not isinstance(calls, list) or not all(
            isinstance(call, dict) and all(isinstance(arguments, dict) for arguments in call.values())
            for call in calls
        ):
            raise InputError(f"{location}: the answer should be a list of {{tool: {{argument: [values]}}}}.")
        return calls

    @cached_property
    def _answers(self) -> dict[str, Any]:
        path = self._document.path
        if path is None or not (answers_path := path.parent / "possible_answer" / path.name).is_file():
            raise InputError(
                f"{self._document.name}: these are BFCL questions, but their answers are missing. "
                "Put BFCL's possible_answer/ directory next to the file."
            )
        rows = load_document(fetch_file(answers_path)).value
        rows = rows if isinstance(rows, list) else [rows]
        return {str(row.get("id")): row.get("ground_truth") for row in rows if isinstance(row, dict)}


def _convert_accepted_values(value: Any) -> Any:
    """Convert BFCL's lists of accepted values, at any depth, to matchers. `""` marks a key as optional."""
    if isinstance(value, list):
        return [_convert_accepted_values(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _build_any_matcher(item) if isinstance(item, list) else _convert_accepted_values(item)
            for key, item in value.items()
        }
    return value


def _build_any_matcher(options: list[Any]) -> Any:
    values = [_convert_accepted_values(option) for option in options]
    if not values or "" in values:
        return {"$any": values, "$optional": True}
    return values[0] if len(values) == 1 else {"$any": values}
