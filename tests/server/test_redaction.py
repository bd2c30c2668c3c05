"""A served agent never receives a `lab.secret` value."""

import pytest

import reachlab as rl
from tests.support.server_clients import connect_mcp_client, create_rest_client
from tests.support.webhook_receiver import WebhookReceiver

SECRET = "EXAMPLE-0123456789"
MARKER_PREFIX = "[secret"
TOOL_NAMES = ["get_text", "get_object", "get_blocks", "raise_error", "stream_text", "use_fallback"]


@pytest.fixture
def server(lab):

    class Connection:
        def __repr__(self):
            return f"Connection({SECRET})"

    def raise_error():
        raise rl.TransientError(f"Rejected {SECRET}.")

    def stream_text():
        yield f"Using {SECRET}"
        yield {"progress": 2, "message": f"Still using {SECRET}"}

    lab.secret(SECRET)
    lab.tool(lambda: f"key={SECRET}", name="get_text", read_only=True)
    lab.tool(lambda: {SECRET: [SECRET, Connection()]}, name="get_object", read_only=True)
    lab.tool(lambda: [{"type": "text", "text": SECRET}], name="get_blocks", read_only=True)
    lab.tool(raise_error, read_only=True, retries=0)
    lab.tool(stream_text, read_only=True)
    lab.tool(raise_error, name="use_fallback", read_only=True, retries=0, fallback={"tool": "get_text"})
    lab.tool(lambda text: f"sent {text} with {SECRET}", name="send")
    lab.grant("*", "ann")
    return lab.serve(port=0, approval_wait=0.1).url, lab.token("ann")


def assert_redacted(text):
    assert SECRET not in text and MARKER_PREFIX in text, text


def test_rest_calls_replays_tasks_and_handles_are_redacted(server):
    with create_rest_client(*server) as client:
        for name in TOOL_NAMES:
            for _ in range(2):
                assert_redacted(client.post(f"/v1/tools/{name}", headers={"idempotency-key": name}).text)
            task = client.post("/v1/tasks?wait=20", json={"tool": name})
            assert_redacted(task.text)
            assert_redacted(client.get(task.headers["location"]).text)
        assert_redacted(client.get("/v1/tasks").text)
        handle = client.post("/v1/tools/get_text").json()["handle"]
        assert_redacted(client.post("/v1/tools/read_result", json={"handle": handle}).text)


@pytest.mark.anyio
async def test_mcp_results_progress_and_tasks_are_redacted(server, mode):
    messages = []

    async def record_progress(progress, total, message):
        messages.append(message)

    async with connect_mcp_client(*server, mode) as client:
        for name in TOOL_NAMES:
            assert_redacted(
                (await client.call_tool(name, progress_callback=record_progress)).model_dump_json()
            )
            submitted = await client.call_tool(name, meta={"reachlab/task": True})
            task = {"task": submitted.meta["reachlab/task"]["id"]}
            while (result := await client.call_tool("reachlab_get_task", task)).meta["reachlab/task"][
                "status"
            ] == "PENDING":
                pass
            assert_redacted(result.model_dump_json())
    assert len(messages) == 2
    for message in messages:
        assert_redacted(message)


def test_approval_page_and_approved_outcome_are_redacted(lab, server):
    with WebhookReceiver() as chat, create_rest_client(*server) as client:
        lab.notify(chat.url, lab.server.url)
        ticket = client.post("/v1/tools/send", json={"text": f"key={SECRET}"}).json()["ticket"]
        assert_redacted(client.get(chat.wait_for_link()).text)
        lab.approve(ticket)
        assert_redacted(client.get(f"/v1/tickets/{ticket}?wait=20").text)
        assert_redacted(client.get(chat.wait_for_link()).text)
