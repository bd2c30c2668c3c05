import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openapi_spec_validator import validate
from pydantic import BaseModel

import reachlab as rl
from tests.support.waiting import wait_until


def test_call_status_maps_to_http_status_code(lab, served_lab):
    lab.tool(lambda: 1 / 0, name="fail/hard", read_only=True)
    bob, ann = served_lab.create_client("bob"), served_lab.create_client()
    assert [tool["name"] for tool in bob.get("/v1/tools").json()["tools"]] == ["add"]
    assert bob.post("/v1/tools/add", json={"a": 1, "b": 2}).json()["value"] == 3
    invalid = bob.post("/v1/tools/add", json={"a": "x", "b": 2})
    assert (invalid.status_code, invalid.json()["field"]) == (422, "a")
    assert bob.post("/v1/tools/send", json={"text": "hi"}).status_code == 404
    assert bob.post("/v1/tools/ad").json() == {"error": "no tool is named 'ad'. Did you mean 'add'?"}
    assert ann.post("/v1/tools/fail%2Fhard").status_code == 502
    assert ann.post("/v1/tools/add", json=[1, 2]).status_code == 422
    assert ann.post("/v1/tools/add?wait=nan").status_code == 400
    assert ann.post("/v1/tools/add", headers={"idempotency-key": "k" * 300}).status_code == 400


def test_default_rate_limit_is_100_per_minute_per_agent_and_tool(lab, served_lab):
    ann = served_lab.create_client()
    responses = [ann.post("/v1/tools/add", json={"a": 1, "b": 2}) for _ in range(101)]
    assert [response.status_code for response in responses] == [200] * 100 + [429]
    assert 0 < int(responses[-1].headers["retry-after"]) <= 60
    assert ann.post("/v1/tools/sleep_seconds", json={"seconds": 0}).status_code == 200
    assert served_lab.create_client("bob").post("/v1/tools/add", json={"a": 1, "b": 2}).status_code == 200
    lab.limit("1000/minute", agent="ann")
    assert ann.post("/v1/tools/add", json={"a": 1, "b": 2}).status_code == 200


def test_idempotency_key_replays_first_outcome(lab, served_lab):
    lab.tool(lambda: served_lab.sent_texts.append("once"), name="pay", approval=False)
    first, second = [
        served_lab.create_client().post("/v1/tools/pay", headers={"idempotency-key": "k"}) for _ in range(2)
    ]
    assert (first.json()["replayed"], second.json()["replayed"], served_lab.sent_texts) == (
        False,
        True,
        ["once"],
    )


def test_tickets_and_handles_are_private_and_agent_cannot_decide_tickets(lab, served_lab):
    ann, bob = served_lab.create_client(), served_lab.create_client("bob")
    pending = ann.post("/v1/tools/send", json={"text": "hi"})
    location = pending.headers["location"]
    assert (pending.status_code, ann.get(location).status_code) == (202, 202)
    assert bob.get(location).status_code == 404
    assert bob.get(location).json() == bob.get("/v1/tickets/none").json()
    assert [ann.request(method, location).status_code for method in ("POST", "PUT", "DELETE")] == [405] * 3
    with rl.Lab(lab.folder) as other_lab:
        assert other_lab.approve(pending.json()["ticket"]).status == "pending"
    assert ann.get(location, params={"wait": 20}).json()["value"] == "sent hi"
    assert served_lab.sent_texts == ["hi"]
    handle = ann.post("/v1/tools/add", json={"a": 1, "b": 2}).json()["handle"]
    assert ann.post("/v1/tools/add", json={"a": handle, "b": 1}).json()["value"] == 4
    assert bob.post("/v1/tools/add", json={"a": handle, "b": 1}).status_code == 403


def test_identical_call_opens_new_ticket_after_outcome_is_fetched(lab, served_lab):
    ann = served_lab.create_client()

    def post_send(**headers):
        return ann.post("/v1/tools/send", json={"text": "hi"}, headers=headers)

    first = post_send()
    lab.approve(first.json()["ticket"])
    assert ann.get(first.headers["location"]).json()["value"] == "sent hi"
    second = post_send()
    assert second.status_code == 202 and second.json()["ticket"] != first.json()["ticket"]
    ann.get(first.headers["location"])
    assert post_send().json()["ticket"] == second.json()["ticket"]
    keyed = post_send(**{"idempotency-key": "k"})
    lab.approve(keyed.json()["ticket"])
    ann.get(keyed.headers["location"])
    assert post_send(**{"idempotency-key": "k"}).json()["replayed"] and served_lab.sent_texts == ["hi", "hi"]


def test_denial_uses_variant_tool_name(lab, served_lab):
    lab.serve(port=0, variant=lab.variant("plain", {"add": {"name": "sum_up"}}))
    lab.ban("add", "ann")
    ann, arguments = served_lab.create_client(), {"a": 1, "b": 2}
    call_outcome = ann.post("/v1/tools/sum_up", json=arguments).json()
    task = ann.post("/v1/tasks?wait=20", json={"tool": "sum_up", "arguments": arguments}).json()
    assert call_outcome["error"] == task["result"]["error"] == "sum_up is banned for 'ann'."


def test_calls_with_different_secrets_get_different_tickets(lab, served_lab):
    lab.tool(lambda password: "in", name="log_in")
    ann = served_lab.create_client()
    tickets = [
        ann.post("/v1/tools/log_in", json={"password": character * 9}).json()["ticket"] for character in "aba"
    ]
    assert tickets[0] == tickets[2] != tickets[1]


class Address(BaseModel):
    city: str


class Shipment(BaseModel):
    default: Address
    inner: list[Shipment] = []


def test_openapi_document_is_valid_and_lists_only_granted_tools(lab, served_lab):
    lab.tool(lambda **_: "ok", name="ship it", input_schema=Shipment.model_json_schema(), read_only=True)
    document = served_lab.create_client().get("/openapi.json").json()
    validate(document)
    assert "/v1/tools/ship%20it" in document["paths"]
    assert "#/$defs" not in str(document)
    assert "send" not in served_lab.create_client("bob").get("/openapi.json").text


def test_stop_drains_calls_and_ends_approval_waits(lab, served_lab):
    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(
            served_lab.create_client().post, "/v1/tools/send?wait=300", json={"text": "hi"}
        )
        wait_until(lab.approvals)
        slow_response = pool.submit(
            served_lab.create_client().post, "/v1/tools/sleep_seconds", json={"seconds": 0.6}
        )
        wait_until(lambda: served_lab.sleep_events)
        lab.server.stop()
    assert (slow_response.result().json()["value"], pending_response.result().status_code) == (
        "finished",
        202,
    )
    assert repr(lab.server) == "The server has stopped."


def test_startup_error_names_unknown_variant_or_busy_port(lab, served_lab, tmp_path):
    with pytest.raises(rl.InputError, match="no variant is named 'x'"):
        lab.serve(variant="x")
    assert lab.server.running
    port = int(lab.server.url.rpartition(":")[2])
    with rl.Lab(tmp_path / "other") as other_lab, pytest.raises(rl.InputError, match="already in use"):
        other_lab.serve(port=port)
    assert lab.serve(port=port).running


def test_async_spec_tool_always_runs_on_same_event_loop(lab, served_lab, tmp_path):
    code = "import asyncio\nloops = set()\nasync def count():\n    loops.add(asyncio.get_running_loop())\n"
    (tmp_path / "served_loops.py").write_text(code + "    return len(loops)\n")
    executor = {"kind": "python", "function": "served_loops:count"}
    tool = {"name": "count", "read_only": True, "isolation": "none", "executor": executor}
    (tmp_path / "spec.json").write_text(json.dumps({"tools": [tool]}))
    lab.load(tmp_path / "spec.json")
    assert [served_lab.create_client().post("/v1/tools/count").json()["value"] for _ in range(3)] == [1, 1, 1]


@pytest.mark.parametrize("option", [{"port": "80x"}, {"port": 70000}, {"host": 1}, {"approval_wait": "long"}])
def test_invalid_option_is_reported_and_server_keeps_running(lab, served_lab, option):
    with pytest.raises(rl.InputError, match=repr(*option.values())):
        lab.serve(**{"port": 0} | option)
    assert lab.server.running
