"""Comparisons on a real Dask cluster."""

import pandas as pd
import pytest

import reachlab as rl
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_http_error,
    build_tool_call,
    get_tool_descriptions,
)

CASES = [{"query": f"Request {index}", "expected": "air"} for index in range(60)]
COMPARED_COLUMNS = ["variant", "case", "repeat", "order", "picked", "outcome"]


@pytest.fixture
def lab(lab):
    lab.load({"air": "Get a city's air pollution.", "rate": "Get an exchange rate."})
    lab.variant("other", {"air": "Smog."})
    return lab


def call_first_tool(body):
    return build_tool_call(next(iter(get_tool_descriptions(body))))


def test_cluster_matches_local_trials_and_respects_concurrency_after_worker_kill(lab, cluster):
    def kill_worker_and_respond(body):
        if server.request_count >= 50:
            cluster.workers[0].kill()
        return call_first_tool(body)

    with FakeOpenAIServer(kill_worker_and_respond, delay=0.02) as server:
        cluster_result = lab.compare(CASES, model=server.create_model(concurrency=5), cluster=cluster.client)
        assert cluster.workers[0].poll() is not None
        assert 2 < server.peak_concurrency <= 5
        assert lab.estimate(CASES, model=server.create_model()).requests == 0
        local_result = lab.compare(CASES, model=server.create_model(), refresh=True)
    pd.testing.assert_frame_equal(
        cluster_result.trials[COMPARED_COLUMNS], local_result.trials[COMPARED_COLUMNS]
    )


def test_invalid_api_key_fails_after_one_request(lab, cluster):
    with FakeOpenAIServer(build_http_error(401)) as server, pytest.raises(rl.ModelError):
        lab.compare(CASES, model=server.create_model(), cluster=cluster.address)
    assert server.request_count == 1


@pytest.mark.model
def test_worker_runs_embedded_model(lab, cluster):
    cases = [
        {"query": "Good morning!", "expected": "none"},
        {"query": "Get the exchange rate from USD to EUR.", "expected": "rate"},
    ]
    cluster_result = lab.compare(cases, "base", orders=1, cluster=cluster.client).trials
    local_result = lab.compare(cases, "base", orders=1, refresh=True).trials
    pd.testing.assert_frame_equal(cluster_result[COMPARED_COLUMNS], local_result[COMPARED_COLUMNS])
    assert list(cluster_result["picked"]) == ["none", "rate"]
    for worker in cluster.workers:  # Frees the model's memory.
        worker.kill()
        worker.wait()
