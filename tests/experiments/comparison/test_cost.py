"""The cost of comparisons and runs, and the notes on the settings that they used."""

import math

import pytest

from reachlab.core.errors import InputError
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    get_query,
)

PRICES = (2, 12, 0.5)
# As in Gemini's replies, only `total_tokens` includes the 600 reasoning tokens.
USAGE = {
    "prompt_tokens": 300,
    "prompt_tokens_details": {"cached_tokens": 200},
    "completion_tokens": 15,
    "total_tokens": 915,
}
REPLY_COST = (100 * 2 + 200 * 0.5 + 615 * 12) / 1e6
UNCACHED_REPLY_COST = (300 * 2 + 615 * 12) / 1e6
VARIANT = {"precise": {"a": "Tool A, precisely."}}


def build_cases(case_count):
    return [{"query": f"request {index}", "expected": "a"} for index in range(case_count)]


def call_then_answer(body):
    reply = build_answer("Done.") if body["messages"][-1]["role"] == "tool" else build_tool_call("a")
    return reply | {"usage": USAGE}


@pytest.fixture
def lab(lab):
    @lab.tool(read_only=True)
    def a() -> str:
        """Tool A."""
        return "A."

    return lab


@pytest.fixture
def server():
    with FakeOpenAIServer(call_then_answer) as server:
        yield server


def get_costs(comparison):
    return comparison.summary[["cost", "uncached_cost", "cost_per_1k_requests"]].iloc[-1].tolist()


def test_rerun_spends_nothing_and_uses_the_current_prices(lab, server):
    first = lab.compare(build_cases(10), VARIANT, server.create_model(prices=PRICES))
    assert get_costs(first) == pytest.approx([10 * REPLY_COST, 10 * UNCACHED_REPLY_COST, 1000 * REPLY_COST])
    second = lab.compare(
        build_cases(10), VARIANT, server.create_model(prices=[2 * price for price in PRICES])
    )
    assert get_costs(second) == pytest.approx([0, 0, 2000 * REPLY_COST])
    assert server.request_count == 20


def test_unknown_price_is_unknown(lab, server):
    model = server.create_model()
    estimate = lab.estimate(build_cases(3), model=model)
    assert (estimate.cost, estimate.cost_with_prompt_cache) == (None, None)
    assert "unknown price" in repr(estimate)
    assert all(map(math.isnan, get_costs(lab.compare(build_cases(3), model=model))))
    assert lab.run("Use A.", model=model).cost is None
    with pytest.raises(InputError, match=r"max_cost=1.* unknown"):
        lab.compare(build_cases(3), model=model, max_cost=1)


def test_reply_without_usage_is_priced_at_the_mean(lab):
    def respond(body):
        return build_tool_call("a") | {"usage": None if get_query(body) == "request 0" else USAGE}

    with FakeOpenAIServer(respond) as server:
        comparison = lab.compare(build_cases(4), model=server.create_model(prices=PRICES))
    assert comparison.summary["cost"][0] == pytest.approx(4 * REPLY_COST)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_max_cost_counts_reasoning_tokens(lab, server, concurrency):
    model = server.create_model(prices=PRICES, concurrency=concurrency)
    lab.compare(build_cases(300), model=model, max_cost=0.10)
    assert 0.09 <= server.request_count * REPLY_COST <= 0.10


def test_estimate_learns_the_reasoning_tokens_from_cached_trials(lab, server):
    model = server.create_model(prices=PRICES)
    lab.compare(build_cases(5), model=model)
    estimate = lab.estimate(build_cases(10), model=model)
    assert estimate.output_tokens == 5 * 615
    assert estimate.cost == pytest.approx(5 * UNCACHED_REPLY_COST, rel=0.01)


def test_note_has_the_cost_of_drift_checks(lab, server):
    model = server.create_model(prices=PRICES)
    lab.compare(build_cases(40), model=model)
    comparison = lab.compare(build_cases(40), VARIANT, model)
    check_count = server.request_count - 80
    assert check_count > 0
    assert comparison.summary["cost"].tolist() == pytest.approx([0, 40 * REPLY_COST])
    (note,) = [note for note in comparison.notes if "a further $" in note]
    assert float(note.partition("$")[2].rstrip(".")) == pytest.approx(check_count * REPLY_COST, rel=0.01)


def test_run_and_multi_step_trial_cost_the_sum_of_their_steps(lab, server):
    model = server.create_model(prices=PRICES)
    run = lab.run("Use A.", model=model)
    assert run.cost == run.to_dict()["cost"] == pytest.approx(2 * REPLY_COST)
    assert "$0.0154" in run._repr_html_()
    comparison = lab.compare(build_cases(1), model=model, whole_runs=True, results={"a": "A."})
    assert get_costs(comparison) == pytest.approx(
        [2 * REPLY_COST, 2 * UNCACHED_REPLY_COST, 2000 * REPLY_COST]
    )


def test_dropped_temperature_is_a_note_even_from_the_cache(lab):
    def respond(body):
        rejection = build_http_error(400, "Unsupported value: 'temperature' does not support 0.")
        return rejection if "temperature" in body else build_tool_call("a")

    with FakeOpenAIServer(respond) as server:
        for _ in range(2):
            comparison = lab.compare(build_cases(5), model=server.create_model())
            (note,) = [note for note in comparison.notes if "temperature" in note]
            assert note.endswith("(5 trials).")
            assert "temperature" in repr(comparison)
