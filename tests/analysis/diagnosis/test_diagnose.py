"""Diagnosis of failures injected through the real gateway. Simulated logs cover long periods and noise."""

import asyncio
import random
import time
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pytest

import reachlab as rl
from tests.support import logs
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call


class FakeService:
    """Registers the tool `lookup`, with adjustable latency and failure rate."""

    def __init__(self, lab, seconds=0.002, failure_rate=0.0, error=rl.TransientError, **settings):
        self.seconds, self.failure_rate, self.error = seconds, failure_rate, error
        rng = random.Random(1)

        async def lookup(unit: Literal["km", "mi"] = "km") -> str:
            await asyncio.sleep(self.seconds * rng.uniform(0.7, 1.3))
            if rng.random() < self.failure_rate:
                raise self.error("The service is busy.")
            return unit

        lab.tool(lookup, read_only=True, **settings)


def send_calls(lab, call_count, concurrency=4, build_arguments=lambda index: {}, **options):
    """Send `call_count` calls to `lookup`, and return the start and end times."""
    indices = iter(range(call_count))

    async def run_caller():
        for index in indices:
            await lab.acall("lookup", build_arguments(index), **options)

    async def run_callers():
        await asyncio.gather(*(run_caller() for _ in range(concurrency)))

    start_time = datetime.now(UTC)
    asyncio.run(run_callers())
    return start_time, datetime.now(UTC)


def get_single_finding(lab, cause, window=None):
    report = lab.diagnose()
    assert list(report.cause) == [cause], report
    finding = report.iloc[0]
    if window:
        midpoint = window[0] + (window[1] - window[0]) / 2
        assert finding.start < midpoint < finding.end
        assert abs(finding.start - window[0]).total_seconds() < 0.5
        assert abs(finding.end - window[1]).total_seconds() < 0.5
    return finding


def test_slow_downstream_is_root_cause_of_full_pool(lab):
    service = FakeService(lab, concurrency=3)
    send_calls(lab, 40, 3)
    service.seconds = 0.15
    window = send_calls(lab, 24, 24)
    service.seconds = 0.002
    send_calls(lab, 40, 3)
    finding = get_single_finding(lab, "slow downstream", window)
    assert finding.calls >= 24
    assert "waited for the pool of 3" in finding.evidence


def test_retried_timeouts_with_open_breaker_are_slow_downstream(lab):
    service = FakeService(lab, timeout=0.25, retries=1, backoff=0.001, breaker_failures=8)
    send_calls(lab, 40)
    service.seconds = 5
    send_calls(lab, 30, 8)
    assert "The circuit breaker opened" in get_single_finding(lab, "slow downstream").evidence


def test_undersized_pool_is_exhausted_pool(lab):
    FakeService(lab, 0.02, concurrency=2)
    send_calls(lab, 20, 2)
    send_calls(lab, 60, 60)
    send_calls(lab, 20, 2)
    assert "pool of 2" in get_single_finding(lab, "exhausted pool").evidence


def test_retry_storm_is_root_cause_of_backoff_latency(lab):
    service = FakeService(lab, retries=4, backoff=0.02, breaker_failures=100, concurrency=4)
    send_calls(lab, 40)
    service.failure_rate = 0.8
    window = send_calls(lab, 40, 20)
    service.failure_rate = 0
    send_calls(lab, 40)
    assert "attempts" in get_single_finding(lab, "retry storm", window).evidence


def test_resent_failed_request_is_retry_storm(lab):
    service = FakeService(lab, retries=0)
    send_calls(lab, 30)
    service.failure_rate = 1
    send_calls(lab, 30, 1, request_id="again")
    assert "resent failed requests 29 times" in get_single_finding(lab, "retry storm").evidence


def test_unretried_errors_are_failing_downstream(lab):
    service = FakeService(lab, error=OSError)
    send_calls(lab, 40)
    service.failure_rate = 1
    send_calls(lab, 15)
    assert "The service is busy." in get_single_finding(lab, "failing downstream").evidence


@pytest.mark.parametrize("scope", [{"vendor": "acme"}, {"tool": "lookup"}, {}])
def test_agent_that_exhausts_shared_limit_is_reported(lab, scope):
    FakeService(lab, vendor="acme")
    send_calls(lab, 200, 20)  # These calls predate the limit.
    lab.limit("40/minute", **scope)
    for agent in ("crawler", "support", "sales"):
        lab.grant("lookup", agent)
    send_calls(lab, 3, agent="support")
    send_calls(lab, 50, agent="crawler")
    send_calls(lab, 4, agent="support")
    send_calls(lab, 2, agent="sales")
    finding = get_single_finding(lab, "greedy agent")
    assert finding.subject == "crawler"
    assert "crawler made 37 of 40 calls" in finding.evidence
    assert "6 calls by support, sales" in finding.evidence


def test_vendor_limit_exhausted_through_another_tool_reports_agent(lab):
    FakeService(lab, vendor="acme")
    lab.tool(lambda: 1, name="crawl", read_only=True, vendor="acme")
    lab.limit("20/minute", vendor="acme")
    lab.grant("*", "crawler")
    for _ in range(20):
        lab.call("crawl", agent="crawler")
    send_calls(lab, 5)
    assert get_single_finding(lab, "greedy agent").subject == "crawler"


def test_evenly_used_or_per_agent_limit_reports_no_greedy_agent(lab):
    FakeService(lab)
    lab.limit("30/minute", tool="lookup")
    lab.limit("2/minute", agent="capped")
    for agent in ("capped", "a", "b") * 4:
        lab.grant("lookup", agent)
        send_calls(lab, 6, agent=agent)
    get_single_finding(lab, "tight limit")


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        ({"seconds": 0.15}, "took a median of"),
        ({"failure_rate": 0.5, "error": KeyError}, "failed, against 0 of 40"),
    ],
)
def test_regression_is_attributed_to_version_that_introduced_it(lab, change, evidence):
    FakeService(lab, version="1")
    send_calls(lab, 40)
    FakeService(lab, version="2", **change)
    send_calls(lab, 40, 8)
    finding = get_single_finding(lab, "version regression")
    assert finding.subject == "2"
    assert evidence in finding.evidence


def test_outage_not_aligned_with_new_version_is_not_regression(lab):
    FakeService(lab, version="1")
    send_calls(lab, 30)
    service = FakeService(lab, version="2", error=OSError)
    send_calls(lab, 30)
    service.failure_rate = 1
    send_calls(lab, 30)
    FakeService(lab, version="3", failure_rate=1, error=OSError)
    send_calls(lab, 30)
    get_single_finding(lab, "failing downstream")


def test_faster_new_version_gives_no_finding(lab):
    FakeService(lab, 0.12, version="1")
    send_calls(lab, 24, 6)
    FakeService(lab, version="2")
    send_calls(lab, 60)
    assert lab.diagnose().empty


def run_variants(lab, choose_unit, variants):
    def reply_to_request(body):
        if body["messages"][-1]["role"] == "tool":
            return build_answer("Done.")
        return build_tool_call("lookup", unit=choose_unit(body["tools"][0]["function"]["description"]))

    with FakeOpenAIServer(reply_to_request) as server:
        model = server.create_model()
        for variant in variants:
            lab.run("How far is it?", model, variant)


def test_regression_is_attributed_to_variant_not_argument(lab):
    FakeService(lab, description="A distance.")
    lab.variant("folksy", {"lookup": "A distance, in miles or kilometres."})
    run_variants(
        lab, lambda description: "miles" if "miles" in description else "mi", ["base"] * 12 + ["folksy"] * 12
    )
    finding = get_single_finding(lab, "variant regression")
    assert finding.subject == "folksy"
    assert '"miles" is not allowed' in finding.evidence


def test_repeated_enum_error_reports_argument_and_invalid_value(lab):
    FakeService(lab, description="A distance.")
    units = iter(["km", "miles", "mi"] * 10)
    run_variants(lab, lambda _: next(units), ["base"] * 30)
    finding = get_single_finding(lab, "confusing argument")
    assert (finding.subject, finding.calls) == ("unit", 10)
    assert '"miles" is not allowed' in finding.evidence


def test_bursts_rare_errors_and_host_pause_give_no_finding(lab):
    FakeService(lab, 0.005, failure_rate=0.04, backoff=0.005, concurrency=16)
    rng = random.Random(2)
    for concurrency in (1, 8, 40, 2, 32, 4):
        send_calls(lab, 40, concurrency, lambda _: {"unit": "feet" if rng.random() < 0.03 else "km"})

    async def call_during_pause():
        calls = asyncio.gather(*(lab.acall("lookup") for _ in range(16)))
        await asyncio.sleep(0.001)
        time.sleep(0.4)  # noqa: ASYNC251
        await calls

    asyncio.run(call_during_pause())
    send_calls(lab, 40)
    report = lab.diagnose()
    assert report.empty, report
    assert repr(report) == "No anomalies found in 296 calls."


def test_simulated_healthy_traffic_gives_no_finding(lab):
    rng = np.random.default_rng(1)
    for index in range(120):
        call_count, seconds = rng.choice([20, 60, 300, 3000]), rng.choice([10, 3600, logs.WEEK_SECONDS])
        logs.insert_calls(lab, tool=f"tool{index}", **logs.generate_healthy_calls(rng, call_count, seconds))
    report = lab.diagnose()
    assert report.empty, report


@pytest.mark.parametrize("seconds", [20, logs.WEEK_SECONDS])
def test_two_slowdowns_get_separate_windows_at_any_time_scale(lab, seconds):
    rng = np.random.default_rng(2)
    timestamps = logs.generate_timestamps(rng, 20_000, seconds)
    durations = rng.lognormal(4, 0.4, len(timestamps))
    slow_ranges = [(5000, 5300), (5500, 5700)]
    for start, stop in slow_ranges:
        durations[start:stop] *= 8
    logs.insert_calls(lab, timestamps, execution_ms=durations)
    report = lab.diagnose()
    assert list(report.cause) == ["slow downstream"] * 2
    for finding, (start, stop) in zip(report.itertuples(), slow_ranges, strict=True):
        assert timestamps[start - 20] <= finding.start.timestamp() <= timestamps[start + 20]
        assert finding.calls == pytest.approx(stop - start, abs=10)


def test_outage_is_detected_above_constant_error_rate(lab):
    rng = np.random.default_rng(3)
    failed_mask = rng.random(5000) < 0.35
    failed_mask[2000:2100] = True
    status, cause = np.where(failed_mask, "error", "ok"), np.where(failed_mask, "tool", None)
    logs.insert_calls(
        lab, logs.generate_timestamps(rng, 5000, 3600), status=status, cause=cause, execution_ms=20
    )
    assert get_single_finding(lab, "failing downstream").calls == pytest.approx(100, abs=15)
