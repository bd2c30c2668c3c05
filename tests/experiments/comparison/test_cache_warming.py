"""A comparison writes each tool list to the provider's prompt cache once."""

import pytest
from genai_prices import Usage, calc_price

import reachlab as rl
from tests.support.prompt_cache_server import OUTPUT_TOKENS, PromptCacheServer

VARIANT = {"precise": {"get_me": "Get the signed-in user's profile."}}


def build_cases(case_count):
    return [{"query": f"Who am I? Request {index}.", "expected": "get_me"} for index in range(case_count)]


def create_model(server, spec, **options):
    is_anthropic = spec.startswith("anthropic:")
    return rl.Model(spec, base_url=server.url.removesuffix("/v1" * is_anthropic), api_key="unused", **options)


def count_misses(server):
    return sum(read < 0.9 * total for total, read, _ in server.usages)


def compute_bill(usages, spec):
    provider_id, name = spec.split(":")
    return sum(
        float(
            calc_price(
                Usage(
                    input_tokens=total,
                    cache_read_tokens=read,
                    cache_write_tokens=written,
                    output_tokens=OUTPUT_TOKENS,
                ),
                name,
                provider_id=provider_id,
            ).total_price
        )
        for total, read, written in usages
    )


@pytest.fixture
def small_lab(lab):
    lab.load([{"name": name, "description": "A short note. " * 300} for name in ("get_me", "b", "c", "d")])
    return lab


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("anthropic:claude-sonnet-4-5", {}),
        ("openai:gpt-6-sol", {"api": "responses"}),
        ("openai:gpt-5", {"api": "chat"}),
    ],
)
def test_github_tools_are_read_from_the_prompt_cache(lab, shared_directory, spec, options):
    lab.load(shared_directory / "data/mcp-github/tools.json")
    with PromptCacheServer("get_me") as server:
        model = create_model(server, spec, **options)
        estimate = lab.estimate(build_cases(100), VARIANT, model, orders=4)
        summary = lab.compare(build_cases(100), VARIANT, model, orders=4).summary
    cost, uncached_cost = summary["cost"].sum(), summary["uncached_cost"].sum()
    hit_rate = 1 - count_misses(server) / len(server.usages)
    print(f"\n{spec}: {hit_rate:.1%} hits, ${cost:.2f} of ${uncached_cost:.2f} ({cost / uncached_cost:.1%})")

    assert summary["trials"].sum() == 200
    assert hit_rate >= 0.95
    assert cost <= uncached_cost / 5
    assert cost == pytest.approx(compute_bill(server.usages, spec))
    assert uncached_cost == pytest.approx(
        compute_bill([(total, 0, 0) for total, _, _ in server.usages], spec)
    )
    assert (estimate.cost_with_prompt_cache, estimate.cost) == pytest.approx((cost, uncached_cost), rel=0.1)


@pytest.mark.parametrize("options", [{}, {"stop_early": True}, {"max_trials": 190}, {"repeats": 2}], ids=str)
@pytest.mark.parametrize("prices", [None, (3, 15)], ids=str)
def test_each_prefix_misses_once_and_requests_stay_concurrent(small_lab, prices, options):
    with PromptCacheServer("get_me") as server:
        model = create_model(server, "anthropic:m", prices=prices)
        small_lab.compare(build_cases(60), VARIANT, model, orders=4, **options)
    assert count_misses(server) == 8
    assert server.peak_concurrency > 1


def test_server_with_one_slot_processes_each_prefix_once(small_lab):
    with PromptCacheServer("get_me", keeps_one_prompt=True) as server:
        small_lab.compare(build_cases(40), VARIANT, create_model(server, "openai:m"), orders=2)
    assert count_misses(server) == 4


def test_budget_counts_cache_reads_at_their_own_price(small_lab):
    spec = "anthropic:claude-sonnet-4-5"
    with PromptCacheServer("get_me", delay=0) as server:
        comparison = small_lab.compare(build_cases(300), VARIANT, create_model(server, spec), max_cost=0.4)
    assert comparison.stop_reason == "budget"
    assert 0.35 <= compute_bill(server.usages, spec) <= 0.4


def test_note_says_that_cached_tokens_have_no_price(small_lab):
    with PromptCacheServer("get_me") as server:
        comparison = small_lab.compare(build_cases(10), model=create_model(server, "openai:m", prices=(1, 2)))
    assert any("prices=(input, output, cache_read)" in note for note in comparison.notes)
