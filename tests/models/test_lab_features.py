"""The features of `Lab` that take a model or name an API, on each API."""

import json

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_answer, build_tool_call
from tests.support.fake_provider_server import FakeProviderServer
from tests.support.scripted_models import create_client, serve_model

CASES = [{"query": f"Request {index}", "expected": "math.sum"} for index in range(4)]
CALL_REPLY = build_tool_call("math_sum")


@pytest.fixture
def lab(lab):
    lab.load({"math.sum": "Add numbers.", "ping": "Ping."})
    return lab


@pytest.mark.parametrize(
    ("api", "format_name"), [("chat", "openai"), ("responses", "responses"), ("messages", "anthropic")]
)
def test_request_and_export_show_what_is_sent(lab, api, format_name):
    with serve_model(api, CALL_REPLY) as (model, server):
        lab.compare(CASES[:1], model=model, orders=1)
    assert lab.request(CASES[0], model=model) == server.bodies[0]
    sent_tools = [
        {key: tool[key] for key in tool.keys() - {"cache_control"}} for tool in server.bodies[0]["tools"]
    ]
    assert sorted(json.loads(lab.export(format=format_name).text), key=_get_name) == sorted(
        sent_tools, key=_get_name
    )


def _get_name(tool):
    return tool.get("function", tool)["name"]


def test_comparison_reports_a_switch_to_responses_and_keeps_its_cache(lab):
    with FakeProviderServer(CALL_REPLY, is_reasoning_model=True) as server:
        model = rl.Model("openai:m", base_url=server.url)
        comparisons = [lab.compare(CASES, model=model, orders=1)]
        comparisons.append(lab.compare(CASES, model=rl.Model("openai:m", base_url=server.url), orders=1))
    assert server.request_count == len(CASES)
    assert lab.request(CASES[0], model=model) in server.bodies[-len(CASES) :]
    for comparison in comparisons:
        assert "the Responses API was used" in repr(comparison)
        assert "temperature was dropped" in repr(comparison)


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_writer_generates_cases(lab, api, tmp_path):
    def write_queries(body):
        sent_body = server.bodies[-1]
        (field,) = (sent_body.get("text") or sent_body["output_config"])["format"]["schema"]["required"]
        return build_answer(json.dumps({field: [f"Please do task {server.request_count}."]}))

    with serve_model(api, write_queries) as (model, server):
        lab.suggest_cases(tmp_path / "cases.csv", model, per_tool=1)
    assert {"math.sum", "ping"} <= {
        name for case in rl.read_cases(tmp_path / "cases.csv") for name in case.expected
    }


def test_cluster_runs_each_api_and_a_client_factory(lab, cluster):
    with FakeProviderServer(CALL_REPLY) as server:
        origin = server.origin

        def create_azure_client():
            from openai import AsyncAzureOpenAI

            return AsyncAzureOpenAI(azure_endpoint=origin, api_version="2026-01-01", api_key="made-up")

        for model in (
            server.create_model(api="messages"),
            rl.Model("openai:m", api="responses", client=create_azure_client),
        ):
            comparison = lab.compare(CASES, model=model, orders=1, cluster=cluster.client)
            assert comparison.summary["accuracy"].tolist() == [1]
        with pytest.raises(rl.InputError, match="client=lambda"):
            lab.compare(
                CASES,
                model=rl.Model("openai:m", client=create_client("azure", origin)),
                cluster=cluster.client,
            )
