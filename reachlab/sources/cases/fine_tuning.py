"""Convert OpenAI fine-tuning examples, whose assistant messages are the labels, to case fields."""

from collections.abc import Mapping
from typing import Any

from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError
from reachlab.sources.cases.fields import find_field_columns
from reachlab.sources.conversations.messages import normalize_messages
from reachlab.sources.conversations.values import decode_complete_json, decode_json_text, parse_object


def is_fine_tuning_example(row: Mapping[str, Any]) -> bool:
    """Return whether `row`, which has no `expected` field, is a supervised or a preference example."""
    tools = decode_json_text(row.get("tools", row.get("functions")))
    # Tool names under `tools` are the expected tools of an ordinary case.
    has_tool_names = tools and not (isinstance(tools, list) and isinstance(tools[0], dict))
    return "preferred_output" in row or (
        "messages" in row and not has_tool_names and not find_field_columns(row, "query")
    )


class FineTuningReader:
    """Builds a case from each reply that selects a tool, or that answers the user without one."""

    def __init__(self) -> None:
        self.skipped_count = 0
        """The number of final answers, and of replies with `weight: 0`."""

    def list_case_fields(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the fields of each case in the example `row`."""
        request = parse_object(row.get("input")) if "preferred_output" in row else row
        entries, outputs = (
            decode_complete_json(value, "the message list")
            for value in (request.get("messages"), row.get("preferred_output", []))
        )
        messages = normalize_messages(entries)
        first_index = len(messages) if outputs else 0
        messages += normalize_messages(outputs)
        reply_indexes = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if not reply_indexes:
            raise InputError(
                "a case needs 'expected', or an assistant message with the correct reply. Add one of them."
            )
        excluded_indexes = {
            len(normalize_messages(entries[:index]))
            for index, entry in enumerate(entries)
            if isinstance(entry, dict) and entry.get("weight") == 0
        }
        first_user_index = next((i for i, m in enumerate(messages) if m["role"] == "user"), 0)
        cases: list[dict[str, Any]] = []
        for index in reply_indexes:
            calls = messages[index].get("tool_calls", [])
            is_final_answer = not calls and messages[index - 1]["role"] != "user"
            if (
                index >= max(first_index, first_user_index)
                and index not in excluded_indexes
                and not is_final_answer
            ):
                tools = request.get("tools") or request.get("functions") or None
                cases.append({"messages": messages[:index], "expected": calls, "tools": tools})
            else:
                self.skipped_count += index >= first_index
        group = row.get("group") or (f"example {compute_digest(messages)}" if len(cases) > 1 else None)
        return [
            fields | {"group": group, "id": row.get("id") if len(cases) == 1 else None} for fields in cases
        ]
