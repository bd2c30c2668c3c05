"""The official client, in the current and the previous protocol revision, over Streamable HTTP."""

import asyncio

import mcp_types as types
import pytest
from mcp import MCPError

from reachlab.server import caller
from tests.support.server_clients import REVISIONS
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


async def await_condition(condition):
    assert await asyncio.to_thread(wait_until, condition)


async def list_tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


def get_text(result):
    return "\n".join(block.text for block in result.content)


async def test_agent_lists_and_calls_only_granted_tools_and_calls_are_logged(lab, served_lab, mode):
    async with served_lab.connect_mcp(mode, "bob") as client:
        assert client.protocol_version == REVISIONS[mode]
        assert await list_tool_names(client) == ["add"]
        valid = await client.call_tool("add", {"a": 2**70, "b": 1})
        assert (valid.is_error, valid.structured_content) == (False, {"result": 2**70 + 1})
        invalid = await client.call_tool("add", {"a": "x", "b": 1})
        assert invalid.is_error and "invalid" in get_text(invalid)
        with pytest.raises(MCPError, match="no tool is named 'send'"):
            await client.call_tool("send", {"text": "hi"})
        with pytest.raises(MCPError, match="Choose from 'add'\\.") as unknown:
            await client.call_tool("sendd")
        assert unknown.value.code == types.INVALID_PARAMS
    log = lab.calls()
    assert list(log.status) == ["ok", "invalid", "denied", "invalid"]
    assert set(log.agent) == {"bob"}


async def test_served_variant_hot_reloads(lab, served_lab, mode):
    lab.variant(
        "v", {"add": {"name": "sum", "description": "Sum.", "parameters": {"a": "One."}}}, system="Hi."
    )
    lab.serve(port=0, variant="v")
    async with served_lab.connect_mcp(mode, "bob") as client:
        (tool,) = (await client.list_tools()).tools
        assert (tool.name, tool.description, client.instructions) == ("sum", "Sum.", "Hi.")
        assert tool.input_schema["properties"]["a"]["description"] == "One."
        assert get_text(await client.call_tool("sum", {"a": 1, "b": 2})) == "3"
        lab.variant("v", {"add": {"name": "plus"}})
        await await_condition(
            lambda: served_lab.create_client("bob").get("/v1/tools").json()["tools"][0]["name"] == "plus"
        )
        assert await list_tool_names(client) == ["plus"]
    assert lab.calls()[["tool", "variant"]].values.tolist() == [["add", "v"]]


async def test_results_keep_content_type_and_are_redacted(lab, served_lab, mode):
    lookalike = [{"type": "text", "text": "a", "author": "b"}]
    values = [IMAGE, [IMAGE, IMAGE], {"none": None, "key": "hunter2hunter2"}, lookalike, None, "x" * 50_000]
    lab.tool(lambda index: values[index], name="get_value", read_only=True)
    lab.tool(lambda odd=1: 1, name="odd", input_schema={"properties": {"odd": True}})
    lab.secret("hunter2hunter2")
    async with served_lab.connect_mcp(mode) as client:
        assert "odd" in await list_tool_names(client)
        single_image, two_images, record, rows, null_result, long_result = [
            await client.call_tool("get_value", {"index": index}) for index in range(6)
        ]
    assert [block.type for block in single_image.content + two_images.content] == ["image"] * 3
    assert record.structured_content["none"] is None and "hunter2" not in record.model_dump_json()
    assert rows.structured_content == {"result": lookalike}
    assert (get_text(null_result), get_text(long_result)) == ("null", values[5])


async def test_streamed_output_is_sent_as_progress(lab, served_lab, mode):
    @lab.tool(read_only=True)
    def stream_progress():
        yield "one"
        yield {"progress": 5, "total": 9, "message": "two"}

    updates = []

    async def on_progress(*update):
        updates.append(update)

    async with served_lab.connect_mcp(mode) as client:
        assert not (await client.call_tool("stream_progress", progress_callback=on_progress)).is_error
        await await_condition(lambda: len(updates) == 2)
    assert updates == [(1, None, "one"), (5, 9, "two")]


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_client_cancellation_stops_call(lab, served_lab, mode, is_streamed):
    async def on_progress(*_):
        pass

    async with served_lab.connect_mcp(mode) as client:
        await list_tool_names(client)
        call = client.call_tool(
            "sleep_seconds", {"seconds": 25}, progress_callback=on_progress if is_streamed else None
        )
        slow_call = asyncio.create_task(call)
        await await_condition(lambda: served_lab.sleep_events)
        slow_call.cancel()
        await await_condition(lambda: served_lab.sleep_events == ["started", "cancelled"])
        assert get_text(await client.call_tool("add", {"a": 1, "b": 1})) == "2"
    assert "cancelled" in lab.calls().error[0]


async def test_repeated_pending_call_reuses_ticket_and_runs_once(lab, served_lab, mode):
    async with served_lab.connect_mcp(mode) as client:
        results = await asyncio.gather(*(client.call_tool("send", {"text": "hi"}) for _ in range(3)))
        (ticket,) = lab.approvals()
        assert all(result.is_error and ticket.id in get_text(result) for result in results)
    assert served_lab.sent_texts == []
    await lab.aapprove(ticket, always=True)
    lab.serve(port=0)  # An undelivered outcome survives a restart.
    async with served_lab.connect_mcp(mode) as client:
        assert "sent hi" in get_text(await client.call_tool("send", {"text": "hi"}))
        assert served_lab.sent_texts == ["hi"]
        assert get_text(await client.call_tool("send", {"text": "hi"})) == "sent hi"
        assert served_lab.sent_texts == ["hi", "hi"]


async def test_waiting_client_receives_ticket_id_then_outcome(lab, served_lab, mode):
    lab.serve(port=0)
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    async with served_lab.connect_mcp(mode) as client:
        for decide, outcome in ((lab.aapprove, "sent hi"), (lambda t: lab.areject(t, "not now"), "not now")):
            messages.clear()
            pending_call = asyncio.create_task(
                client.call_tool("send", {"text": "hi"}, progress_callback=on_progress)
            )
            await await_condition(lambda: messages)
            (ticket,) = lab.approvals()
            assert ticket.id in messages[0]
            await decide(ticket)
            assert outcome in get_text(await pending_call)
    assert served_lab.sent_texts == ["hi"]


async def test_client_is_notified_of_tool_list_change(lab, served_lab, mode):
    change_event = asyncio.Event()

    async def on_notification(message):
        if isinstance(message, types.ToolListChangedNotification):
            change_event.set()

    async with (
        asyncio.timeout(30),
        served_lab.connect_mcp(mode, "bob", message_handler=on_notification) as client,
    ):
        assert client.server_capabilities.tools.list_changed
        assert await list_tool_names(client) == ["add"]
        if mode == "legacy":
            await asyncio.sleep(0.3)  # The client opens its stream in the background.
            lab.grant("sleep_seconds", "bob")
            await change_event.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                lab.grant("sleep_seconds", "bob")
                await anext(aiter(changes))
        assert await list_tool_names(client) == ["add", "sleep_seconds"]


async def test_tool_logs_to_client_and_missing_capability_is_reported(lab, served_lab):
    @lab.tool(read_only=True)
    async def log_and_sample() -> str:
        await caller.log("quiet", "debug")
        await caller.log("the key is hunter2hunter2")
        return await caller.sample("Hello?")

    lab.secret("hunter2hunter2")
    log_messages = []

    async def on_notification(params):
        log_messages.append(params.data)

    async with served_lab.connect_mcp(logging_callback=on_notification, log_level="info") as client:
        assert "needs sampling" in get_text(await client.call_tool("log_and_sample"))
        await await_condition(lambda: log_messages)
    assert len(log_messages) == 1 and "hunter2" not in log_messages[0]
    assert "needs sampling" in (await lab.acall("log_and_sample")).error


async def test_store_error_does_not_reveal_lab_path(lab, served_lab):
    async with served_lab.connect_mcp() as client:
        lab._db.execute("PRAGMA query_only = ON")
        messages = [(await client.call_tool("add", {"a": 1, "b": 2})).content[0].text]
        with pytest.raises(MCPError) as raised:
            await client.call_tool("add", {"a": 1, "b": 2}, meta={"reachlab/task": True})
        messages += [
            str(raised.value),
            served_lab.create_client().post("/v1/tools/add", json={"a": 1, "b": 2}).text,
        ]
        lab._db.execute("PRAGMA query_only = OFF")
    assert all("readonly" in text and str(lab.folder) not in text for text in messages)
