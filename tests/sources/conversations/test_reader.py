"""Less common OpenAI log formats. tests/analysis/traffic/test_log_import.py covers the common ones."""

from datetime import UTC, datetime

from reachlab.sources.conversations.reader import read_conversations

USER_MESSAGES = [{"role": "user", "content": "Run it."}]


def test_custom_tool_call_is_read_and_provider_items_are_ignored():
    output = [
        {"type": "mcp_list_tools", "tools": []},
        {"type": "shell_call_output", "output": []},
        {"type": "custom_tool_call", "call_id": "c", "name": "run", "input": "print(1)"},
    ]
    request = {"input": USER_MESSAGES, "tools": [{"type": "custom", "custom": {"name": "run"}}]}
    (conversation,) = read_conversations([{"request": request, "response": {"output": output}}]).conversations
    assert [tool.name for tool in conversation.tools] == ["run"]
    assert [call["function"] for call in conversation.messages[1]["tool_calls"]] == [
        {"name": "run", "arguments": "print(1)"}
    ]


def test_content_filtered_reply_counts_as_failed_request():
    choice = {"finish_reason": "content_filter", "message": {"content": None}}
    log = read_conversations([{"request": {"messages": USER_MESSAGES}, "response": {"choices": [choice]}}])
    assert (log.conversations, log.failed_count) == ([], 1)


def test_compact_date_is_not_parsed_as_epoch_seconds():
    (conversation,) = read_conversations([{"date": 20260331, "messages": USER_MESSAGES}]).conversations
    assert conversation.timestamp == datetime(2026, 3, 31, tzinfo=UTC).timestamp()
