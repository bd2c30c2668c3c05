import jsonschema
import pytest

from tests.support.server_clients import create_rest_client, start_server_process
from tests.support.waiting import wait_until

SPEC = """
tools:
  - name: slow
    description: Hang the first time.
    read_only: true
    isolation: none
    executor: {kind: python, function: "served_slow:slow"}
agents: {ann: [slow]}
"""
SLOW_TOOL_SOURCE = """
import pathlib, time
def slow():
    if not (marker_file := pathlib.Path(__file__).with_name("started")).exists():
        marker_file.touch()
        time.sleep(60)
    return "done"
"""


def test_rest_task_is_accessible_only_to_its_agent(served_lab):
    ann, bob = served_lab.create_client(), served_lab.create_client("bob")
    task = ann.post("/v1/tasks?wait=20", json={"tool": "add", "arguments": {"a": 1, "b": 2}}).json()
    assert (task["status"], task["result"]["value"]) == ("SUCCEEDED", 3)
    document = ann.get("/openapi.json").json()
    jsonschema.validate(task, {"$ref": "#/components/schemas/Task", "components": document["components"]})
    assert task.keys() == document["components"]["schemas"]["Task"]["properties"].keys()
    submission = {"tool": "sleep_seconds", "arguments": {"seconds": 25}}
    first, repeated = [
        ann.post("/v1/tasks", json=submission, headers={"idempotency-key": "k"}) for _ in range(2)
    ]
    location = first.headers["location"]
    assert (first.status_code, repeated.headers["location"]) == (202, location)
    assert (bob.get(location).status_code, bob.post(f"{location}/cancel").status_code) == (404, 404)
    assert (len(ann.get("/v1/tasks").json()["tasks"]), bob.get("/v1/tasks").json()["tasks"]) == (2, [])
    assert ann.get(location).json()["status"] == "PENDING"
    assert ann.post(f"{location}/cancel").json()["status"] == "CANCELLED"
    assert bob.post("/v1/tasks", json=submission).status_code == 404
    assert [
        ann.post("/v1/tasks", json=invalid_body).status_code for invalid_body in ({"tool": "x"}, {}, [1])
    ] == [
        404,
        400,
        400,
    ]


@pytest.mark.anyio
async def test_mcp_task_tool_returns_task_id(lab, served_lab, mode):
    lab.tool(lambda: served_lab.sent_texts.append("built") or "built", name="build", task=True)
    async with served_lab.connect_mcp(mode) as ann, served_lab.connect_mcp(mode, "bob") as bob:
        assert "reachlab_get_task" in [tool.name for tool in (await ann.list_tools()).tools]
        first, repeated = [await ann.call_tool("build") for _ in range(2)]
        task = {"task": first.meta["reachlab/task"]["id"]}
        assert not first.is_error and task["task"] in repeated.content[0].text
        for arguments, expected_message in [(task, "no such task"), ({"id": "x"}, "task: Field required")]:
            result = await bob.call_tool("reachlab_cancel_task", arguments)
            assert result.is_error and expected_message in result.content[0].text
        (ticket,) = lab.approvals()
        await lab.aapprove(ticket)
        wait_until(lambda: lab.task(task["task"]).status == "SUCCEEDED")
        assert (await ann.call_tool("reachlab_get_task", task)).content[0].text == "built"
        assert served_lab.sent_texts == ["built"]
        submitted = await ann.call_tool("sleep_seconds", {"seconds": 25}, meta={"reachlab/task": True})
        cancelled = await ann.call_tool(
            "reachlab_cancel_task", {"task": submitted.meta["reachlab/task"]["id"]}
        )
        assert cancelled.meta["reachlab/task"]["status"] == "CANCELLED"


def test_new_server_recovers_task_of_killed_server(lab, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "served_slow.py").write_text(SLOW_TOOL_SOURCE)
    token = lab.token("ann")
    with start_server_process(tmp_path / "spec.yaml", lab.folder) as (_, url):
        location = create_rest_client(url, token).post("/v1/tasks", json={"tool": "slow"}).headers["location"]
        wait_until((tmp_path / "started").exists)
    ann = create_rest_client(lab.serve(tmp_path / "spec.yaml", port=0).url, token)
    assert ann.get(location, params={"wait": 25}).json()["result"]["value"] == "done"


def test_approval_page_rejects_bearer_token_without_signed_link(lab, served_lab):
    ticket = served_lab.create_client().post("/v1/tools/send", json={"text": "hi"}).json()["ticket"]
    response = served_lab.create_client().post(f"/approve/{ticket}", data={"decision": "approve"})
    assert response.is_client_error and "text/html" in response.headers["content-type"]
    assert lab.ticket(ticket).state == "open"
