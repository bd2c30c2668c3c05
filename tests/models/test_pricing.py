"""Prices from the user and from `genai-prices`, and the cost of token counts."""

import subprocess
import sys

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from reachlab.core.errors import InputError
from reachlab.models.backend import Reply
from reachlab.models.pricing import Pricing

LOOPBACK = "http://127.0.0.1:8000/v1"
ADDRESSES = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "x-ai": "https://api.x.ai/v1",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}


def build_reply(input_tokens=1000, output_tokens=100, **counts):
    return Reply("answer", {}, input_tokens=input_tokens, output_tokens=output_tokens, **counts)


def compute_listed_cost(name, provider_id, **options):
    usage = Usage(input_tokens=1000, output_tokens=100)
    return pytest.approx(float(calc_price(usage, name, provider_id=provider_id, **options).total_price))


@pytest.mark.parametrize("provider_id", ADDRESSES)
def test_cost_equals_that_of_the_price_library(provider_id):
    (provider,) = [provider for provider in providers if provider.id == provider_id]
    priced_count = 0
    for model in provider.models[:150]:
        pricing = Pricing(None, f"openai:{model.id}", ADDRESSES[provider_id])
        for total in (3000, 200_000, 200_001, 300_000) if pricing.find_prices() else ():
            usage = Usage(
                input_tokens=total, output_tokens=70, cache_read_tokens=2000, cache_write_tokens=500
            )
            cost, _ = pricing.compute_costs(
                build_reply(total, 70, cached_tokens=2000, cache_write_tokens=500)
            )
            assert cost == pytest.approx(
                float(calc_price(usage, model.id, provider_id=provider_id).total_price)
            )
            priced_count += 1
    assert priced_count >= 40


@pytest.mark.parametrize(
    ("spec", "listed_name", "provider_id"),
    [
        ("openai:gpt-4o", "gpt-4o", "openai"),
        ("anthropic:claude-sonnet-4-5", "claude-sonnet-4-5", "anthropic"),
        ("openai:anthropic/claude-haiku-4-5", "claude-haiku-4-5", "anthropic"),
    ],
)
def test_proxied_closed_model_has_its_vendors_prices(spec, listed_name, provider_id):
    cost, _ = Pricing(None, spec, LOOPBACK).compute_costs(build_reply())
    assert cost == compute_listed_cost(listed_name, provider_id)


@pytest.mark.parametrize(
    ("spec", "address"),
    [
        ("openai:gpt-oss-20b", LOOPBACK),
        ("openai:llama-3.3-70b", "https://llm.example.com/v1"),
        ("openai:gpt-0-unreleased", ADDRESSES["openai"]),
        ("openai:openrouter/auto", ADDRESSES["openrouter"]),
    ],
)
def test_unlisted_price_is_unknown(spec, address):
    assert Pricing(None, spec, address).compute_costs(build_reply()) == (None, None)


def test_reported_model_prices_an_azure_deployment():
    pricing = Pricing(None, "openai:production", "https://example.openai.azure.com/openai/v1")
    assert pricing.find_prices() is None
    assert pricing.compute_costs(build_reply(), "gpt-4o-2024-08-06")[0] == compute_listed_cost(
        "gpt-4o", "azure"
    )


def test_service_tier_selects_its_prices():
    standard, priority = (
        Pricing(None, "openai:gpt-5", ADDRESSES["openai"], options).compute_costs(build_reply())[0]
        for options in ({}, {"service_tier": "priority"})
    )
    assert priority == compute_listed_cost("gpt-5", "openai", price_context={"service_tier": "priority"})
    assert priority > standard


@pytest.mark.parametrize(
    ("prices", "spec", "expected_input_cost"),
    [
        ((10, 20, 2, 30), "openai:m", 100 * 10 + 700 * 2 + 200 * 30),
        ((10, 20, 2), "openai:m", 300 * 10 + 700 * 2),
        ((10, 20), "openai:m", 1000 * 10),
        ((10, 20), "openai:gpt-4o", 300 * 10 + 700 * 5),
        ((10, 20), "anthropic:m", 100 * 10 + 700 * 1 + 200 * 12.5),
    ],
)
def test_user_prices_take_precedence(prices, spec, expected_input_cost):
    costs = Pricing(prices, spec, LOOPBACK).compute_costs(
        build_reply(cached_tokens=700, cache_write_tokens=200)
    )
    assert costs == pytest.approx(((expected_input_cost + 2000) / 1e6, 12_000 / 1e6))


def test_tier_of_a_multi_step_trial_depends_on_its_mean_request():
    pricing = Pricing(None, "anthropic:claude-sonnet-4-5", ADDRESSES["anthropic"])
    step_cost, _ = pricing.compute_costs(build_reply(30_000, 100))
    assert pricing.compute_costs(build_reply(300_000, 1000), None, 10)[0] == pytest.approx(10 * step_cost)


def test_cost_without_token_counts_is_unknown_unless_the_model_is_free():
    assert Pricing((1, 2), "openai:m").compute_costs(build_reply(None, None)) == (None, None)
    assert Pricing(None, "local").compute_costs(build_reply(None, None)) == (0, 0)


@pytest.mark.parametrize("prices", [3, (1,), (1, 2, 3, 4, 5), (1, "2"), (1, -2), (1, float("nan")), "12"])
def test_invalid_prices_are_rejected(prices):
    with pytest.raises(InputError, match="price"):
        Pricing(prices, "openai:m")


def test_self_hosted_model_does_not_import_the_price_list():
    code = (
        "import sys; from reachlab.models.pricing import Pricing;"
        f"Pricing((1, 2), 'openai:qwen3', '{LOOPBACK}').find_prices(); print('genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
